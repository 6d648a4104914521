"""Summaries of samples of returns. Every array has the kinds of return on its last axis."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Columnar, Floats, Ints


@dataclass(frozen=True)
class Moments:
    """`m2` and `m3` are the sums of squared and of cubed deviations from the mean."""

    count: Floats
    mean: Floats
    m2: Floats
    m3: Floats


@dataclass(frozen=True)
class RunningMoments(Columnar):
    """One sample a row, as sums of powers. Samples are merged by adding, and split by subtracting.

    The powers are taken about the first value, which keeps large offsets from costing precision.
    """

    origin: Floats
    sums: Floats
    """[sample, power from 0 to 3, return]"""

    @classmethod
    def empty(cls, columns: int, samples: int = 1) -> "RunningMoments":
        return cls(np.zeros((samples, columns)), np.zeros((samples, 4, columns)))

    def of_each(self, values: Floats) -> "RunningMoments":
        """These samples, then one more for each row of `values`. NaN counts as no value."""
        origin = self.origin[:1] if self.sums.any() else np.nan_to_num(values[:1])
        known = ~np.isnan(values)
        x = np.where(known, values - origin, 0)
        sums = np.concatenate([self.sums, np.stack([known, x, x * x, x * x * x], 1)])
        return RunningMoments(origin.repeat(len(sums), 0), sums)

    def cumulative(self, values: Floats) -> "RunningMoments":
        """This one sample, then what it becomes as each row of `values` is added."""
        each = self.of_each(values)
        return RunningMoments(each.origin, each.sums.cumsum(0))

    def plus(self, values: Floats) -> "RunningMoments":
        return self.cumulative(values)[[-1]]

    def __sub__(self, part: "RunningMoments") -> "RunningMoments":
        return RunningMoments(self.origin, self.sums - part.sums)

    def merged(self, targets: Ints, samples: int) -> "RunningMoments":
        """Sample i goes into the new sample `targets[i]`."""
        sums = np.zeros((samples, *self.sums.shape[1:]))
        np.add.at(sums, targets, self.sums)
        return RunningMoments(self.origin[:1].repeat(samples, 0), sums)

    def moments(self, part_of: "RunningMoments | None" = None) -> Moments:
        """After a subtraction, give the larger sample: its rounding error is added to `m2`."""
        count, total, squares, cubes = self.sums.transpose(1, 0, 2)
        mean = total / np.maximum(count, 1)
        m2 = np.maximum(squares - mean * total, 0)
        if part_of is not None:
            _, _, all_squares, _ = part_of.sums.transpose(1, 0, 2)
            m2 += 1e-15 * all_squares
        limit = m2 * np.sqrt(m2)  # no sample is more skewed, though rounding can make it seem so
        m3 = np.minimum(np.maximum(cubes - mean * (3 * squares - 2 * mean * total), -limit), limit)
        return Moments(count, mean + self.origin, m2, m3)


@dataclass(frozen=True)
class ReturnRange(Columnar):
    """The lowest and the highest returns seen in single episodes."""

    lowest: Floats
    highest: Floats

    @classmethod
    def empty(cls, columns: int) -> "ReturnRange":
        return cls(np.full(columns, np.inf), np.full(columns, -np.inf))

    def including(self, returns: Floats) -> "ReturnRange":
        lowest = np.minimum(self.lowest, returns.min(0))
        return ReturnRange(lowest, np.maximum(self.highest, returns.max(0)))
