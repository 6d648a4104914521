"""This module gives confidence intervals for the mean of skewed, rare-event or constant returns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from proxy_audit.records.arrays import Columnar, Floats
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.moments import Moments

DISPLAY_LEVEL = 0.025
"""Each side of a 95% confidence interval is wrong with this chance."""
STANDARD_ERROR_LEVEL = 0.16
"""Each side of the interval "mean plus or minus one standard error" is wrong with this chance."""
_BETS = np.geomspace(0.01, 10, 12)
"""`betting_half_width` tries bets of these sizes, and keeps the tightest bound."""
_NARROWING_SKEW = 0.3
"""Only this share of a skew correction is applied where the correction would narrow an interval.

The correction is damped because such a skew usually comes from a single outlier.
"""


@dataclass(frozen=True)
class Intervals(Columnar):
    """This class holds confidence intervals, each of which is `mean - down` to `mean + up`."""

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
        """Return one row's intervals: the true return's, the proxy's, and then any others."""
        means = self.mean[row].tolist()
        downs = self.down[row].tolist()
        ups = self.up[row].tolist()
        cells = zip(means, downs, ups, strict=True)
        return [Estimate(mean, mean - down, mean + up) for mean, down, up in cells]


def half_widths(
    moments: Moments,
    level: ArrayLike,
    gaps: Floats,
    unseen: float,
    degrees_of_freedom: Floats,
    extra_m2: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """Return how far below and how far above a sample's mean the real mean may lie.

    This is Student's interval with two corrections. The first allows for a rare value that the
    sample may have missed, by adding a made-up observation at the lowest or highest return seen.
    The second shifts the interval for skew. As in a likelihood ratio test, the variance is taken as
    it would be if the real mean lay two thirds of the way from the sample's mean to the bound.
    Without the corrections, a short streak of failures would pass for a real fall.

    Args:
        moments: The size, mean, spread and skew of each sample.
        level: The chance that one side of the interval is wrong.
        gaps: The distances from the mean down to the lowest return seen, and up to the highest.
        unseen: How many observations the made-up one counts as.
        degrees_of_freedom: The degrees of freedom of Student's distribution.
        extra_m2: What to add to the sum of squared deviations, for noise that episodes share.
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
    """Return Student's interval for the mean. Each side is wrong with a chance of `level`.

    The values have to be roughly normal.
    """
    half_width = -stdtrit(len(values) - 1, level) * values.std(ddof=1) / np.sqrt(len(values))
    mean = values.mean()
    return Estimate(float(mean), float(mean - half_width), float(mean + half_width))


def betting_half_width(count: Floats, mean: Floats, level: Floats) -> Floats:
    """Return how far below its sample mean the real mean of values in [0, 1] may lie.

    The bound is wrong with a chance of at most `level`, at any sample size. Let x be a value and mu
    its expectation. For each bet b, exp(b x) / (1 + (exp(b) - 1) mu) has an expectation of at most
    1 given the past, so Markov's inequality bounds the product over the sample. This holds even if
    the policy changes from one value to the next.
    """
    penalty = np.log(len(_BETS) / level) / count
    bounds = np.expm1(np.outer(mean, _BETS) - penalty[:, None]) / np.expm1(_BETS)
    return mean - np.maximum(bounds.max(1), 0)
