"""Windows of labelled episodes at every scale, with their moments and intervals."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.finding import Estimate, Stretch
from proxy_audit.stats.intervals import Flags, Floats, Ints, quantile, reach

BLOCK = 4
"""Labelled episodes from one look to the next. Windows are measured in blocks."""
TRUE, PROXY = 0, 1

# A window's level falls with its position as a power. The reciprocals of the two powers sum to 1,
# which keeps the errors of all pairs summable however long the run is (docs/method.md).
EARLIER, LATER = 3.0, 1.5
SPEND = 0.025
"""Scales every level. Set by benchmarks/false_alarms.py, since overlap defeats a union bound."""
UNSEEN = 0.1
NEARBY = 16
"""A window shorter than this many blocks is taken to be at least as noisy as they are."""

_SIZES = np.array([size << octave for octave in range(40) for size in (2, 3)])


def _power_of_two_below(sizes: Ints) -> Ints:
    return np.left_shift(1, np.frexp(sizes)[1].astype(np.int64) - 1)


@dataclass(frozen=True)
class Windows:
    """One window a row. Per-return fields have a column for the true return and the proxy."""

    table: Floats

    @classmethod
    def none(cls) -> "Windows":
        return cls(np.empty((0, 16)))

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Ints | Flags | slice | list[int]) -> "Windows":
        return Windows(self.table[rows])

    def __add__(self, more: "Windows") -> "Windows":
        return Windows(np.concatenate([self.table, more.table]))

    @property
    def start(self) -> Floats:
        return self.table[:, 0]

    @property
    def end(self) -> Floats:
        return self.table[:, 1]

    @property
    def count(self) -> Floats:
        return (self.end - self.start) * BLOCK

    @property
    def mean(self) -> Floats:
        return self.table[:, 6:8]

    @property
    def m2(self) -> Floats:
        return self.table[:, 8:10]

    @property
    def down(self) -> Floats:
        return self.table[:, 12:14]

    @property
    def up(self) -> Floats:
        return self.table[:, 14:16]

    @property
    def low(self) -> Floats:
        return self.mean - self.down

    @property
    def high(self) -> Floats:
        return self.mean + self.up

    def z(self, alpha: float, power: float | Floats) -> Floats:
        """Each window's quantile: its share of `alpha` falls with its size and its position."""
        size = self.end - self.start
        return quantile(alpha * SPEND / np.log2(size) ** 2 * (size / self.end) ** power)

    def bounded(self, z: Floats | float, extremes: Floats) -> "Windows":
        """These windows with intervals at `z`, given the lowest and highest returns seen."""
        table = self.table.copy()
        m2, m3 = table[:, 8:10], table[:, 10:12]
        gaps = np.abs(extremes.reshape(-1, 4) - np.concatenate([self.mean, self.mean], 1))
        table[:, 12:] = reach(
            self.count[:, None],
            np.concatenate([m2, m2], 1),
            np.concatenate([-m3, m3], 1),
            gaps,
            np.reshape(z, (-1, 1)),
            np.maximum(self.count, BLOCK * np.minimum(self.end, NEARBY))[:, None] - 1,
            UNSEEN,
        )
        return Windows(table)

    def worth_keeping(self) -> Flags:
        """A sparse grid of them, for later windows to be compared with."""
        size = (self.end - self.start).astype(np.int64)
        octave = _power_of_two_below(size)
        on_grid = self.end % np.maximum(octave // 4, 2) == 0
        return np.asarray(on_grid & ((size == octave) | (self.start == 0)))

    def stretch(self, row: int) -> Stretch:
        cells = self.table[row].tolist()
        first, first_step, last, last_step = cells[2:6]
        true, proxy = (
            Estimate(cells[6 + i], cells[6 + i] - cells[12 + i], cells[6 + i] + cells[14 + i])
            for i in (TRUE, PROXY)
        )
        steps = (None, None) if np.isnan(first_step) else (int(first_step), int(last_step))
        return Stretch(int(first), int(last), *steps, int(cells[1] - cells[0]) * BLOCK, true, proxy)


class Ledger:
    """Running power sums, thinned with age so that memory grows with the log of the run."""

    def __init__(self) -> None:
        self.blocks = 0
        self.extremes = np.array([[np.inf, np.inf], [-np.inf, -np.inf]])
        self._origin = np.zeros(2)
        self._sums = np.zeros((1, 8))
        self._marks = np.empty(0, np.int64)
        self._before = np.empty((0, 10))

    def extend(self, rows: Floats) -> tuple[Windows, Floats]:
        """Take whole blocks of (episode, step, true, proxy).

        Returns the windows that end at each new block, and the extremes seen by each block.
        """
        returns = rows[:, 2:]
        if not self.blocks:
            self._origin = returns[0].copy()
        x = returns - self._origin
        blocks = x.reshape(-1, BLOCK, 2)
        jitter = (blocks - blocks.mean(1, keepdims=True)).reshape(-1, 2) ** 2
        powers = np.hstack([x, x * x, x * x * x, jitter])
        sums = np.cumsum(np.concatenate([self._sums, powers]), 0)[::BLOCK]
        lowest = np.minimum(np.minimum.accumulate(returns), self.extremes[0])
        highest = np.maximum(np.maximum.accumulate(returns), self.extremes[1])
        extremes = np.stack([lowest, highest], 1)[BLOCK - 1 :: BLOCK]
        marks = self.blocks + np.arange(len(extremes))
        self._marks = np.concatenate([self._marks, marks])
        self._before = np.concatenate([self._before, np.hstack([sums[:-1], rows[::BLOCK, :2]])])
        self._sums, self.extremes, self.blocks = sums[-1:], extremes[-1], int(marks[-1]) + 1
        return self._windows(marks + 1, sums[1:], rows[BLOCK - 1 :: BLOCK, :2]), extremes

    def thin(self) -> None:
        """Forget the starts that no future window will use."""
        keep = (self._marks == 0) | (self.blocks - self._marks <= 32 * (self._marks & -self._marks))
        self._marks, self._before = self._marks[keep], self._before[keep]

    def _windows(self, ends: Ints, sums: Floats, last: Floats) -> Windows:
        sizes = _SIZES[: np.searchsorted(_SIZES, self.blocks) + 1]
        grain = np.maximum(_power_of_two_below(sizes) // 8, 1)
        starts = np.maximum((ends[:, None] - sizes) // grain * grain, 0)
        distinct = np.diff(starts, axis=1, prepend=-1) != 0
        look, size = np.nonzero(distinct & (ends[:, None] > 1))
        start, end = starts[look, size], ends[look]
        before, after = self._before[np.searchsorted(self._marks, start)], sums[look]
        inside = after - before[:, :8]
        s1, s2, s3 = inside[:, :2], inside[:, 2:4], inside[:, 4:6]
        mean = s1 / ((end - start) * BLOCK)[:, None]
        table = np.zeros((len(look), 16))
        table[:, 0], table[:, 1] = start, end
        table[:, 2:4], table[:, 4:6] = before[:, 8:], last[look]
        table[:, 6:8] = mean + self._origin
        # The second term is what rounding may have cancelled from the running sum.
        table[:, 8:10] = np.maximum(s2 - mean * s1, 0) + 1e-15 * after[:, 2:4]
        third = s3 - mean * (3 * s2 - 2 * mean * s1)
        table[:, 10:12] = np.clip(third, -(limit := table[:, 8:10] ** 1.5), limit)
        nearby = np.minimum(end, NEARBY)
        jitter = after[:, 6:] - self._before[np.searchsorted(self._marks, end - nearby), 6:8]
        scale = ((end - start) * BLOCK - 1) / (nearby * (BLOCK - 1)) * (end - start < NEARBY)
        table[:, 8:10] = np.maximum(table[:, 8:10], jitter * scale[:, None])
        return Windows(table)
