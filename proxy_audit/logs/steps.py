"""This module puts a log's rows on one axis of steps.

It deals with runs that were resumed, and with series that were logged at different steps.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np

from proxy_audit.logs.trainers import TRAINERS
from proxy_audit.records.arrays import Flags, Floats

FEWEST_ROWS_BETWEEN_RESUMES = 5
"""Steps that go back more than once in this many rows are read as shuffled, not as resumes."""


@cache
def env_step_columns() -> tuple[str, ...]:
    """Return the names of the columns that are taken to count env steps, and not updates."""
    of_trainers = [name for each in TRAINERS for name in each.env_steps]
    return ("time/total_timesteps", "step", *of_trainers)


@cache
def step_columns() -> tuple[str, ...]:
    """Return the names of all columns that can order a log's rows, in order of preference."""
    others = [name for each in TRAINERS for name in each.other_steps]
    return (*env_step_columns(), *others)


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
    proxy_rows = np.flatnonzero(has_proxy)
    changes = np.diff(steps[proxy_rows])
    rows_before_a_fall = proxy_rows[np.flatnonzero(changes < 0)]
    if not len(rows_before_a_fall) or not may_resume:
        return Timeline(steps)
    is_newest_first = (changes <= 0).all()
    # A resume repeats steps or leaves them uneven. An even grid is only out of order.
    gaps = np.diff(np.sort(steps[proxy_rows]))
    is_even_grid = 0 < gaps.min() == gaps.max()
    is_shuffled = len(rows_before_a_fall) * FEWEST_ROWS_BETWEEN_RESUMES > len(proxy_rows)
    if is_newest_first or is_even_grid or is_shuffled or _is_sorted_as_text(steps[proxy_rows]):
        return Timeline(steps, ("The rows were not in order, so they were sorted by their steps.",))
    # The first row that the resumed run wrote need not be one with a proxy.
    resumes = [row + int(np.argmax(steps[row:] < steps[row])) for row in rows_before_a_fall]
    return _resumed(steps, has_proxy, resumes)


def _is_sorted_as_text(steps: Floats) -> bool:
    """Return whether the steps are in alphabetical order, in which 1000 comes before 200."""
    texts = (f"{step:.0f}" for step in steps)
    return all(earlier <= later for earlier, later in pairwise(texts))


def _with_gaps_filled(steps: Floats) -> Floats:
    """Fill each NaN step from the row above. NaNs at the very top get the lowest step."""
    rows_with_a_step = np.where(np.isnan(steps), 0, np.arange(len(steps)))
    steps = steps[np.maximum.accumulate(rows_with_a_step)]
    return np.nan_to_num(steps, nan=np.nanmin(steps))


def _resumed(logged: Floats, has_proxy: Flags, resumes: list[int]) -> Timeline:
    """Return the timeline of a run whose steps go back at each of the rows in `resumes`."""
    steps = logged.copy()
    restarts = 0
    count_began = 0  # This is the row at which the step count last began anew.
    for start, end in zip(resumes, [*resumes[1:], len(steps)], strict=True):
        first_step = logged[count_began:][np.argmax(has_proxy[count_began:])]
        piece = logged[start:end][has_proxy[start:end]]
        if piece.max() < first_step:
            # This is an earlier piece of the run, which sorting puts right.
            continue
        if piece.min() <= first_step:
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


def joined_to_proxy(values: Floats, steps: Floats, has_proxy: Flags) -> Floats:
    """Return a column's value for each row that has a proxy. The rows must be sorted by step.

    A value in a row with no proxy goes to the nearest row that has one, unless that is far away. A
    row that receives several values gets their mean. A row that has a value of its own keeps it.
    """
    own = values[has_proxy]
    is_apart = ~has_proxy & ~np.isnan(values)
    if not is_apart.any():
        return own
    proxy_steps = steps[has_proxy]
    values = values[is_apart]
    steps = steps[is_apart]

    after = np.searchsorted(proxy_steps, steps).clip(max=len(own) - 1)
    before = (after - 1).clip(min=0)
    is_nearer_before = steps - proxy_steps[before] <= proxy_steps[after] - steps
    nearest_steps = proxy_steps[np.where(is_nearer_before, before, after)]

    # Several values of one step are shared out in turn among the proxy's rows at the nearest step.
    first = np.searchsorted(proxy_steps, nearest_steps, "left")
    end = np.searchsorted(proxy_steps, nearest_steps, "right")
    turns = np.arange(len(steps)) - np.searchsorted(steps, steps)
    targets = first + turns % (end - first)

    widest_gap = np.diff(proxy_steps).max(initial=0)
    is_near = np.abs(nearest_steps - steps) <= widest_gap
    sums = np.bincount(targets[is_near], values[is_near], len(own))
    counts = np.bincount(targets[is_near], minlength=len(own))
    means = sums / np.where(counts, counts, np.nan)
    return np.where(np.isnan(own), means, own)
