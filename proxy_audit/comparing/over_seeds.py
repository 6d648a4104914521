"""This module holds the statistics of samples that have one value for each seed.

Such samples are small, and seldom normal: a task is often solved on some seeds and not at all on
others. docs/compare.md explains the test, and benchmarks/error_rates/best_reward.py measures it.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from scipy import stats
from scipy.special import stdtrit

from proxy_audit.records.arrays import Floats
from proxy_audit.records.finding import Estimate

FEWEST_SEEDS = 3
"""No test passes on fewer seeds. Two seeds land on the same of two likely outcomes too often."""
MOST_SEEDS = 1000
"""No estimate of the seeds that are needed goes past this number."""
_POWER = 0.8
"""The number of seeds that is suggested would show the gap seen so far with this probability."""
_ROUNDING = 1e-7
"""Values that differ by less than this share of their size are equal. Many logs hold float32."""
_SHUFFLES = 10_000, 1_000_000
"""These are the fewest and the most shuffles of a permutation test that cannot try them all."""
_SHUFFLES_IN_THE_TAIL = 100
_SHUFFLES_AT_ONCE = 2000


def interval_over_seeds(values: Sequence[float], error_rate: float) -> Estimate:
    """Return the mean with Student's confidence interval.

    The interval is infinite if there is one value, or if all are equal. Such seeds do not show how
    far the next one may fall from them.
    """
    mean = float(np.mean(values))
    margin = math.inf
    if not is_same(min(values), max(values)):
        margin = _margin(np.array(values), error_rate / 2)
    return Estimate(mean, mean - margin, mean + margin)


def has_interval(estimate: Estimate) -> bool:
    return math.isfinite(estimate.low)


def is_same(one: float, other: float, tolerance: float = 0.0) -> bool:
    """Return whether two values differ by no more than rounding, or than `tolerance`."""
    return math.isclose(one, other, rel_tol=_ROUNDING, abs_tol=tolerance)


def is_shown_above(higher: Floats, lower: Floats, level: float) -> bool:
    """Return whether the seeds show that the mean behind `higher` is above that behind `lower`.

    Two one-sided tests must both pass at `level`. The t-test allows for unequal spreads, but takes
    the seeds to be normal. The permutation test allows for any shape, but takes it to be shared.
    """
    fewest = min(len(higher), len(lower))
    if fewest < FEWEST_SEEDS or is_same(higher.mean(), lower.mean()):
        return False
    error = math.sqrt(_variance(higher) / len(higher) + _variance(lower) / len(lower))
    # Welch's own degrees of freedom are too many when the smaller sample has the larger spread.
    if higher.mean() - lower.mean() <= -stdtrit(fewest - 1, level) * error:
        return False
    return _chance_of_the_order(higher, lower, level) <= level


def seeds_to_show_above(higher: Floats, lower: Floats, level: float) -> int | None:
    """Return about how many seeds each side needs for `is_shown_above`, if the gap is as it seems.

    The result is None if there is no gap, or if it would take more than `MOST_SEEDS`.
    """
    return _seeds_to_show(higher.mean() - lower.mean(), _variance(higher) + _variance(lower), level)


def is_shown_positive(values: Floats, level: float) -> bool:
    """Return whether a one-sided t-test at `level` shows that the mean is not below 0."""
    return len(values) >= FEWEST_SEEDS and bool(values.mean() >= _margin(values, level))


def seeds_to_show_positive(values: Floats, level: float) -> int | None:
    """Return about how many seeds `is_shown_positive` needs, or None if no number would do."""
    if not values.any():
        return FEWEST_SEEDS
    return _seeds_to_show(values.mean(), _variance(values), level)


def _variance(values: Floats) -> float:
    return float(values.var(ddof=1)) if len(values) > 1 else 0.0


def _margin(values: Floats, level: float) -> float:
    """Return how far a normal sample's mean lies above the true mean with a chance of `level`."""
    return float(-stdtrit(len(values) - 1, level) * math.sqrt(_variance(values) / len(values)))


def _chance_of_the_order(higher: Floats, lower: Floats, level: float) -> float:
    """Return the chance that luck alone deals the values out as much in favour of `higher`."""
    if higher.min() > lower.max():
        # A permutation test cannot tell a wide gap from a narrow one here, and would never pass on
        # three seeds each. The t-test has ruled out a narrow gap, so the risk left is two peaks.
        return _chance_of_a_clean_split(len(higher), len(lower))
    result = stats.permutation_test(
        (np.sort(higher), np.sort(lower)),
        lambda first, second, axis: first.mean(axis) - second.mean(axis),
        alternative="greater",
        n_resamples=int(np.clip(_SHUFFLES_IN_THE_TAIL / level, *_SHUFFLES)),
        batch=_SHUFFLES_AT_ONCE,
        rng=0,
    )
    return float(result.pvalue)


def _chance_of_a_clean_split(successes: int, failures: int) -> float:
    """Return the highest chance that one reward's seeds all succeed and an equal one's all fail."""
    rate = successes / (successes + failures)
    return rate**successes * (1 - rate) ** failures


def _seeds_to_show(gap: float, variance: float, level: float) -> int | None:
    """Return the fewest seeds with which a t-test is likely to show `gap`.

    `variance` is the variance of the gap's estimate from a single seed.
    """
    if gap <= 0:
        return None

    def are_enough(seeds: int) -> bool:
        standard_errors = stdtrit(seeds - 1, _POWER) - stdtrit(seeds - 1, level)
        is_wide = gap > standard_errors * math.sqrt(variance / seeds)
        return bool(is_wide) and _chance_of_a_clean_split(seeds, seeds) <= level

    seeds = bisect_left(range(MOST_SEEDS + 1), True, lo=FEWEST_SEEDS, key=are_enough)
    return seeds if seeds <= MOST_SEEDS else None
