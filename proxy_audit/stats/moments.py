"""Moments of the returns over a growing set of episodes."""

import numpy as np

from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import Gauge, Moments
from proxy_audit.stats.intervals import Floats


class Tally:
    def __init__(self, width: int) -> None:
        self.count = 0
        self.mean, self.m2, self.m3 = np.zeros((3, width))

    def add(self, values: Floats) -> None:
        added = Moments.of(values)
        old, new = self.count, len(values)
        self.count += new
        step = (added.mean - self.mean) / self.count
        self.m3 = self.m3 + added.m3 + step**3 * self.count * old * new * (old - new)
        self.m3 = self.m3 + 3 * step * (old * added.m2 - new * self.m2)
        self.m2 = self.m2 + added.m2 + step**2 * self.count * old * new
        self.mean = self.mean + step * new


class Tallies:
    """Several tallies as arrays [tally, return]."""

    def __init__(self, tallies: list[Tally], gauge: Gauge, extremes: Floats) -> None:
        mean, m2, m3 = (
            np.reshape([getattr(tally, name) for tally in tallies], (-1, gauge.width))
            for name in ("mean", "m2", "m3")
        )
        self.moments = Moments(np.array([t.count for t in tallies], float)[:, None], mean, m2, m3)
        self.gauge, self._extremes = gauge, extremes

    def intervals(self, level: Floats | float) -> tuple[Floats, Floats, Floats]:
        """Values, and their reach below and above. `level` may add leading axes."""
        return self.gauge.intervals(self.moments, level, self._extremes, unseen=0.25)

    def estimates(self, level: float) -> list[list[Estimate]]:
        mean, down, up = self.intervals(level)
        cells = np.stack([mean, mean - down, mean + up], -1).tolist()
        return [[Estimate(*column) for column in row] for row in cells]
