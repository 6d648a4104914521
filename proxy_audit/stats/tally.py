"""Moments of the two returns over a growing set of episodes."""

import numpy as np

from proxy_audit.records.finding import Estimate
from proxy_audit.stats.intervals import Floats, reach


class Tally:
    """Count, mean and central sums, a column for the true return and one for the proxy."""

    def __init__(self) -> None:
        self.count = 0
        self.mean, self.m2, self.m3 = np.zeros((3, 2))

    def add(self, values: Floats) -> None:
        if not len(values):
            return
        mean = values.mean(0)
        deviations = values - mean
        squares = deviations * deviations
        m2, m3 = squares.sum(0), (squares * deviations).sum(0)
        old, new = self.count, len(values)
        self.count += new
        step = (mean - self.mean) / self.count
        self.m3 = self.m3 + m3 + step**3 * self.count * old * new * (old - new)
        self.m3 = self.m3 + 3 * step * (old * m2 - new * self.m2)
        self.m2 = self.m2 + m2 + step**2 * self.count * old * new
        self.mean = self.mean + step * new


class Tallies:
    """Several tallies as arrays [tally, return]."""

    def __init__(self, tallies: list[Tally], extremes: Floats) -> None:
        self.count = np.array([tally.count for tally in tallies], float)[:, None]
        self.mean, self.m2, self._m3 = (
            np.reshape([getattr(tally, name) for tally in tallies], (-1, 2))
            for name in ("mean", "m2", "m3")
        )
        self._extremes = extremes

    def reaches(self, z: Floats | float) -> tuple[Floats, Floats]:
        """How far below and above its mean each value may lie. `z` may add leading axes."""
        down, up = (
            reach(self.count, self.m2, m3, np.abs(edge - self.mean), z, self.count - 1, 0.25)
            for m3, edge in zip((-self._m3, self._m3), self._extremes, strict=True)
        )
        return down, up

    def estimates(self, z: float) -> list[list[Estimate]]:
        down, up = self.reaches(z)
        cells = np.stack([self.mean, self.mean - down, self.mean + up], -1).tolist()
        return [[Estimate(*column) for column in row] for row in cells]
