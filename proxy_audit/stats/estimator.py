"""Intervals as an audit's settings want them, and comparisons of policies built on those."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import PROXY, SIGNALS, TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.records.settings import Settings
from proxy_audit.stats.constants import UNSEEN
from proxy_audit.stats.intervals import Intervals, half_widths
from proxy_audit.stats.moments import Moments, ReturnRange, RunningMoments
from proxy_audit.stats.noise import Dependence


class IntervalEstimator:
    """Turns moments into confidence intervals, for plain returns or for an objective."""

    def __init__(self, settings: Settings) -> None:
        self.scoring = settings.scoring
        self.signal_names = self.scoring.names if self.scoring else ()
        self.columns = 2 + len(self.signal_names)
        declared = {TRUE: settings.bounds, PROXY: settings.proxy_bounds}
        self.bounds = {column: pair for column, pair in declared.items() if pair}
        # Independent errors add in squares. An exact guarantee needs the plain sum, and so does
        # an objective, whose value jumps.
        self._errors_add_plainly = bool(self.bounds or self.scoring)

    def add_errors(self, one: Floats, other: Floats) -> Floats:
        return one + other if self._errors_add_plainly else np.sqrt(one * one + other * other)

    def values(self, means: Floats, seen: ReturnRange) -> Floats:
        """The means, with an objective's value in place of the true return."""
        if self.scoring:
            means = means.copy()
            ends = (seen.lowest[..., SIGNALS], seen.highest[..., SIGNALS])
            means[..., TRUE] = self.scoring.value(means[..., SIGNALS], *ends)
        return means

    def intervals(
        self,
        moments: Moments,
        level: ArrayLike,
        seen: ReturnRange,
        unseen: float,
        dependence: Dependence | None = None,
    ) -> Intervals:
        """`half_widths` explains the arguments. The signals of an objective share `level`."""
        gaps = np.abs([moments.mean - seen.lowest, seen.highest - moments.mean])
        count = moments.count[:, TRUE]
        shared = dependence.variance(count) * (count * (count - 1))[:, None] if dependence else 0.0
        level = np.divide(level, max(len(self.signal_names), 1))
        down, up = half_widths(moments, level, gaps, unseen, count[:, None] - 1, shared)
        return self.with_objective(Intervals(moments.mean, down, up), seen)

    def with_objective(self, signals: Intervals, seen: ReturnRange) -> Intervals:
        """With an objective's value as the true return, from its signals' intervals."""
        if not self.scoring:
            return signals
        more_is_better = np.array([1, 1, *self.scoring.signs]) > 0
        worst = self.values(np.where(more_is_better, signals.low, signals.high), seen)
        best = self.values(np.where(more_is_better, signals.high, signals.low), seen)
        mean = self.values(signals.mean, seen)
        down = signals.down.copy()
        up = signals.up.copy()
        down[..., TRUE] = (mean - worst)[..., TRUE]
        up[..., TRUE] = (best - mean)[..., TRUE]
        return Intervals(mean, down, up)

    def for_display(
        self, moments: Moments, seen: ReturnRange, dependence: Dependence | None = None
    ) -> Intervals:
        """95% intervals for a reader."""
        seen = self.range_for_display(seen)
        return self.intervals(moments, 0.025, seen, UNSEEN, dependence=dependence)

    def range_for_display(self, seen: ReturnRange) -> ReturnRange:
        """A true return that has never varied may be a flag that has yet to flip."""
        lowest = seen.lowest.copy()
        highest = seen.highest.copy()
        value = lowest[..., TRUE].min(initial=np.inf)
        if not self.scoring and value == highest[..., TRUE].max(initial=-np.inf):
            reach = max(abs(value), 1)
            guess = (0, 1) if value in (0, 1) else (value - reach, value + reach)
            lowest[..., TRUE], highest[..., TRUE] = self.bounds.get(TRUE, guess)
        return ReturnRange(lowest, highest)


@dataclass(frozen=True)
class ComparisonCriteria:
    """What a comparison of policies takes over from training: error rate, scale and tolerances."""

    estimator: IntervalEstimator
    alpha: float
    seen: ReturnRange
    tolerances: Floats
    """Differences up to these do not count: one for the true return and one for the proxy."""
    dependence: Dependence | None = None
    """Between training episodes. Fresh ones have seeds of their own."""
    largest_jump: Floats | float = np.inf
    """Of each return, from one training episode to the next."""
    spread: float = 0.0
    """How much better the best policy's true return is than the worst's."""

    def estimates(
        self, returns: Floats, level: float, seen: ReturnRange | None = None
    ) -> list[Estimate]:
        """For fresh episodes of one policy: an estimate of each kind of return."""
        if len(returns) < 2:
            return [Estimate(mean, -np.inf, np.inf) for mean in returns[0].tolist()]
        moments = RunningMoments.empty(self.estimator.columns).plus(returns).moments()
        seen = (seen or self.seen).including(returns)
        return self.estimator.intervals(moments, level, seen, unseen=1.0).estimates(0)

    def difference(self, one: Floats, other: Floats, column: int, level: float) -> Estimate:
        """One policy's return less another's, on the same seeds."""
        seen = self.seen.including(one).including(other)
        if self.estimator.scoring and column == TRUE:  # not a mean, so pairing cannot be used
            a, b = (self.estimates(side, level / 2, seen)[TRUE] for side in (one, other))
            return Estimate(a.mean - b.mean, a.low - b.high, a.high - b.low)
        # Policies that agreed on every seed so far may differ on a rare one, by the whole range.
        width = seen.highest - seen.lowest
        return self.estimates(one - other, level, ReturnRange(-width, width))[column]
