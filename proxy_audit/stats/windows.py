"""Windows of labelled episodes at every scale, with their moments and intervals."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.finding import Estimate, Stretch
from proxy_audit.stats.estimator import TRUE, Gauge, Moments
from proxy_audit.stats.intervals import Flags, Floats, Ints

BLOCK = 4
"""Labelled episodes from one look to the next. Windows are measured in blocks."""

# A window's level falls with its position as a power. The reciprocals of the two powers sum to 1,
# which keeps the errors of all pairs summable however long the run is (docs/method.md).
EARLIER, LATER = 3.0, 1.5
SPEND = 0.025
"""Scales every level. Set by benchmarks/false_alarms.py, since overlap defeats a union bound."""
LONG_RUN, FADING = 512, 0.75
"""The two powers are only just enough, so past this many blocks every level also fades."""
SCARCE_BOOST, SCARCE_BLOCKS = 3, 256
"""Scarce labels may never be many, so the first ones get the part of alpha that `SPEND` leaves."""
UNSEEN = 0.1
NEARBY = 16
"""A window shorter than this many blocks is taken to be at least as noisy as they are."""
PLACE = 6
"""Leading columns of a window: start, end, first episode and step, last episode and step."""
FIELDS = 6
"""Then mean, m2, m3, down, up and borrowed, each with a column for each return; then details."""
LOWEST, HIGHEST, UNPREDICTED, JUMP = 0, 1, 2, 3
"""Rows of the extremes: each return's range, worst prediction and largest jump between labels."""


def power_of_two_below(sizes: Ints) -> Ints:
    return np.left_shift(1, np.frexp(sizes)[1].astype(np.int64) - 1)


def is_due(start: Ints, end: Ints) -> Flags:
    """One block hardly changes a long window or a very long run, so those are tested less often."""
    stride = power_of_two_below(np.maximum((end - start) >> 5, np.maximum(end >> 14, 1)))
    return np.asarray(end & (stride - 1) == 0)


@dataclass(frozen=True)
class Layout:
    gauge: Gauge
    details: tuple[str, ...]

    @property
    def columns(self) -> int:
        return PLACE + FIELDS * self.gauge.width + len(self.details)


class Windows:
    """One window a row."""

    __slots__ = ("layout", "table")

    def __init__(self, table: Floats, layout: Layout) -> None:
        self.table, self.layout = table, layout

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Ints | Flags | slice) -> "Windows":
        return Windows(self.table[rows], self.layout)

    def __add__(self, more: "Windows") -> "Windows":
        return Windows(np.concatenate([self.table, more.table]), self.layout)

    def field(self, index: int) -> Floats:
        width = self.layout.gauge.width
        return self.table[:, PLACE + index * width : PLACE + (index + 1) * width]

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
    def episodes(self) -> Floats:
        """Labelled or not."""
        return self.table[:, 4] - self.table[:, 2] + 1

    @property
    def mean(self) -> Floats:
        return self.field(0)

    @property
    def m2(self) -> Floats:
        return self.field(1)

    @property
    def m3(self) -> Floats:
        return self.field(2)

    @property
    def down(self) -> Floats:
        return self.field(3)

    @property
    def up(self) -> Floats:
        return self.field(4)

    @property
    def borrowed(self) -> Floats:
        """What `m2` lacks of the noise nearby."""
        return self.field(5)

    @property
    def low(self) -> Floats:
        return self.mean - self.down

    @property
    def high(self) -> Floats:
        return self.mean + self.up

    def at_share_of(self, alpha: float, power: float, extremes: Floats) -> "Windows":
        """With intervals at each window's share of `alpha`, which falls with size and position."""
        size, end, gauge = self.end - self.start, self.end, self.layout.gauge
        level = alpha * SPEND / np.log2(size) ** 2 * (size / end) ** power
        level /= np.maximum(end / LONG_RUN, 1) ** FADING
        boost = np.minimum(self.episodes / self.count, SCARCE_BOOST) - 1
        level *= 1 + boost * np.maximum(1 - end / SCARCE_BLOCKS, 0)
        windows = self.at_level(level[:, None], extremes)
        if gauge.bounds:  # a plain union over the looks, the sizes at each, and the sides
            look = np.log(2) * (1 / np.log(end) - 1 / np.log(end + 1))
            level = alpha * look / (2 * np.log2(end) + 1) / (2 * len(gauge.bounds))
            gauge.make_exact(self._moments(), level, windows.down, windows.up)
        return windows

    def at_level(self, level: Floats | float, extremes: Floats) -> "Windows":
        moments, gauge = self._moments(), self.layout.gauge
        # How far off a rare value may lie. The range alone would mistake a slow climb for one.
        gaps = np.abs(extremes[..., : HIGHEST + 1, :] - self.mean[:, None])
        gaps = np.minimum(gaps, extremes[..., JUMP, None, :])
        # With predictions it shows in every episode's, bar the part that they miss.
        labelled = (self.count / self.episodes)[:, None, None]
        gaps = np.minimum(gaps, gaps * labelled + extremes[..., UNPREDICTED, None, :])
        freedom = np.maximum(moments.count, BLOCK * np.minimum(self.end, NEARBY)[:, None]) - 1
        windows = Windows(self.table.copy(), self.layout)
        windows.mean[:], windows.down[:], windows.up[:] = gauge.intervals(
            moments, level, extremes, UNSEEN, freedom, (gaps[:, LOWEST], gaps[:, HIGHEST])
        )
        if gauge.scoring:
            # An objective has no value in a single episode.
            windows.m2[:, TRUE] = windows.borrowed[:, TRUE] = 0
        return windows

    def _moments(self) -> Moments:
        return Moments(self.count[:, None], self.mean, self.m2, self.m3, self.borrowed)

    def worth_keeping(self) -> Flags:
        """A sparse grid of them, for later windows to be compared with."""
        size = (self.end - self.start).astype(np.int64)
        octave = power_of_two_below(size)
        on_grid = self.end % np.maximum(octave // 4, 2) == 0
        return np.asarray(on_grid & ((size == octave) | (self.start == 0)))

    def stretch(self, row: int) -> Stretch:
        cells, gauge = self.table[row].tolist(), self.layout.gauge
        start, end, first, first_step, last, last_step = cells[:PLACE]
        mean, _, _, down, up = (
            cells[PLACE + i * gauge.width : PLACE + (i + 1) * gauge.width] for i in range(5)
        )
        true, proxy, *signals = (
            Estimate(m, m - d, m + u) for m, d, u in zip(mean, down, up, strict=True)
        )
        since, until = (None, None) if np.isnan(first_step) else (int(first_step), int(last_step))
        return Stretch(
            int(first),
            int(last),
            since,
            until,
            int(end - start) * BLOCK,
            true,
            proxy,
            dict(zip(gauge.scoring.names if gauge.scoring else (), signals, strict=True)),
            dict(zip(self.layout.details, cells[PLACE + FIELDS * gauge.width :], strict=True)),
        )
