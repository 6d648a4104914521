"""This module tells from their rewards whether two logs record the same training.

It loads pandas, so it is imported only when there is something to decide.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import names_a_reward
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.joins.join_steps import steps_to_join_on
from proxy_audit.logs.log import Log, plain

_MOST_COLUMNS = 4
_FEWEST_STEPS = 3
_SHARE_ALIKE = 0.9
"""Two logs of one training agree at this share of their steps. A resume may change the others."""
_ROUNDING = 0.005
"""SB3 prints three digits, which changes a number by up to this share."""
_MOST_DECIMALS = 8


class Rewards:
    """This class compares the rewards in a run's logs with others. Each log is opened only once."""

    def __init__(self, handles: Sequence[LogHandle], hints: Hints) -> None:
        self._handles = handles
        self._hints = hints

    def agree_with(self, other: "Rewards") -> bool | None:
        """Return whether `other` repeats these rewards, or None if nothing can be compared."""
        findings = []
        for own in self._logs:
            for log in other._logs:
                with suppress(AuditError, OSError):
                    findings.append(_agree(own, log))
                if True in findings:
                    return True
        return False if False in findings else None

    @cached_property
    def _logs(self) -> list[Log]:
        logs: list[Log] = []
        for handle in self._handles:
            with suppress(AuditError, OSError):  # This is reported if the log is read as a run.
                logs += handle.open(self._hints)
        return [log for log in logs if _reward_columns(log)]


def _reward_columns(log: Log) -> dict[str, str]:
    """Map the names of a log's rewards, without a logger's prefix, to their names as written."""
    names = [x for x in log.columns if x in log.numeric_columns and names_a_reward([x])]
    return {plain(name).removeprefix("train/"): name for name in names}


def _agree(own: Log, other: Log) -> bool | None:
    findings = [_repeats(*pair) for pair in _shared_rewards(own, other)]
    known = [each for each in findings if each is not None]
    return all(known) if known else None


def _shared_rewards(own: Log, other: Log) -> Iterator[tuple[pd.Series, pd.Series]]:
    """Yield each reward that both logs have, as two series whose index is the step."""
    own_names, other_names = _reward_columns(own), _reward_columns(other)
    shared = sorted(own_names.keys() & other_names.keys(), key=lambda name: (len(name), name))
    shared = shared[:_MOST_COLUMNS]
    own_step, other_step = steps_to_join_on([own, other], None)
    if shared and own_step and other_step:
        yield from zip(
            _by_step(own, own_step, [own_names[name] for name in shared]),
            _by_step(other, other_step, [other_names[name] for name in shared]),
            strict=True,
        )


def _by_step(log: Log, step: str, names: Sequence[str]) -> list[pd.Series]:
    frame = log.read([step, *names])
    everywhere = np.ones(len(frame), bool)
    steps = pd.Series(log.numbers(frame[step], everywhere)).ffill().to_numpy()
    return [pd.Series(log.numbers(frame[name], everywhere), steps).dropna() for name in names]


def _repeats(own: pd.Series, printed: pd.Series) -> bool | None:
    """Return whether `printed` is `own` but for rounding, or None if they share too few steps."""
    slack = _last_decimal(printed) / 2

    def are_alike(exact: np.ndarray, rounded: np.ndarray) -> bool:
        return bool(np.isclose(rounded, exact, _ROUNDING, slack).mean() >= _SHARE_ALIKE)

    # A console may print no steps, or fewer than the log has, so the rows' order is tried too.
    count = min(len(own), len(printed))
    if count >= _FEWEST_STEPS and are_alike(own.to_numpy()[:count], printed.to_numpy()[:count]):
        return True
    own_first, printed_first = (x[~x.index.duplicated()] for x in (own, printed))
    steps = own_first.index.intersection(printed_first.index)
    if len(steps) < _FEWEST_STEPS:
        return None
    # After a resume the log has some steps twice, and each job has printed one of the two.
    own_last = own[~own.index.duplicated(keep="last")]
    rounded = printed_first.loc[steps].to_numpy()
    return any(are_alike(each.loc[steps].to_numpy(), rounded) for each in (own_first, own_last))


def _last_decimal(values: pd.Series) -> float:
    """Return the unit of the last decimal place that any of the values uses."""
    places = (n for n in range(_MOST_DECIMALS) if (values.round(n) == values).all())
    return 10.0 ** -next(places, _MOST_DECIMALS)
