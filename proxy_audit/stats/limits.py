"""This module checks a policy against the limits in a user's objective, such as a cap on cost."""

from collections.abc import Mapping

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import SIGNALS
from proxy_audit.records.finding import BrokenLimit, Estimate
from proxy_audit.records.scoring import Scoring
from proxy_audit.stats.estimator import IntervalEstimator
from proxy_audit.stats.moments import Moments, ReturnRange
from proxy_audit.stats.noise import Dependence

_ROUNDING = 1e-9
"""A mean that misses a limit by under this share of the signal's range counts as keeping it."""


def has_hard_limits(scoring: Scoring | None) -> bool:
    """Return whether the objective has limits that nothing else can make up for."""
    return scoring is not None and scoring.kind == "ConSat"


def possible_breach(
    estimator: IntervalEstimator,
    policies: Moments,
    level: float,
    seen: ReturnRange,
    dependence: Dependence | None = None,
) -> Floats:
    """Return how far each policy may be beyond the limits of a `ConSat`, given its episodes.

    Each limit is checked at the worse end of its signal's confidence interval, which is wrong with
    a chance of `level`. The excesses are added up, each as a share of its signal's range in `seen`.
    The result is 0 for a policy that is shown to keep every limit, and under any other objective.
    """
    scoring = estimator.scoring
    if scoring is None or not has_hard_limits(scoring):
        return np.zeros(len(policies.mean))
    limits = slice(len(scoring.thresholds))
    signs = np.array(scoring.signs[limits])
    # No unseen value is allowed for, or else no policy could ever keep a limit of zero.
    intervals = estimator.intervals(policies, level * len(scoring.names), seen, 0.0, dependence)
    lowest = seen.lowest[SIGNALS][limits]
    highest = seen.highest[SIGNALS][limits]
    low = intervals.low[:, SIGNALS][:, limits]
    high = intervals.high[:, SIGNALS][:, limits]
    worst = np.where(signs > 0, low, high)
    width = np.where(highest > lowest, highest - lowest, 1.0)
    excess = signs * (np.array(scoring.thresholds) - worst) / width
    return np.where(excess > _ROUNDING, excess, 0).sum(1)


def broken_limits(
    scoring: Scoring | None, signals: Mapping[str, Estimate]
) -> tuple[BrokenLimit, ...]:
    """Return the objective's limits that a policy breaks, judged by the mean of each signal.

    A broken limit has `is_shown` set if the signal's whole confidence interval is beyond the limit.
    """
    if scoring is None or scoring.kind not in ("ConSat", "MaxSat"):
        return ()
    broken = []
    for index, threshold in enumerate(scoring.thresholds):
        name = scoring.names[index]
        sign = scoring.signs[index]
        value = signals[name]
        if sign * value.mean < sign * threshold:
            is_shown = value.high < threshold if sign > 0 else value.low > threshold
            broken.append(BrokenLimit(scoring.condition(index), name, value, is_shown))
    return tuple(broken)
