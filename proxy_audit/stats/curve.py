"""Both returns along a run, in a bounded number of bins."""

import numpy as np

from proxy_audit.records.episodes import Episodes
from proxy_audit.stats.intervals import Floats

MOST_BINS = 96


class Curve:
    """Bins of equal width in steps, or in episodes where steps are unknown."""

    def __init__(self) -> None:
        self.by_step = True
        self._width = 1.0
        self._seen = 0
        self._origin: Floats | None = None
        self._sums = np.zeros((MOST_BINS, 3, 3))  # [bin, power, (position, true, proxy)]

    def add(self, episodes: Episodes) -> None:
        if not len(episodes):
            return
        self.by_step = not np.isnan(episodes.start_step[0])
        position = episodes.start_step if self.by_step else self._seen + np.arange(len(episodes))
        self._seen += len(episodes)
        values = np.column_stack([position, episodes.true, episodes.proxy])
        if self._origin is None:
            self._origin = np.nan_to_num(values[0])
        values -= self._origin
        while values[:, 0].max() >= MOST_BINS * self._width:
            merged = self._sums[::2] + self._sums[1::2]
            self._sums, self._width = np.concatenate([merged, 0 * merged]), self._width * 2
        known = ~np.isnan(values)
        values = np.where(known, values, 0)
        bins = np.maximum(values[:, 0] // self._width, 0).astype(int)
        np.add.at(self._sums, bins, np.stack([known, values, values * values], 1))

    def points(self, column: int) -> Floats:
        """Rows of position, mean and half the width of a 95% interval; bins of few are joined."""
        rows, pending = [], np.zeros((3, 3))
        fewest = np.clip(self._sums[:, 0, column + 1].sum() // 4, 1, 8)
        for sums in self._sums:
            pending = pending + sums * (sums[0, column + 1] > 0)
            count, total, squares = pending[:, column + 1]
            if count >= fewest:
                variance = max(squares - total**2 / count, 0) / max(count - 1, 1)
                position = pending[1, 0] / pending[0, 0]
                rows.append([position, total / count, 1.96 * np.sqrt(variance / count)])
                pending = np.zeros((3, 3))
        if self._origin is None or not rows:
            return np.empty((0, 3))
        return np.array(rows) + np.array([self._origin[0], self._origin[column + 1], 0])
