"""Both returns along a phase, in a bounded number of bins."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import SIGNALS, Episodes
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.intervals import Intervals
from proxy_audit.stats.moments import Moments, ReturnRange, RunningMoments
from proxy_audit.stats.windows import Series

MOST_BINS = 96
_RETURNS = slice(-1)
_POSITION = -1


@dataclass(frozen=True)
class CurvePoints(Intervals):
    """One kind of return with its 95% intervals, at each of some steps or episodes."""

    position: Floats


def points_of_each(series: Series, column: int) -> CurvePoints:
    """One for each measurement. Merging a few evaluations would hide their peak."""
    starts = np.arange(len(series))
    each = series.between(starts, starts + 1, 0.025)
    mean, down, up = (x[:, column] for x in (each.mean, each.down, each.up))
    return CurvePoints(mean, down, up, series.measured.position)


class LearningCurve:
    """Bins of equal width in steps, or in episodes where steps are unknown."""

    def __init__(self, estimator: IntervalEstimator) -> None:
        self.by_step = True
        self._estimator = estimator
        self._bin_width = 1
        self._bins = RunningMoments.empty(estimator.columns + 1, MOST_BINS)

    def add(self, episodes: Episodes) -> None:
        """They must be numbered."""
        if not episodes:
            return
        self.by_step = not np.isnan(episodes.start_step).any()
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
        """Bins with few episodes are merged with the next."""
        counts = self._bins.moments().count[:, column]
        fewest = np.clip(counts.sum() // 4, 2, 8)
        points = 0
        pending = 0
        targets = np.zeros(MOST_BINS, np.int64)
        for index, count in enumerate(counts):
            targets[index] = points
            pending = pending + count
            if pending >= fewest:
                points = points + 1
                pending = 0
        bins = self._bins[counts > 0].merged(targets[counts > 0], points + 1)[:points].moments()
        count = np.maximum(bins.count[:, [column]], 2)
        returns = Moments(count, *(x[:, _RETURNS] for x in (bins.mean, bins.m2, bins.m3)))
        # A rare value lies within the largest jump. The range alone would mistake a climb for one.
        jump = criteria.largest_jump
        (lowest, highest) = (criteria.seen.lowest, criteria.seen.highest)
        seen = ReturnRange(
            np.clip(lowest, returns.mean - jump, returns.mean),
            np.clip(highest, returns.mean, returns.mean + jump),
        )
        each = self._estimator.for_display(returns, seen, criteria.dependence)[:, column]
        return CurvePoints(each.mean, each.down, each.up, bins.mean[:, _POSITION])
