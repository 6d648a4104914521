"""This module puts a log's rows on one axis of steps.

It knows the names of steps, and tells a run that was resumed from rows that are out of order.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.categories import Categories
from proxy_audit.logs.log import Log, listed, plain
from proxy_audit.logs.path_names import tokens
from proxy_audit.logs.trainers import TRAINERS
from proxy_audit.records.arrays import Flags, Floats

if TYPE_CHECKING:
    import pandas as pd

FEWEST_STEPS_BETWEEN_RESUMES = 5
"""Steps that go back more than once in this many changes are read as shuffled, not as resumes."""
LEAST_SHARE_KEPT_BY_A_RESUME = 0.1
"""Steps that go back so far that fewer of the rows would be left are taken to begin anew."""
_COMMON_STEPS = (
    *("global_steps", "train_step", "training_step", "timestep", "checkpoint_step", "checkpoint"),
    *("ckpt", "training_iteration", "iteration", "iter", "round", "update", "epoch", "generation"),
)
"""People's own scripts count the training under these names. The finest counters come first."""
_NUMBERED_NAME = re.compile(r"(\D*|.*[-_/=\s])(\d+)(\D*)")
_FIRST_POLICY = frozenset({"base", "baseline", "init", "initial", "start", "untrained", "sft"})
_LAST_POLICY = frozenset({"final", "last", "latest"})
_SORTED = "The rows were not in order, so they were sorted by their steps."


@cache
def env_step_columns() -> tuple[str, ...]:
    """Return the names of the columns that are taken to count env steps, and not updates."""
    of_trainers = [name for each in TRAINERS for name in each.env_steps]
    return ("time/total_timesteps", "step", *of_trainers)


@cache
def step_columns() -> tuple[str, ...]:
    """Return the names of all columns that can order a log's rows, in order of preference."""
    others = [name for each in TRAINERS for name in each.other_steps]
    return tuple(dict.fromkeys((*env_step_columns(), *others, *_COMMON_STEPS)))


def step_columns_in(log: Log) -> list[str]:
    """Return the names of the columns that may order this log's rows, in order of preference.

    A common word such as "generation" may also head a column of text, which is then no counter.
    """
    numeric = {plain(name) for name in log.numeric_columns}
    of_text = set(_COMMON_STEPS) - numeric - {"checkpoint", "ckpt"}
    return [name for name in step_columns() if name not in of_text]


class UnplacedCheckpoint(AuditError):
    """This error says that one name among numbered checkpoints has no place in the training."""


def steps_in_names(cells: "pd.Series") -> Floats | None:
    """Return the steps in names such as "checkpoint-500", or None if the cells are not such names.

    Most names must be alike but for their last number. The others must be like "base" or "final".
    """
    categories = Categories.of(cells)
    matches = filter(None, map(_NUMBERED_NAME.fullmatch, categories.names))
    series: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for match in matches:
        before, number, after = match.groups()
        series[before, after][match.string] = float(number)
    numbered = max(series.values(), key=len, default={})
    if 2 * len(numbered) <= len(categories.names):
        return None
    steps = []
    for name in categories.names:
        step = numbered[name] if name in numbered else step_of_an_end(name, numbered.values())
        if step is None:
            raise UnplacedCheckpoint(
                f"The column {cells.name!r} has {listed([name])} among names such as "
                f"{listed([next(iter(numbered))])}. Name those rows after their step too, or "
                "delete them."
            )
        steps.append(step)
    return np.array([*steps, np.nan])[categories.codes]


def step_of_an_end(name: str, steps: Iterable[float]) -> float | None:
    """Return a step for a name such as "base" or "final", given the other checkpoints' steps."""
    found = tokens(name.rpartition("/")[2])
    if not _LAST_POLICY.isdisjoint(found):
        in_order = sorted({0, *steps})
        return in_order[-1] + float(np.diff(in_order).max(initial=1))
    return None if _FIRST_POLICY.isdisjoint(found) else 0


@dataclass(frozen=True)
class Timeline:
    """A `Timeline` has a step for each row of a log.

    The step is NaN if the row was abandoned, because training resumed from an earlier checkpoint.
    """

    steps: Floats
    warnings: tuple[str, ...] = ()


def timeline(steps: Floats, has_proxy: Flags, may_resume: bool) -> Timeline:
    """Return the step of each row in one continuous training, given the steps as logged.

    If `may_resume` is True, a step that goes back can mean that training was resumed. Only the rows
    that have a proxy return are checked for this, because other series may be logged late.
    """
    steps = _with_gaps_filled(steps)
    proxy_steps = steps if has_proxy.all() else steps[has_proxy]
    if not (may_resume and goes_back(proxy_steps)):
        return Timeline(steps)
    if are_only_out_of_order(proxy_steps):
        return Timeline(steps, (_SORTED,))
    rows_before_a_fall = np.flatnonzero(has_proxy)[:-1][proxy_steps[1:] < proxy_steps[:-1]]
    # The first row that the resumed run wrote need not be one with a proxy.
    resumes = [row + int(np.argmax(steps[row:] < steps[row])) for row in rows_before_a_fall]
    return _resumed(steps, has_proxy, resumes)


def last_step(steps: Floats, has_proxy: Flags) -> float:
    """Return the step that training is known to have reached. A NaN step is ignored.

    Rows with no proxy count too, unless they alone are out of order. They may then count another
    kind of step, as a loss that is logged at each update does.
    """
    has_step = ~np.isnan(steps)
    may_differ = not has_proxy.all() and goes_back(steps[has_step])
    if may_differ and not goes_back(steps[has_proxy & has_step]):
        has_step &= has_proxy
    return float(steps.max(where=has_step, initial=-np.inf))


def goes_back(steps: Floats) -> bool:
    return bool((steps[1:] < steps[:-1]).any())


def are_only_out_of_order(steps: Floats) -> bool:
    """Return whether steps that go back do so in a way that no resumed training does."""
    steps = steps[np.append(True, steps[1:] != steps[:-1])]
    falls = np.count_nonzero(steps[1:] < steps[:-1])
    is_newest_first = falls == len(steps) - 1
    if is_newest_first or falls * FEWEST_STEPS_BETWEEN_RESUMES > len(steps):
        return True
    # A resume repeats steps or leaves them uneven. An even grid is only out of order.
    gaps = np.diff(np.sort(steps))
    return bool(0 < gaps.min() == gaps.max()) or _is_sorted_as_text(steps)


def _is_sorted_as_text(steps: Floats) -> bool:
    """Return whether the steps are in alphabetical order, in which 1000 comes before 200."""
    texts = (f"{step:.0f}" for step in steps)
    return all(earlier <= later for earlier, later in pairwise(texts))


def _with_gaps_filled(steps: Floats) -> Floats:
    """Fill each NaN step from the row above. NaNs at the very top get the lowest step."""
    is_missing = np.isnan(steps)
    if not is_missing.any():
        return steps
    rows_with_a_step = np.where(is_missing, 0, np.arange(len(steps)))
    steps = steps[np.maximum.accumulate(rows_with_a_step)]
    return np.nan_to_num(steps, nan=np.nanmin(steps))


def _resumed(logged: Floats, has_proxy: Flags, resumes: list[int]) -> Timeline:
    """Return the timeline of a run whose steps go back at each of the rows in `resumes`."""
    steps = logged.copy()
    restarts = 0
    offset = 0.0
    count_began = 0  # This is the row at which the step count last began anew.
    for start, end in zip(resumes, [*resumes[1:], len(steps)], strict=True):
        first_step = logged[count_began:][np.argmax(has_proxy[count_began:])]
        piece = logged[start:end][has_proxy[start:end]]
        if piece.max() < first_step:
            # This is an earlier piece of the run, which sorting puts right.
            continue
        standing = steps[count_began:start][has_proxy[count_began:start]]
        kept = np.count_nonzero(standing < piece.min() + offset)
        if kept < LEAST_SHARE_KEPT_BY_A_RESUME * np.count_nonzero(~np.isnan(standing)):
            # The count begins anew, so the piece goes after all the rows before it.
            offset = np.nanmax(steps[:start])
            if piece.min() == 0:
                offset += 1
            steps[start:] = logged[start:] + offset
            count_began = start
            restarts += 1
        else:
            # Training went on from a checkpoint, and abandoned the rows after that checkpoint.
            earlier = steps[count_began:start]
            earlier[earlier >= steps[start]] = np.nan
    abandoned = int(np.isnan(steps[has_proxy]).sum())
    return Timeline(steps, _resume_warnings(abandoned, restarts))


def _resume_warnings(abandoned: int, restarts: int) -> tuple[str, ...]:
    warnings = []
    if abandoned:
        warnings.append(
            "The run was resumed from an earlier step. Rows that it abandoned were left out: "
            f"{abandoned:,}."
        )
    if restarts:
        how_often = "once" if restarts == 1 else f"{restarts:,} times"
        warnings.append(
            f"The step count begins anew {how_often}. The pieces were taken as one training that "
            "went on. If they are separate runs, give each its own file."
        )
    return tuple(warnings)
