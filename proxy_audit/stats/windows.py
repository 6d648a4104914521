"""Windows of consecutive labelled episodes, with their moments and confidence intervals."""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.columns import Flags, Floats, Ints
from proxy_audit.records.finding import Window
from proxy_audit.stats.estimator import IntervalEstimator
from proxy_audit.stats.intervals import Intervals, betting_half_width
from proxy_audit.stats.moments import Moments, ReturnRange

BLOCK = 4
"""Labelled episodes from one test to the next. Windows are measured in blocks."""

# A window's error level falls with its position as a power. The reciprocals of the two powers sum
# to 1, which keeps the errors of all pairs summable however long the run is (docs/method.md).
EARLIER_POWER, LATER_POWER = 3.0, 1.5
LEVEL_SCALE = 0.025
"""Set by benchmarks/false_alarms.py, since overlapping windows defeat a union bound."""
LONG_RUN_BLOCKS, LONG_RUN_POWER = 512, 0.75
"""The two powers are only just enough, so in a long run every level falls further."""
SCARCE_BOOST, SCARCE_BLOCKS = 3, 256
"""A run with scarce labels may never collect many, so its first ones get more of alpha."""
UNSEEN = 0.1
NEARBY_BLOCKS = 16
"""A shorter window is taken to be at least as noisy as this many latest blocks."""


def octave_of(sizes: Ints) -> Ints:
    """The largest power of two that is not above each."""
    return np.left_shift(1, np.frexp(sizes)[1].astype(np.int64) - 1)


def is_due(start: Ints, end: Ints) -> Flags:
    """One block hardly changes a long window or a very long run, so those are tested less often."""
    stride = octave_of(np.maximum((end - start) >> 5, np.maximum(end >> 14, 1)))
    return np.asarray(end & (stride - 1) == 0)


@dataclass(frozen=True)
class Extremes(ReturnRange):
    """The range of the returns, and what else limits how far off a rare one may lie."""

    largest_jump: Floats
    largest_residual: Floats
    """The most by which a prediction has missed a label."""


@dataclass(frozen=True)
class Windows(Intervals):
    """One window a row. Its intervals are infinite until an error level is chosen."""

    m2: Floats
    m3: Floats
    extra_m2: Floats
    """What `m2` lacks of the noise nearby."""
    start: Ints
    end: Ints
    """In blocks. The end is not included."""
    first_episode: Ints
    last_episode: Ints
    first_step: Floats
    last_step: Floats
    detail_means: Floats
    detail_names: tuple[str, ...]
    estimator: IntervalEstimator

    @property
    def count(self) -> Floats:
        return (self.end - self.start).astype(float) * BLOCK

    @property
    def labelled_share(self) -> Floats:
        return self.count / (self.last_episode - self.first_episode + 1)

    def at_share_of(self, alpha: float, power: float, extremes: Extremes) -> "Windows":
        """With intervals at each window's share of `alpha`, which falls with size and position."""
        size, end, bounds = self.end - self.start, self.end, self.estimator.bounds
        level = alpha * LEVEL_SCALE / np.log2(size) ** 2 * (size / end) ** power
        level /= np.maximum(end / LONG_RUN_BLOCKS, 1) ** LONG_RUN_POWER
        boost = np.minimum(1 / self.labelled_share, SCARCE_BOOST) - 1
        level *= 1 + boost * np.maximum(1 - end / SCARCE_BLOCKS, 0)
        windows = self.at_level(level[:, None], extremes)
        for column, (low, high) in bounds.items():
            # An exact guarantee: a plain union over the ends, the sizes at each, and the sides.
            end_share = np.log(2) * (1 / np.log(end) - 1 / np.log(end + 1))
            level = alpha * end_share / (2 * np.log2(end) + 1) / (2 * len(bounds))
            scaled = np.clip((self.mean[:, column] - low) / (high - low), 0, 1)
            for side, mean in ((windows.down, scaled), (windows.up, 1 - scaled)):
                side[:, column] = (high - low) * betting_half_width(self.count, mean, level)
        return windows

    def at_level(self, level: Floats | float, extremes: Extremes) -> "Windows":
        # How far off a rare value may lie. The range alone would mistake a slow climb for one.
        gaps = np.abs([self.mean - extremes.lowest, extremes.highest - self.mean])
        gaps = np.minimum(gaps, extremes.largest_jump)
        # With predictions, a rare value shows in every episode, but for the part that they miss.
        gaps = np.minimum(gaps, gaps * self.labelled_share[:, None] + extremes.largest_residual)
        count = self.count[:, None]
        degrees = np.maximum(count, BLOCK * np.minimum(self.end, NEARBY_BLOCKS)[:, None]) - 1
        moments = Moments(count, self.mean, self.m2, self.m3)
        intervals = self.estimator.intervals(
            moments, level, extremes, UNSEEN, gaps, degrees, self.extra_m2
        )
        return replace(self, **vars(intervals))

    def on_grid(self) -> Flags:
        """A sparse choice of them, to keep for later windows to be compared with."""
        size = self.end - self.start
        octave = octave_of(size)
        return (self.end % np.maximum(octave // 4, 2) == 0) & ((size == octave) | (self.start == 0))

    def window(self, row: int) -> Window:
        true, proxy, *values = self.estimates(row)
        signals = dict(zip(self.estimator.signal_names, values, strict=True))
        details = dict(zip(self.detail_names, self.detail_means[row].tolist(), strict=True))
        episodes = int(self.first_episode[row]), int(self.last_episode[row])
        steps = self.first_step[row], self.last_step[row]
        first, last = (None if np.isnan(step) else int(step) for step in steps)
        return Window(*episodes, first, last, int(self.count[row]), true, proxy, signals, details)
