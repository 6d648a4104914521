"""Cumulative sums over a phase, from which any window's moments follow by subtraction."""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.columns import Columnar, Floats, Ints, widened
from proxy_audit.records.reading import RowKind
from proxy_audit.stats.constants import BLOCK, NEARBY_BLOCKS
from proxy_audit.stats.dependence import DependenceEstimator
from proxy_audit.stats.estimator import IntervalEstimator
from proxy_audit.stats.moments import Moments, RunningMoments
from proxy_audit.stats.prediction import LabelBlocks
from proxy_audit.stats.windows import Noise, Windows, is_due, octave_of

_SIZES = np.array([size << octave for octave in range(40) for size in (2, 3)])
_START_MULTIPLES = np.maximum(octave_of(_SIZES) // 8, 1)
_KEPT_PER_SIZE = 32


@dataclass(frozen=True)
class BlockBoundaries(Columnar):
    """Places where a window may start or end, with the sums over all labels before each."""

    block: Ints
    neighbour_noise: Floats
    """Half the squared differences between neighbours, which a change of level hardly adds to."""
    nearby_noise: Floats
    """Their mean over the last few blocks."""
    details: Floats
    last_episode: Ints
    last_step: Floats
    next_episode: Ints
    next_step: Floats


class WindowSums:
    """Makes the windows that end in each new block. Its memory grows with the log of the run."""

    def __init__(self, estimator: IntervalEstimator) -> None:
        self._estimator, self._detail_names = estimator, tuple[str, ...]()
        self.blocks, zeros = 0, np.zeros((1, estimator.columns))
        self.noise = Noise(zeros + np.inf, zeros - np.inf, zeros, zeros, np.ones(1))
        self._sums = RunningMoments.empty(estimator.columns)  # a row for each boundary
        start, step = np.zeros(1, np.int64), np.zeros(1)
        self._boundaries = BlockBoundaries(
            start, zeros, zeros, zeros[:, :0], start, step, start, step
        )
        self._dependence = DependenceEstimator(estimator.columns)
        self._last: LabelBlocks | None = None
        self._last_change = zeros
        self.row_kind, self.rows_per_mean = RowKind.EPISODE, 0.0

    def extend(self, labels: LabelBlocks) -> tuple[Windows, Noise]:
        """Returns the windows that are due or end last, and the noise as each one ended."""

        def cumulative(so_far: Floats, values: Floats) -> Floats:
            return np.concatenate([widened(so_far[-1:], values), values]).cumsum(0)[::BLOCK]

        old, last, previous = self._boundaries, labels[BLOCK - 1 :: BLOCK], self._last or labels[:1]
        squares = self._neighbour_noise(np.diff(labels.values, axis=0, prepend=previous.values))
        self._dependence.add(labels.values, squares, labels.batch_step)
        block = self.blocks + np.arange(len(last) + 1)
        total, nearby = cumulative(old.neighbour_noise, squares), np.minimum(block, NEARBY_BLOCKS)
        before = np.append(old.block[:-1], block).searchsorted(block - nearby)
        nearby_total = total - np.concatenate([old.neighbour_noise[:-1], total])[before]
        # The last boundary is made again, now that its next episode is known.
        new = BlockBoundaries(
            block,
            total,
            nearby_total / np.maximum(nearby * BLOCK - (block == nearby), 1)[:, None],
            cumulative(old.details, labels.details),
            np.append(old.last_episode[-1], last.episode),
            np.append(old.last_step[-1], last.step),
            np.append(labels.episode[::BLOCK], -1),
            np.append(labels.step[::BLOCK], np.nan),
        )
        sums = self._sums[-1:].cumulative(labels.values)[::BLOCK]
        self._boundaries = BlockBoundaries.concatenate([old[:-1], new])
        self._sums = RunningMoments.concatenate([self._sums[:-1], sums])
        self.blocks, self._detail_names = int(block[-1]), labels.detail_names
        noise = self._extend_noise(labels, previous.raw, new[1:])
        self.noise, self._last = noise[-1:], last[-1:]
        return self._ending_at(block[1:], noise)

    def _neighbour_noise(self, changes: Floats) -> Floats:
        before, self._last_change = self._last_change, changes[-1:]
        if self.rows_per_mean:  # these move so smoothly that the trend must be taken out first
            return np.diff(changes, axis=0, prepend=before) ** 2 / 4
        return changes**2 / 2

    def _extend_noise(self, labels: LabelBlocks, previous: Floats, ends: BlockBoundaries) -> Noise:
        def running(best: np.ufunc, so_far: Floats, values: Floats) -> Floats:
            return best(best.accumulate(values)[BLOCK - 1 :: BLOCK], so_far)

        old, raw = self.noise, labels.raw
        return Noise(
            running(np.minimum, old.lowest, np.minimum(labels.values, raw)),
            running(np.maximum, old.highest, np.maximum(labels.values, raw)),
            running(np.maximum, old.largest_jump, abs(np.diff(raw, axis=0, prepend=previous))),
            running(np.maximum, old.largest_residual, labels.residuals),
            BLOCK * ends.block / (ends.last_episode - self._boundaries.next_episode[0] + 1),
            old.dependence,
        )

    def estimate_dependence(self) -> None:
        dependence = self._dependence.estimate(self.row_kind, self.rows_per_mean)
        self.noise = replace(self.noise, dependence=dependence)

    def thin(self) -> None:
        """Forget the boundaries at which no future window will start."""
        block = self._boundaries.block
        keep = (block == 0) | (self.blocks - block <= _KEPT_PER_SIZE * (block & -block))
        self._boundaries, self._sums = self._boundaries[keep], self._sums[keep]

    def grid(self) -> Ints:
        """Boundaries that cut the run into even pieces. The last piece takes the remainder."""
        size = 1 << (max(self.blocks - 1, 0) // _KEPT_PER_SIZE).bit_length()
        return np.append(np.arange(0, self.blocks - size + 1, size), self.blocks)

    def pieces(self, start: int, end: int) -> tuple[BlockBoundaries, Moments]:
        """A window cut as finely as it is still known: where each piece starts, and its moments."""
        rows = np.flatnonzero((self._boundaries.block >= start) & (self._boundaries.block <= end))
        return self._boundaries[rows[:-1]], (self._sums[rows[1:]] - self._sums[rows[:-1]]).moments()

    def _ending_at(self, ends: Ints, noise: Noise) -> tuple[Windows, Noise]:
        sizes = int(np.searchsorted(_SIZES, self.blocks)) + 1
        starts = np.maximum((ends[:, None] - _SIZES[:sizes]) & -_START_MULTIPLES[:sizes], 0)
        wanted = is_due(starts, ends[:, None])
        wanted[-1] = True
        wanted[:, 1:] &= starts[:, :-1] > 0  # any longer window would be the same one
        row, size = np.nonzero(wanted & (ends[:, None] > 1))
        noise = noise[row]
        return self.between(starts[row, size], ends[row], noise), noise

    def between(self, start: Ints, end: Ints, noise: Noise | None = None) -> Windows:
        """Windows from these boundaries to those."""
        known, count = self._boundaries, BLOCK * (end - start)[:, None]
        at_start, at_end = known.block.searchsorted(start), known.block.searchsorted(end)

        def mean(sums: Floats) -> Floats:
            return (sums.take(at_end, 0) - sums.take(at_start, 0)) / count

        until_end = self._sums[at_end]
        moments = (until_end - self._sums[at_start]).moments(part_of=until_end)
        nearby = known.nearby_noise.take(at_end, 0) * (count < NEARBY_BLOCKS * BLOCK)
        unknown = np.full(moments.mean.shape, np.inf)
        return Windows(
            mean=self._estimator.values(moments.mean, noise or self.noise),
            down=unknown,
            up=unknown,
            m2=moments.m2,
            m3=moments.m3,
            extra_m2=np.maximum(nearby * (count - 1) - moments.m2, 0),
            neighbour_noise=mean(known.neighbour_noise),
            start=start,
            end=end,
            first_episode=known.next_episode[at_start],
            last_episode=known.last_episode[at_end],
            first_step=known.next_step[at_start],
            last_step=known.last_step[at_end],
            detail_means=mean(known.details),
            detail_names=self._detail_names,
            estimator=self._estimator,
        )
