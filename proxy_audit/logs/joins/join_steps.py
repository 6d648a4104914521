"""This module finds the steps on which separate logs can be joined, and merges their rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.known_columns import START_STEP
from proxy_audit.logs.formats.loaded import log_of_frame
from proxy_audit.logs.log import Log, by_plain_name, find_column
from proxy_audit.logs.steps import step_columns, timeline
from proxy_audit.records.arrays import Floats, Ints

_OTHER_STEPS = (START_STEP, "steps", "timestep", "timesteps", "iteration", "iter", "update")
_COARSE_COUNTERS = ("epoch", "episode", "round")
"""These join two logs only if both have them, because they seldom equal a trainer's steps."""


def counters() -> tuple[str, ...]:
    """Return the names of all columns that say when a row was logged."""
    return (*step_columns(), *_OTHER_STEPS, *_COARSE_COUNTERS)


def steps_to_join_on(logs: Sequence[Log], named: str | None) -> list[str | None]:
    """Return each log's column of steps, or None for a log that has none.

    `named` is the user's choice. Failing that, a name that all the logs have is preferred.
    """
    written = [by_plain_name(log.columns) for log in logs]
    steps = [name for name in counters() if name not in _COARSE_COUNTERS]

    def first_of(names: Sequence[str]) -> list[str | None]:
        found = [[find_column(name, each) for name in names] for each in written]
        return [next(filter(None, columns), None) for columns in found]

    if named and any(first_of([named])):
        return first_of([named, *steps])
    own = first_of(steps)
    choices = [first_of([name]) for name in steps]
    choices += [own, *(first_of([name]) for name in _COARSE_COUNTERS)]
    return next(filter(all, choices), own)


def as_one_log(logs: Sequence[Log]) -> Log:
    """Return what a handle has opened as one log. SB3's monitor files get a column of steps.

    An episode's step is the total length of the episodes that had ended by then, in all envs.
    """
    first = logs[0]
    if first.monitor_start is None:
        return first
    frames = []
    for log in logs:
        frame = log.read(["l", "t"], first.columns)
        began = np.nan_to_num(log.monitor_start or 0)
        frames.append(frame.assign(l=log.numbers(frame["l"]), t=began + log.numbers(frame["t"])))
    frame = pd.concat(frames).sort_values("t", kind="stable").drop(columns="t")
    one = log_of_frame(first.source, "SB3's monitor files", frame.assign(step=frame["l"].cumsum()))
    return replace(one, warnings=[text for log in logs for text in log.warnings], is_text=True)


def merged_order(sources: Sequence[str], steps: Sequence[Floats]) -> Ints:
    """Return the order in which one logger would have written the rows of several logs.

    The proxy's log comes first, and the truth's second. The result indexes all their rows, one log
    after another. Where both go back in their steps equally often, each stretch of one is merged
    with the same stretch of the other. A resume then abandons the rows of both.
    """
    stretches = [np.cumsum(np.diff(each, prepend=each[:1]) < 0) for each in steps]
    last = stretches[0].max(initial=0)
    if stretches[1].max(initial=0) != last and _begins_anew(steps[0]):
        raise AuditError(
            f"The steps of {sources[0]} begin anew, and those of {sources[1]} do not follow them. "
            "So it is not clear which of their rows belong together. Give each training its own "
            "pair of files."
        )
    # The rows of a log that goes back at other places are taken to be from the branch that stands.
    stretches = [each if each.max(initial=0) == last else each * 0 + last for each in stretches]
    return np.lexsort((np.concatenate(steps), np.concatenate(stretches)))


def _begins_anew(steps: Floats) -> bool:
    """Return whether the audit will move some of these steps behind the others."""
    moved = timeline(steps, np.ones(len(steps), bool), may_resume=True).steps
    return bool((moved > steps).any())
