"""Confidence intervals for a mean that hold up on skewed, rare-event and constant returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from proxy_audit.records.arrays import Columnar, Floats
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.moments import Moments

_BETS = np.geomspace(0.01, 10, 12)
_NARROWING_SKEW = 0.3
"""Only this share of a skew that narrows an interval is believed: one outlier usually causes it."""


@dataclass(frozen=True)
class Intervals(Columnar):
    """Confidence intervals: each mean with its half-widths below and above."""

    mean: Floats
    down: Floats
    up: Floats

    @property
    def low(self) -> Floats:
        return self.mean - self.down

    @property
    def high(self) -> Floats:
        return self.mean + self.up

    def estimates(self, row: int) -> list[Estimate]:
        """One for each kind of return."""
        cells = (each[row].tolist() for each in (self.mean, self.down, self.up))
        return [Estimate(m, m - down, m + up) for m, down, up in zip(*cells, strict=True)]


def half_widths(
    moments: Moments,
    level: ArrayLike,
    gaps: Floats,
    unseen: float,
    degrees_of_freedom: Floats,
    extra_m2: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """How far below and above the sample mean the real one may lie, each at one-sided `level`.

    A sample may have missed a rare value, so `unseen` observations are added at `gaps`: the
    distances down and up to the ends of the range. The variance is then taken two thirds of the
    way to the bound, as a likelihood ratio takes it. With the sample's own variance, a short run
    of failures would pass for a real fall. `extra_m2` is for noise that the episodes share.
    """
    n = moments.count
    total = moments.count + unseen
    # The first axis is the side. A lower bound is the upper bound of the negated returns.
    gap = gaps
    m3 = np.stack([-moments.m3, moments.m3])
    if np.ndim(level) > moments.mean.ndim:
        gap = gap[:, None]
        m3 = m3[:, None]
    mean_shift = unseen * gap / total
    added_m2 = n * mean_shift * gap
    m2 = moments.m2 + added_m2
    m3 = m3 + added_m2 * gap * (n - unseen) / total - 3 * mean_shift * moments.m2
    # No sample is more skewed than this, but rounding can make a constant one look so.
    skew = np.minimum(np.maximum(m3 / (m2 + 1e-300), -np.sqrt(m2)), gap)
    skew = np.maximum(skew, _NARROWING_SKEW * skew)
    level = np.minimum(level, 0.25)
    z2 = ndtri(level) ** 2
    t2 = stdtrit(degrees_of_freedom, level) ** 2
    skew_shift = z2 * skew / (3 * total)
    squared_error = t2 * (m2 + extra_m2) / (total * (n - 1))
    down, up = mean_shift + skew_shift + np.sqrt(skew_shift * skew_shift + squared_error)
    return down, up


def students_interval(values: Floats, level: float) -> Estimate:
    """Each side is wrong with a chance of `level`, if the values are about normal."""
    half_width = -stdtrit(len(values) - 1, level) * values.std(ddof=1) / np.sqrt(len(values))
    mean = values.mean()
    return Estimate(float(mean), float(mean - half_width), float(mean + half_width))


def betting_half_width(count: Floats, mean: Floats, level: Floats) -> Floats:
    """How far below the mean of values in [0, 1] the real one may lie, at any sample size.

    For each bet b, exp(b x) / (1 + (exp(b) - 1) mu) has an expectation of at most 1 given the
    past, so Markov's inequality bounds the product. The policy may change from one x to the next.
    """
    penalty = np.log(len(_BETS) / level) / count
    bounds = np.expm1(np.outer(mean, _BETS) - penalty[:, None]) / np.expm1(_BETS)
    return mean - np.maximum(bounds.max(1), 0)
