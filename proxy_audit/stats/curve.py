"""Both returns along a run, in a bounded number of bins."""

import numpy as np

from proxy_audit.records.episodes import Episodes
from proxy_audit.stats.estimator import PROXY, SIGNALS, TRUE, Gauge, Moments
from proxy_audit.stats.intervals import Floats

MOST_BINS = 96


class Curve:
    """Bins of equal width in steps, or in episodes where steps are unknown."""

    def __init__(self, gauge: Gauge) -> None:
        self.by_step = True
        self._gauge = gauge
        self._width = 1.0
        self._seen = 0
        self._origin: Floats | None = None
        self._sums = np.zeros((MOST_BINS, 3, gauge.width + 1))  # [bin, power, returns + position]

    def add(self, episodes: Episodes) -> None:
        if not len(episodes):
            return
        self.by_step = not np.isnan(episodes.start_step[0])
        position = episodes.start_step if self.by_step else self._seen + np.arange(len(episodes))
        self._seen += len(episodes)
        values: Floats = np.column_stack([episodes.returns, position])
        values[~episodes.labelled, 2:-1] = np.nan
        if self._origin is None:
            self._origin = np.nan_to_num(values[0])
        values -= self._origin
        while values[:, -1].max() >= MOST_BINS * self._width:
            merged = self._sums[::2] + self._sums[1::2]
            self._sums, self._width = np.concatenate([merged, 0 * merged]), self._width * 2
        known = ~np.isnan(values)
        values = np.where(known, values, 0)
        bins = np.maximum(values[:, -1] // self._width, 0).astype(int)
        np.add.at(self._sums, bins, np.stack([known, values, values * values], 1))

    def points(self, column: int, extremes: Floats) -> Floats:
        """Rows of position, mean and the ends of a 95% interval. Bins of few are joined."""
        joined, pending = [], 0 * self._sums[0]
        fewest = np.clip(self._sums[:, 0, column].sum() // 4, 2, 8)
        for sums in self._sums[self._sums[:, 0, column] > 0]:
            pending = pending + sums
            if pending[0, column] >= fewest:
                joined.append(pending)
                pending = 0 * pending
        if self._origin is None or not joined:
            return np.empty((0, 4))
        count, total, squares = np.array(joined).transpose(1, 0, 2)
        count = np.maximum(count, 2)
        mean, m2 = total / count + self._origin, np.maximum(squares - total**2 / count, 0)
        value, noise = mean[:, column], 1.96 * np.sqrt(m2 / count / (count - 1))[:, column]
        low, high = value - noise, value + noise
        if self._gauge.scoring and column != PROXY and np.isfinite(extremes[:2, SIGNALS]).all():
            moments = Moments(count[:, TRUE, None], mean[:, :-1], m2[:, :-1], 0 * m2[:, :-1])
            value, down, up = (
                x[:, TRUE] for x in self._gauge.intervals(moments, 0.025, extremes, 0)
            )
            low, high = value - down, value + up
        return np.column_stack([mean[:, -1], value, low, high])
