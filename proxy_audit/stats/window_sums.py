"""Running power sums, from which any window's moments follow by subtraction."""

import numpy as np

from proxy_audit.stats.estimator import TRUE
from proxy_audit.stats.intervals import Floats, Ints
from proxy_audit.stats.prediction import Labels
from proxy_audit.stats.windows import (
    BLOCK,
    FIELDS,
    NEARBY,
    PLACE,
    Layout,
    Windows,
    is_due,
    power_of_two_below,
)

_SIZES = np.array([size << octave for octave in range(40) for size in (2, 3)])
_GRAINS = np.maximum(power_of_two_below(_SIZES) // 8, 1)


class Ledger:
    """Thinned with age, so that its memory grows with the log of the run."""

    def __init__(self, layout: Layout) -> None:
        self.blocks = 0
        self._layout, self._width = layout, layout.gauge.width
        self.extremes = np.repeat([[np.inf], [-np.inf], [0.0], [0.0]], self._width, 1)
        self._origin = self._last = np.zeros(self._width)
        # Sums of x, x², x³ and squared deviations within blocks, for each return; then of details.
        self._sums = np.zeros((1, 4 * self._width + len(layout.details)))
        self._marks = np.empty(0, np.int64)
        self._before = np.empty((0, self._sums.shape[1] + 2))

    def extend(self, labels: Labels) -> tuple[Windows, Floats]:
        """Returns the windows that are due or end last, and the extremes seen by each block."""
        if not self.blocks:
            self._origin = self._last = labels.raw[0].copy()
        x = labels.values - self._origin
        blocks = x.reshape(-1, BLOCK, self._width)
        jitter = (blocks - blocks.mean(1, keepdims=True)).reshape(x.shape) ** 2
        powers = np.concatenate([x, x * x, x * x * x, jitter, labels.details], 1)
        sums = np.cumsum(np.concatenate([self._sums, powers]), 0)[::BLOCK]
        signs = np.array([[-1.0], [1.0], [1.0], [1.0]])
        jumps = np.abs(labels.raw - np.concatenate([self._last[None], labels.raw[:-1]]))
        pair, self._last = (labels.values, labels.raw), labels.raw[-1]
        each = np.stack([np.minimum(*pair), np.maximum(*pair), labels.missed, jumps], 1)
        seen = np.maximum.accumulate(each * signs)[BLOCK - 1 :: BLOCK]
        extremes = np.maximum(seen, self.extremes * signs) * signs
        marks = self.blocks + np.arange(len(extremes))
        self._marks = np.concatenate([self._marks, marks])
        opening = np.concatenate([sums[:-1], labels.place[::BLOCK]], 1)
        self._before = np.concatenate([self._before, opening])
        self._sums, self.extremes, self.blocks = sums[-1:], extremes[-1], int(marks[-1]) + 1
        return self._windows(marks + 1, sums[1:], labels.place[BLOCK - 1 :: BLOCK]), extremes

    def thin(self) -> None:
        """Forget the starts that no future window will use."""
        keep = (self._marks == 0) | (self.blocks - self._marks <= 32 * (self._marks & -self._marks))
        self._marks, self._before = self._marks[keep], self._before[keep]

    def profile(self, start: float, end: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The true return between two blocks, as finely as it is still known.

        Returns each piece's first (episode, step), its count, its sum and its sum of squares.
        """
        inside = (self._marks >= start) & (self._marks <= end)
        marks, before = self._marks[inside], self._before[inside]
        sums = before[:, :-2]
        if end == self.blocks:
            marks, sums = np.append(marks, self.blocks), np.concatenate([sums, self._sums])
        pieces = np.diff(sums[:, [TRUE, self._width + TRUE]], axis=0)
        return before[: len(pieces), -2:], np.diff(marks) * float(BLOCK), pieces[:, 0], pieces[:, 1]

    def _windows(self, ends: Ints, sums: Floats, last: Floats) -> Windows:
        sizes = int(np.searchsorted(_SIZES, self.blocks)) + 1
        grains, w = _GRAINS[:sizes], self._width
        starts = np.maximum((ends[:, None] - _SIZES[:sizes]) & -grains, 0)
        distinct = np.ones(starts.shape, bool)
        distinct[:, 1:] = starts[:, :-1] > 0
        wanted = is_due(starts, ends[:, None])
        wanted[-1] = True
        look, size = np.nonzero(distinct & wanted & (ends[:, None] > 1))
        start, end = starts[look, size], ends[look]
        before, after = self._before[np.searchsorted(self._marks, start)], sums[look]
        inside, count = after - before[:, :-2], ((end - start) * BLOCK)[:, None]
        s1, s2, s3 = inside[:, :w], inside[:, w : 2 * w], inside[:, 2 * w : 3 * w]
        mean = s1 / count
        # The second term is what rounding may have cancelled from the running sum.
        m2 = np.maximum(s2 - mean * s1, 0) + 1e-15 * after[:, w : 2 * w]
        limit = m2 * np.sqrt(m2)
        m3 = np.minimum(np.maximum(s3 - mean * (3 * s2 - 2 * mean * s1), -limit), limit)
        least = self._nearby_variance(ends, sums)[look] * (count - 1) * (count < NEARBY * BLOCK)
        windows = Windows(np.zeros((len(look), self._layout.columns)), self._layout)
        table = windows.table
        table[:, :PLACE] = np.column_stack([start, end, before[:, -2:], last[look]])
        windows.mean[:], windows.m2[:], windows.m3[:] = mean + self._origin, m2, m3
        windows.borrowed[:] = np.maximum(least - m2, 0)
        table[:, PLACE + FIELDS * w :] = inside[:, 4 * w :] / count
        return windows

    def _nearby_variance(self, ends: Ints, sums: Floats) -> Floats:
        """Within each of the last few blocks, so that a change of level does not add to it."""
        blocks, w = np.minimum(ends, NEARBY), self._width
        inside = sums - self._before[np.searchsorted(self._marks, ends - blocks), :-2]
        return inside[:, 3 * w : 4 * w] / (blocks * (BLOCK - 1))[:, None]
