"""Putting a log's rows on one axis of steps: resumed runs, and series logged at different steps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints

ENV_STEP_COLUMNS = (
    "time/total_timesteps",
    "step",
    "total_timesteps",
    "timesteps_total",
    "num_env_steps_sampled_lifetime",
    "TotalEnvSteps",
    "TotalEnvInteracts",
    "global_step",
)
"""Where an SB3 run has one of these, it counts the env's steps."""
STEP_COLUMNS = (*ENV_STEP_COLUMNS, "train/global_step", "training/global_step", "_step")
"""The first that a log has, and that moves, orders its rows."""
FEWEST_ROWS_BETWEEN_RESUMES = 5
"""On average. Steps that go back more often than that are of rows in no order."""


@dataclass(frozen=True)
class Timeline:
    """A step for each row. It is NaN for the rows of a branch that a resume abandoned."""

    steps: Floats
    warnings: tuple[str, ...] = ()


def timeline(steps: Floats, is_main: Flags, may_resume: bool) -> Timeline:
    """Only the `is_main` rows show a resume, because another series may be logged late."""
    steps = steps[np.maximum.accumulate(np.where(np.isnan(steps), 0, np.arange(len(steps))))]
    steps = np.nan_to_num(steps, nan=np.nanmin(steps))
    main = np.flatnonzero(is_main)
    falls = np.flatnonzero(np.diff(steps[main]) < 0)
    if not len(falls) or not may_resume:
        return Timeline(steps)
    is_newest_first = (np.diff(steps[main]) <= 0).all()
    # A resume repeats steps or leaves them uneven. An even grid is only out of order.
    gaps = np.diff(np.sort(steps[main]))
    if (
        is_newest_first
        or 0 < gaps.min() == gaps.max()
        or len(falls) * FEWEST_ROWS_BETWEEN_RESUMES > len(main)
    ):
        return Timeline(steps, ("The rows were not in order, so they were sorted by their steps.",))
    # Any row after the last main one may be the first that the resumed run wrote.
    starts = [row + int(np.argmax(steps[row:] < steps[row])) for row in main[falls]]
    return _resumed(steps, is_main, starts)


def _resumed(logged: Floats, is_main: Flags, starts: list[int]) -> Timeline:
    steps = logged.copy()
    restarts = 0
    opening = 0  # the first row of the latest training that counted from its own start
    for start, end in zip(starts, [*starts[1:], len(steps)], strict=True):
        first = logged[opening:][np.argmax(is_main[opening:])]
        resumed = logged[start:end][is_main[start:end]]
        if resumed.max() < first:  # an earlier piece of the run, which sorting puts right
            continue
        if resumed.min() <= first:
            steps[start:] = logged[start:] + np.nanmax(steps[:start]) + (resumed.min() == 0)
            opening = start
            restarts = restarts + 1
        else:
            earlier = steps[opening:start]
            earlier[earlier >= steps[start]] = np.nan
    return Timeline(steps, tuple(_resume_warnings(int(np.isnan(steps[is_main]).sum()), restarts)))


def _resume_warnings(abandoned: int, restarts: int) -> Iterator[str]:
    if abandoned:
        yield (
            f"The run was resumed from an earlier step. Rows that it abandoned were left out: "
            f"{abandoned:,}."
        )
    if restarts:
        yield (
            f"The step count begins anew {'once' if restarts == 1 else f'{restarts:,} times'}. "
            "The pieces were taken as one training that went on. If they are separate runs, give "
            "each its own file."
        )


def joined(values: Floats, steps: Floats, is_main: Flags) -> Floats:
    """A value for each main row: its own, or else the mean of the others' that are nearest to it.

    The rows are sorted by step. A value far from every main row is left out.
    """
    own = values[is_main]
    main_steps = steps[is_main]
    others = ~is_main & ~np.isnan(values)
    if not others.any():
        return own
    values = values[others]
    steps = steps[others]
    after = np.searchsorted(main_steps, steps).clip(max=len(own) - 1)
    before = (after - 1).clip(min=0)
    nearest = np.where(steps - main_steps[before] <= main_steps[after] - steps, before, after)
    # Several values of one step are shared out among that step's main rows, in turn.
    first, end = (np.searchsorted(main_steps, main_steps[nearest], x) for x in ("left", "right"))
    nearest = first + _place_among_equals(steps) % (end - first)
    is_near = np.abs(main_steps[nearest] - steps) <= np.diff(main_steps).max(initial=0)
    sums = np.bincount(nearest[is_near], values[is_near], len(own))
    counts = np.bincount(nearest[is_near], minlength=len(own))
    return np.where(np.isnan(own), sums / np.where(counts, counts, np.nan), own)


def _place_among_equals(steps: Floats) -> Ints:
    return np.arange(len(steps)) - np.searchsorted(steps, steps)
