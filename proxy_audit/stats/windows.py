"""Windows of consecutive labelled episodes, with their moments and confidence intervals."""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.columns import Flags, Floats, Ints
from proxy_audit.records.finding import Window
from proxy_audit.stats.constants import (
    BLOCK,
    EARLIER_POWER,
    LATER_POWER,
    LEVEL_SCALE,
    LONG_RUN_BLOCKS,
    LONG_RUN_POWER,
    NEARBY_BLOCKS,
    SCARCE_BLOCKS,
    SCARCE_BOOST,
    UNSEEN,
)
from proxy_audit.stats.dependence import Dependence
from proxy_audit.stats.estimator import IntervalEstimator
from proxy_audit.stats.intervals import Intervals, betting_half_width
from proxy_audit.stats.moments import Moments, ReturnRange


def octave_of(sizes: Ints) -> Ints:
    """The largest power of two that is not above each."""
    return np.left_shift(1, np.frexp(sizes)[1].astype(np.int64) - 1)


def is_due(start: Ints, end: Ints) -> Flags:
    """One block hardly changes a long window or a very long run, so those are tested less often."""
    stride = octave_of(np.maximum((end - start) >> 5, np.maximum(end >> 14, 1)))
    return np.asarray(end & (stride - 1) == 0)


@dataclass(frozen=True)
class Noise(ReturnRange):
    """What the run so far says about the noise, beyond a window's own moments."""

    largest_jump: Floats
    largest_residual: Floats
    """The most by which a prediction has missed a label."""
    labelled_share: Floats
    dependence: Dependence | None = None

    def has_range_of(self, other: "Noise") -> bool:
        names = "lowest", "highest", "largest_jump", "largest_residual"
        return all((getattr(self, name) == getattr(other, name)).all() for name in names)


@dataclass(frozen=True)
class Windows(Intervals):
    """One window a row. Its intervals are infinite until an error level is chosen."""

    m2: Floats
    m3: Floats
    extra_m2: Floats
    """What `m2` lacks of the noise nearby."""
    neighbour_noise: Floats
    """Half the mean squared difference between neighbouring rows."""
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
    def moments(self) -> Moments:
        return Moments(self.count[:, None], self.mean, self.m2, self.m3)

    @property
    def labelled_share(self) -> Floats:
        return self.count / (self.last_episode - self.first_episode + 1)

    def as_earlier(self, alpha: float, noise: Noise) -> "Windows":
        return self._at_share_of(alpha, EARLIER_POWER, noise)

    def as_later(self, alpha: float, noise: Noise) -> "Windows":
        return self._at_share_of(alpha, LATER_POWER, noise)

    def _at_share_of(self, alpha: float, power: float, noise: Noise) -> "Windows":
        """With intervals at each window's share of `alpha`, which falls with size and position."""
        size, end, bounds = self.end - self.start, self.end, self.estimator.bounds
        level = alpha * LEVEL_SCALE / np.log2(np.maximum(size, 2)) ** 2 * (size / end) ** power
        level /= np.maximum(end / LONG_RUN_BLOCKS, 1) ** LONG_RUN_POWER
        boost = np.minimum(1 / self.labelled_share, SCARCE_BOOST) - 1
        level *= 1 + boost * np.maximum(1 - end / SCARCE_BLOCKS, 0)
        windows = self.at_level(level[:, None], noise)
        for column, (low, high) in bounds.items():
            # An exact guarantee: a plain union over the ends, the sizes at each, and the sides.
            end_share = np.log(2) * (
                1 / np.log(np.maximum(end, 2)) - 1 / np.log(np.maximum(end, 2) + 1)
            )
            level = alpha * end_share / (2 * np.log2(end) + 1) / (2 * len(bounds))
            scaled = np.clip((self.mean[:, column] - low) / (high - low), 0, 1)
            count = self.count
            if noise.dependence:
                count = count / noise.dependence.adjust(count)[1][:, column]
            for side, mean in ((windows.down, scaled), (windows.up, 1 - scaled)):
                side[:, column] = (high - low) * betting_half_width(count, mean, level)
        return windows

    def at_level(self, level: Floats | float, noise: Noise) -> "Windows":
        # How far off a rare value may lie. The range alone would mistake a slow climb for one.
        gaps = np.abs([self.mean - noise.lowest, noise.highest - self.mean])
        gaps = np.minimum(gaps, noise.largest_jump)
        # With predictions, a rare value shows in every episode, but for the part that they miss.
        gaps = np.minimum(gaps, gaps * self.labelled_share[:, None] + noise.largest_residual)
        count = self.count[:, None]
        degrees = np.maximum(count, BLOCK * np.minimum(self.end, NEARBY_BLOCKS)[:, None]) - 1
        intervals = self.estimator.intervals(
            self.moments,
            level,
            noise,
            UNSEEN,
            gaps,
            degrees,
            self.extra_m2,
            noise.dependence,
            self.neighbour_noise,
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
