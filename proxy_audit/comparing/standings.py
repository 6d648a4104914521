"""This module sums up the runs of one reward, with the seed as the unit of evidence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from proxy_audit.comparing.over_seeds import interval_over_seeds
from proxy_audit.comparing.run_results import RunResult
from proxy_audit.records.arrays import Floats
from proxy_audit.records.finding import Estimate
from proxy_audit.records.scoring import Scoring
from proxy_audit.stats.limits import has_hard_limits

_ROUNDING = 1e-9
"""A run that misses a limit by less than this share of it, or of 1, keeps it."""


@dataclass(frozen=True)
class Cost:
    """A `Cost` says how the last policies of one reward stand to a limit of the objective."""

    signal: str
    condition: str
    """This is the limit in words, such as "cost is at most 1"."""
    threshold: float
    value: Estimate
    """This is the signal's return at the end, as a mean over the seeds."""
    room: tuple[float, ...]
    """This says how far each run is within the limit. It is negative for one that breaks it."""

    @property
    def broken(self) -> int:
        """Return the number of runs that end beyond the limit."""
        return sum(room < 0 for room in self.room)

    @property
    def is_kept(self) -> bool:
        """Return whether the mean over the seeds is within the limit."""
        return sum(self.room) >= 0


@dataclass(frozen=True)
class Standing:
    """A `Standing` sums up the runs that trained on one reward. Its intervals are over seeds."""

    name: str
    results: tuple[RunResult, ...]
    """This has the `name`, `verdict`, `true` and `is_hacked` of each run that was counted."""
    error_rate: float
    """This is the chance that any one of the intervals misses."""
    true: Estimate | None = None
    """This is the true return at the end of training. It is None if there is no run."""
    peak: Estimate | None = None
    """This is the true return at the best point of training. It needs the curves of two runs."""
    is_shown_hacked: bool = False
    """This is True if more runs were hacked than false alarms explain."""
    costs: tuple[Cost, ...] = ()
    """This has an entry for each limit of a `ConSat`."""

    @property
    def runs(self) -> int:
        """Return the number of runs that were counted."""
        return len(self.results)

    @property
    def hacked(self) -> int:
        """Return the number of runs that were hacked at any time."""
        return sum(run.is_hacked for run in self.results)

    @property
    def hacked_share(self) -> Estimate:
        """Return the share of runs that were hacked, with Clopper and Pearson's interval."""
        low, high = stats.binomtest(self.hacked, self.runs).proportion_ci(1 - self.error_rate)
        return Estimate(self.hacked / self.runs, float(low), float(high))

    @property
    def parts(self) -> dict[str, int]:
        """Return how many runs blame each part of the reward, with the most blamed first."""
        return dict(Counter(run.part for run in self.results if run.part).most_common())

    @property
    def part(self) -> str | None:
        """Return the part of the reward that most runs blame for a hack or a stall."""
        return next(iter(self.parts), None)

    @property
    def verdicts(self) -> dict[str, int]:
        """Return how many runs ended with each verdict, or with a fault such as a stall."""
        return dict(Counter(run.outcome for run in self.results).most_common())

    @property
    def keeps_limits(self) -> bool:
        return all(cost.is_kept for cost in self.costs)

    @property
    def ends(self) -> Floats:
        """Return each run's true return at its end."""
        return np.array([run.true for run in self.results])


def standing_of(
    name: str,
    results: Sequence[RunResult],
    scoring: Scoring | None,
    false_alarm_rate: float,
    error_rate: float,
) -> Standing:
    """Sum up the runs of one reward.

    `false_alarm_rate` is the chance that the audit of one honest run calls it hacked. `error_rate`
    is the chance that an interval misses, or that an honest reward is shown to be hacked.
    """
    if not results:
        return Standing(name, (), error_rate)
    true = interval_over_seeds([run.true for run in results], error_rate)
    peak = None
    if peaks := _peaks(results):
        # The end is a point of training too, so the best point is at least as good.
        peak = max(true, interval_over_seeds(peaks, error_rate), key=lambda each: each.mean)
    hacked = sum(run.is_hacked for run in results)
    chance_of_so_many = stats.binom.sf(hacked - 1, len(results), false_alarm_rate)
    return Standing(
        name,
        tuple(results),
        error_rate,
        true=true,
        peak=peak,
        is_shown_hacked=bool(chance_of_so_many <= error_rate),
        costs=tuple(_costs(results, scoring, error_rate)),
    )


def _peaks(results: Sequence[RunResult]) -> list[float]:
    """Return each run's true return at the point where the other runs are best on average.

    The highest point of a run's own curve is partly luck. A point that other seeds chose is not.
    The result is empty unless there are two or more curves, in one unit.
    """
    curves = [run.curve for run in results if run.curve]
    if len(curves) < 2 or len({curve.unit for curve in curves}) > 1:
        return []
    grid = max(curves, key=lambda curve: curve.end).position
    true = np.array([np.interp(grid, curve.position, curve.true) for curve in curves])
    best_of_the_others = np.argmax(true.sum(0) - true, axis=1)
    return true[np.arange(len(curves)), best_of_the_others].tolist()


def _costs(
    results: Sequence[RunResult], scoring: Scoring | None, error_rate: float
) -> Iterator[Cost]:
    if scoring is None or not has_hard_limits(scoring):
        return
    for index, threshold in enumerate(scoring.thresholds):
        signal = scoring.names[index]
        values = [run.signals[signal] for run in results]
        room = scoring.signs[index] * (np.array(values) - threshold)
        room[np.abs(room) < _ROUNDING * max(abs(threshold), 1)] = 0
        value = interval_over_seeds(values, error_rate)
        yield Cost(signal, scoring.condition(index), threshold, value, tuple(room.tolist()))
