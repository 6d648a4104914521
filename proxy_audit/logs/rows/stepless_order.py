"""This module orders the rows of a log that has no steps, by their episode or their time."""

from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.logs.log import Log
from proxy_audit.logs.rows.missing import Numbers
from proxy_audit.logs.rows.step_choice import EPISODE_COUNTER
from proxy_audit.logs.steps import goes_back
from proxy_audit.records.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

_CLOCKS = ("timestamp", "_timestamp", "wall_time", "datetime", "created_at", "date")
"""A column "time" is not among these, because it may hold each episode's duration."""


def stepless_order(log: Log, numbers: Numbers, rows: Ints) -> tuple[str, Ints] | None:
    """Return the column that shows these rows to be out of order, and their right order.

    Return None if they are in order, or if nothing tells.
    """
    if EPISODE_COUNTER in numbers:
        counter = numbers[EPISODE_COUNTER][rows]
        order = np.argsort(counter)
        if (np.diff(counter[order]) > 0).all():  # Each number comes once, and none is NaN.
            return (EPISODE_COUNTER, rows[order]) if goes_back(counter) else None
    for name, cells in log.read([], _CLOCKS).items():
        times = _times(cells.iloc[rows])
        if not np.isnan(times).any() and goes_back(times):
            return str(name), rows[np.argsort(times, kind="stable")]
    return None


def _times(cells: "pd.Series") -> Floats:
    """Return a clock's readings as numbers. Dates must be ISO, since 01/02 is ambiguous."""
    import pandas as pd

    seconds = pd.to_numeric(cells, errors="coerce")
    if seconds.notna().all():
        return seconds.to_numpy(float)
    times = pd.to_datetime(cells.astype(str), errors="coerce", format="ISO8601", utc=True)
    return (times - times.min()).dt.total_seconds().to_numpy(float)
