"""This module fetches a few columns of a log, so that they can be compared before one is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.logs.columns.known_columns import row_kind_of
from proxy_audit.logs.log import Log, as_number, by_plain_name, find_column
from proxy_audit.logs.steps import step_columns
from proxy_audit.records.arrays import Floats

if TYPE_CHECKING:
    import pandas as pd

_SHARE_AT_EACH_END = 0.1
_CLEAR_CHANGE = 0.1


@dataclass(frozen=True)
class Ends:
    """These are a column's first and last values."""

    first: float
    last: float
    rows: int
    """Each value is the mean of this many rows, because one episode shows little.

    It is 0 for an empty column.
    """

    @property
    def direction(self) -> int:
        """Return 1 if the column ends clearly above its start, -1 if clearly below, and else 0."""
        change = self.last - self.first
        return int(np.sign(change)) if abs(change) > _CLEAR_CHANGE * abs(self.first) else 0


class Series:
    """This class holds some columns of a log, with their rows in the order of training.

    The columns in `numbers` are read as numbers, and those in `labels` as they are. A bad cell
    counts as empty here, and is reported later if its column is chosen.
    """

    def __init__(self, log: Log, numbers: Sequence[str], labels: Sequence[str]) -> None:
        self._log = log
        self._written = by_plain_name(log.columns)
        step = next(filter(None, (find_column(x, self._written) for x in step_columns())), None)
        numbers = list(dict.fromkeys(self._column(x) for x in (*numbers, step) if x))
        frame = log.read(list(dict.fromkeys([*numbers, *labels]))).reset_index(drop=True)
        for name in numbers:
            frame[name] = _as_numbers(frame[name])
        if step and log.is_sparse:
            # Two metrics of one step may have rows of their own.
            frame = frame.groupby(frame[step].to_numpy()).mean(numeric_only=True)
        elif step and not frame[step].is_monotonic_increasing:
            frame = frame.sort_values(step, kind="stable")
        self._frame = frame
        self.labels = [frame[name] for name in labels if name in frame]

    def _column(self, name: str) -> str:
        return find_column(name, self._written) or name

    def values(self, name: str) -> Floats:
        """Return a column's values as logged, with NaN for an empty cell."""
        return self._frame[self._column(name)].to_numpy(float)

    def filled(self, name: str) -> Floats:
        """Return a column's values without its empty cells."""
        values = self.values(name)
        return values[~np.isnan(values)]

    def ends(self, name: str, proxy: str | None) -> Ends:
        """Return a column's first and last values. The proxy's name tells what a row is."""
        values = self.filled(name)
        if not len(values):
            return Ends(np.nan, np.nan, 0)
        kind = self._log.row_kind or row_kind_of(proxy or name, name)
        are_episodes = kind is None or kind.is_episode
        rows = max(int(len(values) * _SHARE_AT_EACH_END), 1) if are_episodes else 1
        return Ends(values[:rows].mean(), values[-rows:].mean(), rows)


def _as_numbers(cells: "pd.Series") -> Floats:
    if cells.dtype.kind not in "fiub":
        cells = cells.astype(object).map(as_number)
    values = cells.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)
