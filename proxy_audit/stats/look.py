"""One look at a run: its measurements so far, and the terms on which they are compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import OddEpisode
from proxy_audit.stats import constants
from proxy_audit.stats.intervals import Intervals
from proxy_audit.stats.ladder import Move, Tolerance
from proxy_audit.stats.ramps import resolution
from proxy_audit.stats.windows import Series, Windows

SIZES = np.array([size << octave for octave in range(11) for size in (4, 6)])
"""The lengths of the windows that are tested, in measurements."""


@dataclass(frozen=True)
class Look:
    whole: Series
    series: Series
    """The same without any bad start, which can be no part of a fall."""
    alpha: float
    declared_tolerance: float | None
    span: tuple[float, float]
    """The run's first and last step, or else episode, whether or not those have a true return."""
    is_last: bool
    """Whether the run has ended, so that no other look will follow."""
    labels_are_scarce: bool
    """Whether the true return is known for only a few single episodes, chosen by chance."""
    odd_episodes: tuple[OddEpisode, ...]
    """Those that were set aside."""
    is_repriced: bool
    """Whether the proxy is not as it was paid, but at the latest weights of its parts."""

    def is_few(self, series: Series) -> bool:
        """Whether its noise has to come from a fitted ramp, for want of neighbours."""
        needs_windows = series.dependence or series.estimator.bounds or series.estimator.scoring
        return len(series) <= constants.FEW and not needs_windows

    @property
    def is_of_a_few_evaluations(self) -> bool:
        is_enough = self.whole.measured.count.sum() >= constants.FEWEST_MEANS
        return self.is_few(self.whole) and bool(is_enough) and not self.labels_are_scarce

    @cached_property
    def grid(self) -> Windows:
        """Half-overlapping windows of each size, and those that open the run, by their ends."""
        length = len(self.series)
        sizes = [1 << k for k in range(length.bit_length())]
        if length > constants.FEW:  # two lucky episodes in a row are no policy
            shortest = max(2, SIZES[0] / self.series.measured.count.mean())
            sizes = [size for size in sizes if size >= shortest]
        starts = [np.arange(0, length - size + 1, max(size // 2, 1)) for size in sizes]
        ends = [start + size for start, size in zip(starts, sizes, strict=True)]
        openings = SIZES[1::2][SIZES[1::2] <= length]
        start = np.concatenate([*starts, 0 * openings])
        end = np.concatenate([*ends, openings])
        order = np.argsort(end, kind="stable")
        return self.series.tested(start[order], end[order], self.alpha)

    @cached_property
    def endings(self) -> Windows:
        """The windows that end now, the shortest first."""
        return self.endings_of(self.series)

    def endings_of(self, series: Series) -> Windows:
        length = len(series)
        sizes = np.append([1, 2, 3], SIZES)
        sizes = np.append(sizes[sizes < length], length)
        # A single episode is no policy, but the many episodes of one step are.
        counts = series.measured.count[::-1].cumsum()[sizes - 1]
        sizes = sizes[(counts >= SIZES[0]) | (length <= constants.FEW)]
        return series.tested(length - sizes, np.full(len(sizes), length), self.alpha)

    @cached_property
    def best(self) -> Windows:
        """The window whose true return is surely highest, or of a few measurements the highest."""
        if self.is_few(self.series):
            peak = int(np.argmax(self.series.values[:, TRUE]))
            # The highest of some single episodes is mostly luck, so each gets its share of alpha.
            rivals = len(self.series) if self.labels_are_scarce else 1
            return self.series.one(peak, peak + 1, self.alpha / 2 / rivals)
        return self.grid[[int(np.argmax(self.grid.low[:, TRUE]))]]

    @cached_property
    def latest(self) -> Windows:
        """The longest recent window that ends now, and that no shorter one contradicts."""
        if self.is_few(self.series):
            return self.series.one(len(self.series) - 1, len(self.series), self.alpha / 2)
        endings = self.endings
        mean, low, high = (x[:, TRUE] for x in (endings.mean, endings.low, endings.high))
        agrees = (np.maximum.accumulate(low) <= mean) & (mean <= np.minimum.accumulate(high))
        usable = np.logical_and.accumulate(agrees & self.is_recent(endings.start))
        return endings[[max(int(usable.sum()) - 1, 0)]]

    def is_recent(self, measurements: Ints) -> Flags:
        return self.progress(measurements) >= 1 - constants.RECENT_SHARE

    def progress(self, measurements: Ints) -> Floats:
        """How far into the run each lies, from 0 to 1."""
        first, last = self.span
        return (self.series.measured.position[measurements] - first) / max(last - first, 1)

    @cached_property
    def extremes(self) -> tuple[Floats, Floats]:
        """Of each return, the worst and the best level that a policy has been seen at."""
        values = self.whole.values
        if self.is_few(self.series):
            return values.min(0), values.max(0)
        grid = self.grid
        columns = np.arange(values.shape[1])
        worst = grid.mean[grid.high.argmin(0), columns]
        if bad_start := len(self.whole) - len(self.series):
            worst = np.minimum(worst, values[:bad_start].mean(0))
        return worst, grid.mean[grid.low.argmax(0), columns]

    @property
    def spread(self) -> float:
        """How much better the best policy's true return is than the worst's."""
        worst, best = (each[TRUE] for each in self.extremes)
        return float(max(best - self.whole.worst_for_scale(worst), 0))

    @cached_property
    def tolerances(self) -> tuple[Tolerance, Tolerance]:
        """The true return's and the proxy's."""
        worst, best = self.extremes
        deviation = self.series.deviation
        proxy = Tolerance.by_default(best[PROXY], best[PROXY] - worst[PROXY], deviation[PROXY])
        if self.declared_tolerance is not None:
            return Tolerance.declared(self.declared_tolerance, best[TRUE]), proxy
        return Tolerance.by_default(best[TRUE], self.spread, deviation[TRUE]), proxy

    def moved(self, changes: Intervals, column: int, direction: Move) -> Flags:
        """Which of these changes are shown to be rises, or to be falls."""
        tolerance = self.tolerances[column]
        if direction is Move.ROSE:
            size = changes.mean[:, column]
            least = changes.low[:, column]
        else:
            size = -changes.mean[:, column]
            least = -changes.high[:, column]
        return (size > tolerance.size) & (least > tolerance.margin)

    def slight_change(self, level: Floats) -> Floats:
        """What is no progress from this level, however surely it is measured.

        A few lucky successes have a tiny deviation, so it is judged by the way still to go.
        """
        way = self.whole.scale.ceiling - level
        return np.maximum(self.tolerances[TRUE].size, constants.TOLERANCE_SHARE * way)

    def may_hide_jackpot(self, labels: Floats) -> Flags:
        """Whether so few labels may have missed a rare large return that makes up for a fall."""
        is_open_ended = self.labels_are_scarce and not self.whole.scale.is_capped
        return (labels < constants.FEWEST_LABELS) & is_open_ended

    def least_deviation(self, series: Series) -> Floats:
        """What the noise of each true return is at least, whatever a fit leaves over."""
        measured = series.measured
        spare = np.sum(measured.count - 1)
        variance = measured.squares[:, TRUE].sum() / spare if spare else 0.0
        if variance:
            return np.sqrt(variance / measured.count)
        return resolution(measured.mean[:, TRUE]) / 2 * np.ones(len(series))
