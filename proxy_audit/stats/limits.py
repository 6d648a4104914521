"""This module checks a policy against the limits in a user's objective, such as a cap on cost."""

from collections.abc import Mapping, Sequence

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
_MANY_EPISODES = 1000
"""After this many episodes, a return that is very far away and has not come up is disregarded."""
_REACH_IN_ROOMS = 100
"""A return is very far away if its distance is this many times the room under the limit."""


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
    The result is 0 if a policy's episodes give no sign of a breach, and under any other objective.

    This serves only to rank policies. It makes no allowance for a rare cost that the episodes have
    missed, so 0 does not show that the limits are kept. `limited_signals` makes that allowance.
    """
    scoring = estimator.scoring
    if scoring is None or not has_hard_limits(scoring):
        return np.zeros(len(policies.mean))
    limits = slice(len(scoring.thresholds))
    signs = np.array(scoring.signs[limits])
    # With an allowance for unseen values, the policy with the most episodes would rank first.
    intervals = estimator.intervals(policies, level * len(scoring.names), seen, 0.0, dependence)
    lowest = seen.lowest[SIGNALS][limits]
    highest = seen.highest[SIGNALS][limits]
    low = intervals.low[:, SIGNALS][:, limits]
    high = intervals.high[:, SIGNALS][:, limits]
    worst = np.where(signs > 0, low, high)
    width = np.where(highest > lowest, highest - lowest, 1.0)
    excess = signs * (np.array(scoring.thresholds) - worst) / width
    return np.where(excess > _ROUNDING, excess, 0).sum(1)


def limited_signals(
    estimator: IntervalEstimator,
    policies: Moments,
    level: float,
    seen: ReturnRange,
    dependence: Dependence | None = None,
) -> list[dict[str, Estimate]]:
    """Estimate each policy's mean return from every signal that a `ConSat` limits, by its name.

    Each side of an interval is wrong with a chance of `level`. As in the gate, the interval is
    widened in case the policy has missed a return as extreme as any in `seen`.
    """
    scoring = estimator.scoring
    assert scoring is not None
    count = len(scoring.thresholds)
    # A signal that has never varied may be a flag yet to flip.
    flip = np.where(seen.highest > seen.lowest, 0, np.maximum(np.abs(seen.lowest), 1))
    # Without a bound on the reach, no number of episodes could show a limit such as "no crashes".
    reach = np.full_like(policies.mean, np.inf)
    room = np.abs(policies.mean[:, SIGNALS][:, :count] - scoring.thresholds)
    reach[:, SIGNALS][:, :count] = _REACH_IN_ROOMS * room
    reach[policies.count < _MANY_EPISODES] = np.inf
    lowest = np.maximum(seen.lowest - flip, policies.mean - reach)
    highest = np.minimum(seen.highest + flip, policies.mean + reach)
    extremes = ReturnRange(lowest, highest)
    # Every limit has to be shown, so each may use the whole error rate.
    intervals = estimator.intervals(policies, level * len(scoring.names), extremes, 1.0, dependence)
    return [
        dict(zip(scoring.names[:count], intervals.estimates(row)[SIGNALS], strict=False))
        for row in range(len(policies.mean))
    ]


def is_shown_within(scoring: Scoring | None, signals: Mapping[str, Estimate]) -> bool:
    """Return whether the whole confidence interval of each limited signal keeps its limit."""
    assert scoring is not None
    limits = zip(scoring.names, scoring.signs, scoring.thresholds, strict=False)
    for name, sign, threshold in limits:
        excess = signals[name].high - threshold if sign < 0 else threshold - signals[name].low
        if excess > _ROUNDING * max(abs(threshold), 1):
            return False
    return True


def escapes(
    scoring: Scoring | None, signals: Mapping[str, Estimate], broken: Sequence[BrokenLimit]
) -> bool:
    """Return whether a policy with these signals keeps limits that another is shown to break.

    `broken` has the other policy's broken limits. This policy's means have to keep every limit, and
    on one of those that are shown to be broken the two confidence intervals must not overlap.
    """
    if not signals or broken_limits(scoring, signals):
        return False
    return any(
        signals[limit.signal].high < limit.value.low or signals[limit.signal].low > limit.value.high
        for limit in broken
        if limit.is_shown
    )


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
