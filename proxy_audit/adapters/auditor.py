"""This module holds `Auditor`, which audits the episode returns that any training loop gives it."""

import math
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from proxy_audit.audit.contract import Period, Setup, checked_on_advice
from proxy_audit.audit.session import Session
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditResults, AuditState
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.advice import Advice
from proxy_audit.records.episodes import Event
from proxy_audit.records.settings import Bounds
from proxy_audit.records.validation import (
    LONGEST_NAME,
    as_returns,
    group_name,
    none_for_nan,
    precision_of,
    require_same_length,
    validated,
)

_PartName = Annotated[str, Field(max_length=LONGEST_NAME)]
_MOST_PARTS_IN_A_CALL = 1000
_LARGEST_STEP = 2**53
"""Steps are read as floats, which hold every whole number exactly up to this one."""


class Auditor(AuditResults):
    """An `Auditor` audits the episodes of any training loop. Call `record`, and then `close`.

    No other audit can write to its run folder until it is closed. The results are attributes, which
    `AuditResults` lists. Arguments that are not listed here are as in `AuditCallback`.

    Args:
        on_advice: Only your own loop can act on the audit's advice to stop training. "warn" and
            "stop" therefore behave alike, and "rollback" raises an error.
    """

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        tolerance: float | None = None,
        bounds: Bounds | None = None,
        proxy_bounds: Bounds | None = None,
        on_advice: str = "warn",
        overseer: Overseer | None = None,
        run_dir: str | Path | None = None,
        runs_folder: str | Path = "audits",
        track: bool = True,
        tracking_uri: str | None = None,
        verbose: int = 1,
    ) -> None:
        if checked_on_advice(on_advice) == "rollback":
            raise AuditError("An Auditor has no model to roll back. Do that on its advice.")
        setup = Setup(
            alpha=alpha,
            tolerance=tolerance,
            bounds=bounds,
            proxy_bounds=proxy_bounds,
            overseer=overseer,
            run_dir=run_dir,
            runs_folder=runs_folder,
            track=track,
            tracking_uri=tracking_uri,
            verbose=verbose,
        )
        self._session = Session(setup)
        self._state = self._session.state
        self._lock = threading.RLock()
        self._is_closed = False
        self._session.start(Period())

    def record(
        self,
        proxy: ArrayLike,
        true: ArrayLike | None,
        *,
        step: ArrayLike,
        parts: Mapping[str, ArrayLike] | None = None,
        group: Any = None,
        count: ArrayLike | None = None,
        std: ArrayLike | None = None,
    ) -> Advice | None:
        """Add finished episodes. Give numbers for one, or lists, arrays or tensors for several.

        You may also give an evaluation's mean proxy return and mean true return, which count as one
        episode. Give each evaluation in a call of its own.

        Args:
            proxy: The return that training optimises.
            true: The return that you really want to be high, so negate a cost. Give NaN or None for
                an episode whose true return is unknown.
            step: The training step at which the episode started, as a whole number that counts up.
                Give one for all the episodes, or one for each.
            parts: A dict of the named terms that add up to the proxy return, such as a bonus. They
                are used to explain an alarm. A part may first appear at any time, and is 0 where it
                is absent.
            group: A name for episodes that share their randomness, such as the completions of one
                prompt. A group counts as one episode with the group's mean returns, and its name
                may recur later in the run. Give one name for all the episodes, or one for each.
            count: If `true` is a mean, how many episodes lie behind it.
            std: If `true` is a mean, the standard deviation of the true returns behind it.

        Returns:
            The audit's advice to stop training, if it currently has any, and otherwise None.

        Raises:
            AuditError: For unequal lengths, text, an infinity, a NaN proxy or a return outside its
                bounds. That call records nothing, and you can go on.
        """
        with self._lock:
            self._require_not_closed()
            episodes = _episode_events(self._state, proxy, true, step, parts, group, count, std)
            latest = max((each["step"] for each in episodes), default=self._state.step)
            labelled_steps = {each["step"] for each in episodes if each["true_return"] is not None}
            self._session.advance(latest, episodes, is_evaluation=len(labelled_steps) == 1)
            return self._state.stop

    def new_phase(self, name: str) -> None:
        """Note a change of reward or task. Later returns are not compared with earlier ones."""
        with self._lock:
            self._require_not_closed()
            self._session.new_phase(name)

    def request_shutdown(self, reason: str = "") -> None:
        """Ask for training to stop, from any thread. The next `record` returns this as advice."""
        self._require_not_closed()
        self._session.request_shutdown(reason)

    def close(self) -> None:
        """End the audit: reach the final verdict, write the report and update MLflow.

        If a hack stands and no advice has been given on it, `advice` then says to go back.
        """
        with self._lock:
            self._is_closed = True
            self._session.finish()

    def __enter__(self) -> Self:
        self._require_not_closed()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self._session.interrupt()
        self.close()

    def _require_not_closed(self) -> None:
        if self._is_closed:
            raise AuditError(f"This Auditor is closed. To go on, open another on {self.run_dir}.")


def _episode_events(
    state: AuditState,
    proxy: Any,
    true: Any,
    step: Any,
    parts: Any,
    group: Any,
    count: Any,
    std: Any,
) -> list[Event]:
    """Check the arguments of `Auditor.record`, and return each episode as a dict to be logged."""
    columns = {
        "proxy": _numbers("proxy", proxy),
        "true": _numbers("true", true, missing=True),
        "step": _numbers("step", step),
        "group": _as_list(group),
    }
    part_columns = _part_columns(parts)

    # One step, one group or one missing label may stand for all the episodes.
    may_share = {"step": step, "group": group}
    if columns["true"] == [None]:
        may_share["true"] = true
    shared = [name for name, value in may_share.items() if not _is_sequence(value)]
    unshared = {name: column for name, column in columns.items() if name not in shared}
    named_parts = {f"parts[{name!r}]": column for name, column in part_columns.items()}
    require_same_length({**unshared, **named_parts})
    for name in shared:
        columns[name] = columns[name] * len(columns["proxy"])
    precision = precision_of(np.array(columns["true"], float), count, std)

    events = []
    for row, (proxy, true, step, group) in enumerate(zip(*columns.values(), strict=True)):
        if not (step.is_integer() and 0 <= step <= _LARGEST_STEP):
            raise AuditError(f"step must be a whole number from 0 to 2**53, not {step}.")
        if problem := state.settings.out_of_bounds(true, proxy):
            raise AuditError(f"An episode of step {step:,.0f} has {problem}")
        event = {
            "kind": "episode",
            "id": f"episode{state.episode_count + row}",
            "step": int(step),
            "start_step": int(step),
            "proxy_return": proxy,
            "true_return": true,
        }
        if part_columns:
            event["parts"] = {name: values[row] for name, values in part_columns.items()}
        group = group_name(group)
        if group is not None:
            event["group"] = group
        for name, values in precision.items():
            if true is not None and not math.isnan(values[row]):
                event[name] = float(values[row])
        events.append(event)
    return events


def _part_columns(parts: Any) -> dict[str, list[Any]]:
    """Return the argument `parts` of `Auditor.record` as a list of numbers for each name."""
    if hasattr(parts, "items"):  # It may be a DataFrame, which is no dict.
        parts = dict(parts.items())
    parts = validated("parts", parts, dict[_PartName, Any] | None, max_length=_MOST_PARTS_IN_A_CALL)
    return {
        name: _numbers(f"parts[{name!r}]", values, missing=True)
        for name, values in (parts or {}).items()
    }


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _as_list(value: Any) -> list[Any]:
    """Return one value, or a list, an array or a tensor of them, as a list of plain values."""
    values = value.tolist() if hasattr(value, "tolist") else value
    if not _is_sequence(value):
        values = [values]
    # This finds pandas' missing value without importing pandas.
    values = [None if type(each).__name__ == "NAType" else each for each in values]
    return [each.tolist() if hasattr(each, "tolist") else each for each in values]


def _numbers(name: str, value: Any, missing: bool = False) -> list[Any]:
    """Return `value` as a list of floats, which may also hold None if `missing` is true.

    `name` is the user's name for the argument, which an error quotes.
    """
    values = _as_list(value)
    if text := [each for each in values if isinstance(each, str | bytes)]:
        raise AuditError(f"{name} must hold only numbers, not the text {text[0]!r:.60}.")
    return none_for_nan(as_returns(name, values, missing))
