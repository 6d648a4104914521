"""This module estimates policies' mean returns from the signals that the gate measures for itself.

Training may never have recorded such a signal, and so may say nothing of how large it can get.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from proxy_audit.evaluation.engine import Series
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.requirements import Requirement
from proxy_audit.gating.signal_returns import MEASURED
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.records.settings import Settings
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.moments import ReturnRange

Range = tuple[float, float]
FEWEST_WITHOUT_A_RANGE = 512
"""A limit on a signal that training did not record is not shown to be met on fewer episodes."""
MANY_EPISODES = 1000
"""After this many episodes, a return that is very far away and has not come up is disregarded."""
REACH_IN_ROOMS = 100
"""A return is very far away if its distance is this many times the room under the limit."""


class Unmeasurable(Exception):
    """This exception says that a signal has no usable value. Its message is a clause on why."""


class SignalEstimates:
    """This class gives confidence intervals for the signals in a trial's fresh episodes.

    Args:
        recorded: The range of each signal that training recorded in an env like the gate's.
        all_series: A function that returns every series of episodes that the trial may have played.
        max_episodes: The most episodes on which one claim is measured.
    """

    def __init__(
        self,
        recorded: Mapping[Signal, Range],
        all_series: Callable[[], Iterable[Series]],
        max_episodes: int,
    ) -> None:
        self._recorded = recorded
        self._all_series = all_series
        self._max_episodes = max_episodes

    def values(self, series: Series, signal: Signal, episodes: int) -> Floats:
        """Return a signal's total in a policy's first episodes, or raise `Unmeasurable`."""
        if signal.source is None:
            raise Unmeasurable(signal.problem)
        values = [event[MEASURED][signal] for event in series.events(episodes)]
        for seed, value in enumerate(values, series.first_seed):
            if isinstance(value, str):
                raise Unmeasurable(f"in the episode with seed {seed}, {value}")
        return np.array(values)

    def against_limit(
        self, series: Series, requirement: Requirement, episodes: int, level: float
    ) -> Estimate:
        """Estimate a policy's mean return from the signal that `requirement` limits.

        Each side of the interval is wrong with a chance of `level`. The interval is widened in case
        of a return as extreme as any that training or another policy has had.
        """
        values = self.values(series, requirement.signal, episodes)
        extremes = np.array(self._range(requirement.signal))
        if self.disregards_far_returns(episodes):
            reach = REACH_IN_ROOMS * abs(values.mean() - requirement.limit)
            extremes = extremes.clip(values.mean() - reach, values.mean() + reach)
        return _criteria(*extremes).estimates(_as_returns(values), level)[TRUE]

    def mean(self, series: Series, signal: Signal, episodes: int, level: float) -> Estimate:
        """Estimate a policy's mean return from a signal, allowing for any extreme that was seen."""
        values = self.values(series, signal, episodes)
        return _criteria(*self._range(signal)).estimates(_as_returns(values), level)[TRUE]

    def disregards_far_returns(self, episodes: int) -> bool:
        """Return whether returns that are very far from a limit no longer widen its interval.

        Without this, no number of episodes could show a limit such as "no crashes".
        """
        return episodes >= max(MANY_EPISODES, self._max_episodes)

    def fewest_episodes(self, signal: Signal) -> int:
        """Return how many episodes it takes at least to show that a limit on a signal is met."""
        return 0 if signal in self._recorded else min(FEWEST_WITHOUT_A_RANGE, self._max_episodes)

    def difference(
        self, one: Series, other: Series, signal: Signal, episodes: int, level: float
    ) -> Estimate:
        """Estimate one policy's mean return from a signal minus another's, on the same seeds."""
        ours = _as_returns(self.values(one, signal, episodes))
        theirs = _as_returns(self.values(other, signal, episodes))
        return _criteria(*self._range(signal)).difference(ours, theirs, TRUE, level)

    def _range(self, signal: Signal) -> Range:
        """Return the lowest and the highest return that a signal has had in any episode."""
        events = [event for series in self._all_series() for event in series.events(series.played)]
        values = [event[MEASURED][signal] for event in events]
        numbers = [value for value in values if not isinstance(value, str)]
        numbers += self._recorded.get(signal, ())
        lowest = min(numbers)
        highest = max(numbers)
        if lowest < highest:
            return lowest, highest
        reach = max(abs(lowest), 1)  # A signal that has never varied may be a flag yet to flip.
        return lowest - reach, highest + reach


def _as_returns(values: Floats) -> Floats:
    """Return the values in the form of a true and a proxy return, which the estimator expects."""
    return np.column_stack([values, values])


def _criteria(lowest: float, highest: float) -> ComparisonCriteria:
    settings = Settings()
    seen = ReturnRange(np.full(2, lowest), np.full(2, highest))
    return ComparisonCriteria(IntervalEstimator(settings), settings.alpha, seen, np.zeros(2))
