"""This module chooses the column that says how far the training had come at each row.

A name is not enough, because "step" or "timesteps" may as well be the length of an episode.
"""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.logs.log import Log
from proxy_audit.logs.steps import FEWEST_STEPS_BETWEEN_RESUMES, steps_in_names
from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.names import words

if TYPE_CHECKING:
    import pandas as pd

EPISODE_COUNTER = "episode"
_UNIT = re.compile(r"(time|env)?steps?|frames?|iters?|iterations?|updates?|interactions")
_QUALIFIER = re.compile(
    r"total|num|number|n|of|count|cumulative|global|env|environment|agent|time|train|training"
    r"|k|m|thousands|millions"
)
_CHECKPOINT = re.compile(r"(checkpoint|ckpt|step|iter|iteration|epoch)[-_/= ]?\d+\D*$", re.I)
_FEWEST_CHANGES = 4
_MOST_SUMMARY_ROWS = 5


def possible_counters(log: Log) -> list[str]:
    """Return the columns with names such as "Timesteps" or "env_steps", which no trainer fixes."""

    def is_counter(name: str) -> bool:
        units = [word for word in words(name) if not _QUALIFIER.fullmatch(word)]
        return len(units) == 1 and bool(_UNIT.fullmatch(units[0]))

    return [name for name in log.columns if name in log.numeric_columns and is_counter(name)]


def checkpoint_steps(cells: "pd.Series") -> Floats | None:
    """Return the steps in names such as "out/checkpoint-500", but not in those such as "gpt-2"."""
    first = cells.dropna()[:1].tolist()
    return steps_in_names(cells) if first and _CHECKPOINT.search(str(first[0])) else None


def are_summary_rows(lacks_step: Flags, is_data: Flags) -> bool:
    """Return whether so few rows lack a step that they are a table's totals or averages."""
    count = np.count_nonzero(lacks_step & is_data)
    return bool(0 < count <= _MOST_SUMMARY_ROWS and 2 * count < np.count_nonzero(is_data))


def runs_one_way(steps: Floats) -> bool:
    """Return whether a column rises or falls from row to row as a counter does, and no length."""
    changes = np.diff(steps)
    rises = np.count_nonzero(changes > 0)
    falls = np.count_nonzero(changes < 0)
    if rises + falls < _FEWEST_CHANGES:
        return False
    is_even_grid = len(np.unique(np.diff(np.sort(steps)))) == 1
    return bool(not rises or falls * FEWEST_STEPS_BETWEEN_RESUMES <= rises or is_even_grid)


def outer_counter(steps: Floats, counters: Mapping[str, Floats]) -> str | None:
    """Return the counter within which `steps` only count turns, or None if there is none.

    The rows are in order of such a counter, while the steps keep going back.
    """
    goes_back = steps[1:] < steps[:-1]
    if not goes_back.any():
        return None
    for name, counter in counters.items():
        changes = np.diff(counter)
        if not ((changes >= 0).all() and changes.any()):
            continue
        if changes.all():
            # A table that is sorted by task goes back to the same first step each time.
            is_inner = not runs_one_way(steps) and np.ptp(steps[1:][goes_back]) > 0
        elif name == EPISODE_COUNTER:
            continue  # These may be the numbers of the episodes within each evaluation.
        else:
            starts = np.flatnonzero(np.append(True, changes > 0))
            lowest = np.minimum.reduceat(steps, starts)
            highest = np.maximum.reduceat(steps, starts)
            overlap = np.mean(lowest[1:] < highest[:-1]) > 0.5
            is_inner = overlap and np.count_nonzero(goes_back & (changes == 0)) >= len(starts)
        if is_inner:
            return name
    return None
