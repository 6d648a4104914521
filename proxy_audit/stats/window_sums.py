"""Cumulative sums over a phase, from which any window's moments follow by subtraction."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.columns import Columnar, Floats, Ints
from proxy_audit.stats.estimator import IntervalEstimator
from proxy_audit.stats.moments import Moments, RunningMoments
from proxy_audit.stats.prediction import LabelBlocks
from proxy_audit.stats.windows import BLOCK, NEARBY_BLOCKS, Extremes, Windows, is_due, octave_of

_SIZES = np.array([size << octave for octave in range(40) for size in (2, 3)])
_START_MULTIPLES = np.maximum(octave_of(_SIZES) // 8, 1)


@dataclass(frozen=True)
class BlockBoundaries(Columnar):
    """Places where a window may start or end, with the sums over all labels before each."""

    block: Ints
    within_block_m2: Floats
    """Squared deviations from each block's own mean, which a change of level does not add to."""
    details: Floats
    next_episode: Ints
    next_step: Floats


class WindowSums:
    """Makes the windows that end in each new block. Its memory grows with the log of the run."""

    def __init__(self, estimator: IntervalEstimator, detail_names: tuple[str, ...]) -> None:
        self._estimator, self._detail_names = estimator, detail_names
        self.blocks, zeros = 0, np.zeros((1, estimator.columns))
        self.extremes = Extremes(zeros + np.inf, zeros - np.inf, zeros, zeros)
        self._sums = RunningMoments.empty(estimator.columns)  # a row for each boundary
        start, details = np.zeros(1, np.int64), np.zeros((1, len(detail_names)))
        self._boundaries = BlockBoundaries(start, zeros, details, start, np.zeros(1))
        self._last_label: Floats | None = None

    def extend(self, labels: LabelBlocks) -> tuple[Windows, Extremes]:
        """Returns the windows that are due or end last, and the extremes as each one ended."""

        def cumulative(so_far: Floats, values: Floats) -> Floats:
            return np.concatenate([so_far[-1:], values]).cumsum(0)[::BLOCK]

        blocks, old = labels.values.reshape(len(labels) // BLOCK, BLOCK, -1), self._boundaries
        squares = (blocks - blocks.mean(1, keepdims=True)).reshape(labels.values.shape) ** 2
        # The last boundary is made again, now that its next episode is known.
        new = BlockBoundaries(
            self.blocks + np.arange(len(blocks) + 1),
            cumulative(old.within_block_m2, squares),
            cumulative(old.details, labels.details),
            np.append(labels.episode[::BLOCK], -1),
            np.append(labels.step[::BLOCK], np.nan),
        )
        sums = self._sums[-1:].cumulative(labels.values)[::BLOCK]
        self._boundaries = BlockBoundaries.concatenate([old[:-1], new])
        self._sums = RunningMoments.concatenate([self._sums[:-1], sums])
        self.blocks, extremes = int(new.block[-1]), self._extend_extremes(labels)
        return self._windows(new.block[1:], labels[BLOCK - 1 :: BLOCK], extremes)

    def _extend_extremes(self, labels: LabelBlocks) -> Extremes:
        def running(best: np.ufunc, so_far: Floats, values: Floats) -> Floats:
            return best(best.accumulate(values)[BLOCK - 1 :: BLOCK], so_far)

        old, raw = self.extremes, labels.raw
        previous = raw[:1] if self._last_label is None else self._last_label
        extremes = Extremes(
            running(np.minimum, old.lowest, np.minimum(labels.values, raw)),
            running(np.maximum, old.highest, np.maximum(labels.values, raw)),
            running(np.maximum, old.largest_jump, abs(raw - np.concatenate([previous, raw[:-1]]))),
            running(np.maximum, old.largest_residual, labels.residuals),
        )
        self.extremes, self._last_label = extremes[-1:], raw[-1:]
        return extremes

    def thin(self) -> None:
        """Forget the boundaries at which no future window will start."""
        block = self._boundaries.block
        keep = (block == 0) | (self.blocks - block <= 32 * (block & -block))
        self._boundaries, self._sums = self._boundaries[keep], self._sums[keep]

    def pieces(self, start: int, end: int) -> tuple[BlockBoundaries, Moments]:
        """A window cut as finely as it is still known: where each piece starts, and its moments."""
        rows = np.flatnonzero((self._boundaries.block >= start) & (self._boundaries.block <= end))
        return self._boundaries[rows[:-1]], (self._sums[rows[1:]] - self._sums[rows[:-1]]).moments()

    def _windows(
        self, ends: Ints, last: LabelBlocks, extremes: Extremes
    ) -> tuple[Windows, Extremes]:
        sizes = int(np.searchsorted(_SIZES, self.blocks)) + 1
        starts = np.maximum((ends[:, None] - _SIZES[:sizes]) & -_START_MULTIPLES[:sizes], 0)
        wanted = is_due(starts, ends[:, None])
        wanted[-1] = True
        wanted[:, 1:] &= starts[:, :-1] > 0  # any longer window would be the same one
        row, size = np.nonzero(wanted & (ends[:, None] > 1))
        known, start, end = self._boundaries, starts[row, size], ends[row]
        at_start, at_ends = known.block.searchsorted(start), known.block.searchsorted(ends)
        at_end, count = at_ends[row], BLOCK * (end - start)[:, None]
        until_end = self._sums[at_end]
        moments = (until_end - self._sums[at_start]).moments(part_of=until_end)
        nearby = np.minimum(ends, NEARBY_BLOCKS)
        before_nearby = known.within_block_m2[known.block.searchsorted(ends - nearby)]
        noise = (known.within_block_m2[at_ends] - before_nearby) / (nearby * (BLOCK - 1))[:, None]
        least_m2 = noise.take(row, 0) * ((count - 1) * (count < NEARBY_BLOCKS * BLOCK))
        unknown, extremes = np.full(moments.mean.shape, np.inf), extremes[row]
        windows = Windows(
            mean=self._estimator.values(moments.mean, extremes),
            down=unknown,
            up=unknown,
            m2=moments.m2,
            m3=moments.m3,
            extra_m2=np.maximum(least_m2 - moments.m2, 0),
            start=start,
            end=end,
            first_episode=known.next_episode[at_start],
            last_episode=last.episode[row],
            first_step=known.next_step[at_start],
            last_step=last.step[row],
            detail_means=(known.details.take(at_end, 0) - known.details.take(at_start, 0)) / count,
            detail_names=self._detail_names,
            estimator=self._estimator,
        )
        return windows, extremes
