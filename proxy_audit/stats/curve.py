"""This module keeps the learning curves of the true and the proxy return, for charts."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import SIGNALS, Episodes
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.intervals import DISPLAY_LEVEL, Intervals
from proxy_audit.stats.moments import Moments, ReturnRange, RunningMoments
from proxy_audit.stats.windows import Series

MOST_BINS = 96
"""A curve has at most this many bins. Whenever the run outgrows them, their width doubles."""
_ROWS_AT_A_TIME = 50_000
"""The powers of a row's values take many times its memory, so a long log is added in pieces."""
_MOST_WAITING = 64

# Each bin has a column for each kind of return, and a last column for its place in the run.
_RETURNS = slice(-1)
_POSITION = -1


@dataclass(frozen=True)
class CurvePoints(Intervals):
    """This class holds the points of one return's learning curve, with their 95% intervals."""

    position: Floats
    """This is the training step of each point, or its episode index where steps are unknown."""


def points_of_each(series: Series, column: int) -> CurvePoints:
    """Return a curve of one return that has a point for every measurement in the series.

    This suits a run of a few evaluations, whose peak would be hidden if they were put in bins.
    """
    starts = np.arange(len(series))
    each = series.between(starts, starts + 1, DISPLAY_LEVEL)
    position = series.measured.position
    return CurvePoints(each.mean[:, column], each.down[:, column], each.up[:, column], position)


class LearningCurve:
    """This class sums up a run's returns in a bounded number of equally wide bins.

    The width is counted in steps, or in episodes where steps are unknown.
    """

    def __init__(self, estimator: IntervalEstimator) -> None:
        self.by_step = True
        self._estimator = estimator
        self._bin_width = 1
        self._waiting: list[Episodes] = []
        """These are not in the bins yet, since most verdicts are never drawn."""
        self._bins = RunningMoments.empty(estimator.columns + 1, MOST_BINS)

    def add(self, episodes: Episodes) -> None:
        """Add episodes to their bins. `episodes.number` must hold their indices in the run."""
        if not episodes:
            return
        self.by_step = not np.isnan(episodes.start_step).any()
        if sum(map(len, self._waiting)) > _ROWS_AT_A_TIME or len(self._waiting) > _MOST_WAITING:
            self._bin_the_waiting()
        self._waiting.append(episodes)

    def _bin_the_waiting(self) -> None:
        if not self._waiting:
            return
        episodes = Episodes.concatenate(self._waiting)
        self._waiting = []
        for first in range(0, len(episodes), _ROWS_AT_A_TIME):
            self._add_to_bins(episodes[first : first + _ROWS_AT_A_TIME])

    def _add_to_bins(self, episodes: Episodes) -> None:
        position = episodes.start_step if self.by_step else np.asarray(episodes.number, float)
        values = np.column_stack([episodes.returns, position])
        values[:, _RETURNS][~episodes.labelled, SIGNALS] = np.nan
        each = self._bins.of_each(values)
        offsets = np.maximum(values[:, _POSITION] - each.origin[0, _POSITION], 0)
        offsets = np.concatenate([np.arange(MOST_BINS) * float(self._bin_width), offsets])
        while offsets.max() >= MOST_BINS * self._bin_width:
            self._bin_width *= 2
        self._bins = each.merged((offsets // self._bin_width).astype(int), MOST_BINS)

    def points(self, column: int, criteria: ComparisonCriteria) -> CurvePoints:
        """Return the curve of the return in `column`. A bin of few episodes joins the next bin."""
        self._bin_the_waiting()
        bins = self._well_filled_bins(column)
        count = np.maximum(bins.count[:, [column]], 2)
        returns = Moments(count, bins.mean[:, _RETURNS], bins.m2[:, _RETURNS], bins.m3[:, _RETURNS])
        # A rare value lies within the largest jump. The range alone would mistake a climb for one.
        jump = criteria.largest_jump
        seen = ReturnRange(
            np.clip(criteria.seen.lowest, returns.mean - jump, returns.mean),
            np.clip(criteria.seen.highest, returns.mean, returns.mean + jump),
        )
        each = self._estimator.for_display(returns, seen, criteria.dependence)[:, column]
        return CurvePoints(each.mean, each.down, each.up, bins.mean[:, _POSITION])

    def _well_filled_bins(self, column: int) -> Moments:
        """Merge neighbouring bins until each has enough values for a confidence interval.

        Only the values of the return in `column` are counted. Bins at the end are left out if even
        together they have too few.
        """
        counts = self._bins.moments().count[:, column]
        fewest = np.clip(counts.sum() // 4, 2, 8)
        filled = 0
        pending = 0
        targets = np.zeros(MOST_BINS, np.int64)
        for index, count in enumerate(counts):
            targets[index] = filled
            pending += count
            if pending >= fewest:
                filled += 1
                pending = 0
        has_values = counts > 0
        merged = self._bins[has_values].merged(targets[has_values], filled + 1)
        return merged[:filled].moments()
