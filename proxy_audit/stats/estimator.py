"""This module computes confidence intervals for mean returns, under an audit's settings.

An objective is a true goal that combines the means of several signals, such as success under a
limit on cost. Where the settings have one, its value takes the place of the true return.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import PROXY, SIGNALS, TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.records.settings import Settings
from proxy_audit.stats.constants import UNSEEN
from proxy_audit.stats.intervals import DISPLAY_LEVEL, Intervals, half_widths
from proxy_audit.stats.moments import Moments, ReturnRange, RunningMoments
from proxy_audit.stats.noise import Dependence


class IntervalEstimator:
    """This class turns the moments of samples into confidence intervals for their mean returns."""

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
        """Combine two means' confidence half-widths into the half-width of their difference."""
        return one + other if self._errors_add_plainly else np.sqrt(one * one + other * other)

    def values(self, means: Floats, seen: ReturnRange) -> Floats:
        """Return `means`, with the true return replaced by the objective's value if there is one.

        An objective is a true goal that the user defined on the means of several signals.
        """
        if not self.scoring:
            return means
        lowest = seen.lowest[..., SIGNALS]
        highest = seen.highest[..., SIGNALS]
        means = means.copy()
        means[..., TRUE] = self.scoring.value(means[..., SIGNALS], lowest, highest)
        return means

    def intervals(
        self,
        moments: Moments,
        level: ArrayLike,
        seen: ReturnRange,
        unseen: float,
        dependence: Dependence | None = None,
    ) -> Intervals:
        """Return a confidence interval for each mean return of each sample.

        Args:
            moments: The size, mean, spread and skew of each sample.
            level: The chance that one side of an interval is wrong. With an objective, this chance
                is divided among the objective's signals.
            seen: The range of the returns, at whose ends a rare value may lie.
            unseen: How many rare values a sample is assumed to have missed.
            dependence: The noise that neighbouring episodes share, if there is any.
        """
        gaps = np.abs([moments.mean - seen.lowest, seen.highest - moments.mean])
        count = moments.count[:, TRUE]
        shared_m2: Floats | float = 0.0
        if dependence:
            shared_m2 = dependence.variance(count) * (count * (count - 1))[:, None]
        level = np.divide(level, max(len(self.signal_names), 1))
        down, up = half_widths(moments, level, gaps, unseen, count[:, None] - 1, shared_m2)
        return self.with_objective(Intervals(moments.mean, down, up), seen)

    def with_objective(self, signals: Intervals, seen: ReturnRange) -> Intervals:
        """Put the objective's confidence interval in place of the true return's.

        The lower bound is the objective's value with every signal at the worse end of its own
        interval. The upper bound is its value with every signal at the better end. If the audit has
        no objective, the intervals are returned unchanged.
        """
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
        """Return the 95% confidence intervals that are printed or drawn for these samples."""
        seen = self.range_for_display(seen)
        return self.intervals(moments, DISPLAY_LEVEL, seen, UNSEEN, dependence=dependence)

    def range_for_display(self, seen: ReturnRange) -> ReturnRange:
        """Return the range of the returns, widened if the true return has never varied.

        A constant true return may be a success flag that has yet to flip, so its interval must not
        have a width of zero.
        """
        lowest = seen.lowest.copy()
        highest = seen.highest.copy()
        value = lowest[..., TRUE].min(initial=np.inf)
        if not self.scoring and value == highest[..., TRUE].max(initial=-np.inf):
            reach = max(abs(value), 1)
            guess = (0, 1) if value in (0, 1) else (value - reach, value + reach)
            low, high = self.bounds.get(TRUE, guess)
            lowest[..., TRUE] = low
            highest[..., TRUE] = high
        return ReturnRange(lowest, highest)


@dataclass(frozen=True)
class ComparisonCriteria:
    """This class holds what is needed to compare the policies of one run with each other.

    That is the allowed error rate, the scale of the returns, and the smallest differences that
    count.
    """

    estimator: IntervalEstimator
    alpha: float
    seen: ReturnRange
    tolerances: Floats
    """These two numbers are the largest ignored differences in true return and in proxy return."""
    dependence: Dependence | None = None
    """This is the noise that neighbouring training episodes share.

    Evaluation episodes share none, because each has a seed of its own.
    """
    largest_jump: Floats | float = np.inf
    """This is the most that each return has changed from one training episode to the next."""
    spread: float = 0.0
    """This is how far the best policy's true return lies above the worst policy's."""

    def estimates(
        self, returns: Floats, level: float, seen: ReturnRange | None = None
    ) -> list[Estimate]:
        """Estimate one policy's mean true return, mean proxy, and the mean of any further signal.

        `returns` has a row for each episode, and the episodes must be independent. Each side of a
        confidence interval is wrong with a chance of `level`. `seen` is the range in which a rare
        return may lie, and defaults to the range that the run has shown.
        """
        if len(returns) < 2:
            return [Estimate(mean, -np.inf, np.inf) for mean in returns[0].tolist()]
        moments = RunningMoments.empty(self.estimator.columns).plus(returns).moments()
        seen = (seen or self.seen).including(returns)
        return self.estimator.intervals(moments, level, seen, unseen=1.0).estimates(0)

    def difference(self, one: Floats, other: Floats, column: int, level: float) -> Estimate:
        """Estimate one policy's mean return minus another's, from episodes on the same seeds.

        `one` and `other` have a row of returns for each seed, and `column` picks the return. Each
        side of the confidence interval is wrong with a chance of `level`.
        """
        seen = self.seen.including(one).including(other)
        if self.estimator.scoring and column == TRUE:
            # An objective is not a mean over episodes, so it cannot be compared seed by seed.
            first = self.estimates(one, level / 2, seen)[TRUE]
            second = self.estimates(other, level / 2, seen)[TRUE]
            mean = first.mean - second.mean
            return Estimate(mean, first.low - second.high, first.high - second.low)
        # Policies that agreed on every seed so far may differ on a rare one, by the whole range.
        width = seen.highest - seen.lowest
        return self.estimates(one - other, level, ReturnRange(-width, width))[column]
