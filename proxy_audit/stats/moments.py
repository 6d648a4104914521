"""These classes summarise samples of returns by their moments and their range.

The last axis of every array holds the kinds of return: the true return, the proxy return, and then
any further signals.
"""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Columnar, Floats, Ints


@dataclass(frozen=True)
class Moments:
    """This class holds the size, mean, spread and skew of some samples, one sample in each row.

    `m2` and `m3` are the sums of the squared and of the cubed deviations from the mean.
    """

    count: Floats
    mean: Floats
    m2: Floats
    m3: Floats


@dataclass(frozen=True)
class RunningMoments(Columnar):
    """This class keeps samples as sums of powers of their values, one sample in each row.

    Samples can then be merged by adding and split by subtracting, without keeping any value.
    """

    origin: Floats
    """This offset is subtracted from every value, so that large values cost no precision."""
    sums: Floats
    """These sums are indexed by sample, by power from 0 to 3, and by kind of return."""

    @classmethod
    def empty(cls, columns: int, samples: int = 1) -> "RunningMoments":
        return cls(np.zeros((samples, columns)), np.zeros((samples, 4, columns)))

    def of_each(self, values: Floats) -> "RunningMoments":
        """Return these samples, followed by one new sample for each row of `values`.

        Each new sample holds only its own row. A NaN counts as no value.
        """
        origin = self.origin[:1] if self.sums.any() else np.nan_to_num(values[:1])
        known = ~np.isnan(values)
        x = np.where(known, values - origin, 0)
        powers = np.stack([known, x, x * x, x * x * x], 1)
        sums = np.concatenate([self.sums, powers])
        return RunningMoments(origin.repeat(len(sums), 0), sums)

    def cumulative(self, values: Floats) -> "RunningMoments":
        """Return a table whose sample i is this sample plus the first i rows of `values`.

        `self` has to hold a single sample. The table starts at i = 0.
        """
        each = self.of_each(values)
        return RunningMoments(each.origin, each.sums.cumsum(0))

    def plus(self, values: Floats) -> "RunningMoments":
        """Return this one sample with all the rows of `values` added to it."""
        return self.cumulative(values)[[-1]]

    def __sub__(self, part: "RunningMoments") -> "RunningMoments":
        return RunningMoments(self.origin, self.sums - part.sums)

    def merged(self, targets: Ints, samples: int) -> "RunningMoments":
        """Pool the samples into new ones, of which there are `samples`.

        Old sample i goes into the new sample whose index is `targets[i]`.
        """
        sums = np.zeros((samples, *self.sums.shape[1:]))
        np.add.at(sums, targets, self.sums)
        return RunningMoments(self.origin[:1].repeat(samples, 0), sums)

    def moments(self, part_of: "RunningMoments | None" = None) -> Moments:
        """Return the size, mean, spread and skew of each sample.

        If these sums came from a subtraction, give the sample that was subtracted from as
        `part_of`. The rounding error of that larger sample is then added to `m2`.
        """
        count, total, squares, cubes = self.sums.transpose(1, 0, 2)
        mean = total / np.maximum(count, 1)
        m2 = np.maximum(squares - mean * total, 0)
        if part_of is not None:
            _, _, all_squares, _ = part_of.sums.transpose(1, 0, 2)
            m2 += 1e-15 * all_squares
        m3 = cubes - mean * (3 * squares - 2 * mean * total)
        # No sample is more skewed than this, though rounding can make it seem so.
        limit = m2 * np.sqrt(m2)
        m3 = np.minimum(np.maximum(m3, -limit), limit)
        return Moments(count, mean + self.origin, m2, m3)


@dataclass(frozen=True)
class ReturnRange(Columnar):
    """This class holds the lowest and the highest returns that any single episode has had."""

    lowest: Floats
    highest: Floats

    @classmethod
    def empty(cls, columns: int) -> "ReturnRange":
        return cls(np.full(columns, np.inf), np.full(columns, -np.inf))

    def including(self, returns: Floats) -> "ReturnRange":
        """Return this range, widened to take in `returns`, which has a row for each episode."""
        by_kind = returns.T.copy()  # NumPy is slow to go down a narrow table.
        lowest = np.minimum(self.lowest, by_kind.min(1))
        highest = np.maximum(self.highest, by_kind.max(1))
        return ReturnRange(lowest, highest)
