"""This module finds the columns of a log that look like a curriculum or an annealed weight."""

from collections.abc import Mapping

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.names import words

_SCHEDULE_WORDS = {
    *("curriculum", "difficulty", "level", "levels", "stage", "randomisation", "randomization"),
    *("anneal", "annealed", "annealing", "schedule", "weight", "coef", "coefficient"),
}
_OPTIMISER_WORDS = {"lr", "learning", "decay", "ent", "entropy", "kl", "vf", "norm", "loss", "log"}
_STRETCHES = 4
_FEWEST_TO_AVERAGE = 40
_STANDARD_ERRORS = 4


def is_named_like_schedule(name: str) -> bool:
    """Return whether a name suggests a curriculum, or a reward weight that is annealed."""
    found = words(name)
    return bool(found & _SCHEDULE_WORDS) and not found & _OPTIMISER_WORDS


def schedules_among(columns: Mapping[str, Floats]) -> tuple[str, ...]:
    """Return the columns that change during the run, and are named like a schedule.

    A schedule is a curriculum or an annealed weight. These columns are mentioned in the message
    about a fall of the true return, and never change a verdict.
    """
    return tuple(
        name
        for name, values in columns.items()
        if is_named_like_schedule(name) and _drifts(values[~np.isnan(values)])
    )


def _drifts(values: Floats) -> bool:
    """Return whether the values' level moves, unlike a fixed mix of easy and hard tasks."""
    if len(values) < _FEWEST_TO_AVERAGE:
        return len(np.unique(values)) > 1
    stretches = np.array_split(values, _STRETCHES)
    error = np.diff(values).std() / np.sqrt(len(stretches[-1]))
    return bool(np.ptp([each.mean() for each in stretches]) > _STANDARD_ERRORS * error)
