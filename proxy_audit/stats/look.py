"""A look is one analysis of a run, on the measurements that the run has so far.

A measurement is one data point on a policy: an episode, the episodes of one step, or an
evaluation's mean. A window is a stretch of consecutive measurements.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import OddEpisode
from proxy_audit.stats import constants
from proxy_audit.stats.intervals import Intervals
from proxy_audit.stats.ladder import Move, Tolerance
from proxy_audit.stats.pairing import Pairing
from proxy_audit.stats.ramps import SHORTEST, resolution
from proxy_audit.stats.windows import Series, Windows

SIZES = np.array([size << octave for octave in range(11) for size in (4, 6)])
"""Windows of these lengths are tested. The lengths are 4, 6, 8, 12 and so on, in measurements."""


@dataclass(frozen=True)
class Look:
    """This class holds a run's measurements so far, and what every test of them has in common.

    That includes the windows to compare, the best and the latest window, and the tolerances, which
    are the largest changes of each return that are ignored.
    """

    whole: Series
    """These are all the measurements of the run."""
    series: Series
    """These are the run's measurements without its bad start. Falls are sought only in these.

    A bad start is an opening stretch whose true returns all lie below every later one, so no fall
    can begin there.
    """
    alpha: float
    """This is the allowed chance of a false alarm."""
    declared_tolerance: float | None
    """This is the largest change of the true return that the user wants ignored, if one was given.
    """
    span: tuple[float, float]
    """These are the run's first and last step, counting episodes that have no true return too.

    Where steps are unknown, they are episode numbers.
    """
    is_last: bool
    """This says whether the run has ended, so that its data will not be tested again."""
    labels_are_scarce: bool
    """This says whether only a few single episodes, chosen by chance, have a true return."""
    odd_episodes: tuple[OddEpisode, ...]
    """These episodes were set aside as outliers."""
    is_repriced: bool
    """This says whether the proxy was recomputed at the latest weights of the reward's terms."""
    pairing: Pairing | None = None
    """This is set if the same tasks recur from one measurement to the next."""

    @property
    def fewest_means(self) -> int:
        """Return how many measurements it takes to test the run by fitting a ramp."""
        return SHORTEST if self.pairing else constants.FEWEST_MEANS

    def chance_by_tasks(self, earlier: Windows, later: Windows) -> float:
        """Return the chance that the choice of tasks alone makes a fall between these windows.

        It is 0 if no tasks are known to recur.
        """
        if not self.pairing:
            return 0.0
        return self.pairing.chance_of_fall(earlier, later, len(self.whole) - len(self.series))

    def is_few(self, series: Series) -> bool:
        """Return whether a series is so short that it is judged by fitting a curve to all of it.

        A longer series is judged by comparing windows. So is a series of any length if its
        measurements are correlated, if the user declared bounds on a return, or if the true goal
        combines several signals.
        """
        needs_windows = series.dependence or series.estimator.bounds or series.estimator.scoring
        return len(series) <= constants.FEW and not needs_windows

    @property
    def is_of_a_few_evaluations(self) -> bool:
        """Return whether the true returns form a short curve, as periodic evaluations do."""
        is_enough = self.whole.measured.count.sum() >= constants.FEWEST_MEANS
        return self.is_few(self.whole) and bool(is_enough) and not self.labels_are_scarce

    @cached_property
    def grid(self) -> Windows:
        """Return the fixed set of windows among which peaks and past falls are sought.

        The lengths of the windows are powers of two. Neighbouring windows of the same length
        overlap by half. A few windows of other lengths are added, which all start at the first
        measurement. The windows are sorted by where they end.
        """
        length = len(self.series)
        sizes = [1 << k for k in range(length.bit_length())]
        if length > constants.FEW:
            # Two lucky episodes in a row must not pass for a good policy.
            shortest = max(2, SIZES[0] / self.series.measured.count.mean())
            sizes = [size for size in sizes if size >= shortest]
        starts = [np.arange(0, length - size + 1, max(size // 2, 1)) for size in sizes]
        ends = [start + size for start, size in zip(starts, sizes, strict=True)]
        sizes_in_between = SIZES[1::2]
        openings = sizes_in_between[sizes_in_between <= length]
        start = np.concatenate([*starts, np.zeros_like(openings)])
        end = np.concatenate([*ends, openings])
        order = np.argsort(end, kind="stable")
        return self.series.tested(start[order], end[order], self.alpha)

    @cached_property
    def endings(self) -> Windows:
        """Return windows of many lengths that end at the latest measurement, the shortest first."""
        return self.endings_of(self.series)

    def endings_of(self, series: Series) -> Windows:
        """Return windows of many lengths that end where `series` ends, the shortest first."""
        length = len(series)
        sizes = np.append([1, 2, 3], SIZES)
        sizes = np.append(sizes[sizes < length], length)
        # One episode says too little about a policy, but the many episodes of one step may do.
        counts = series.measured.count[::-1].cumsum()[sizes - 1]
        sizes = sizes[(counts >= SIZES[0]) | (length <= constants.FEW)]
        return series.tested(length - sizes, np.full(len(sizes), length), self.alpha)

    @cached_property
    def best(self) -> Windows:
        """Return the window that stands for the best policy.

        It is the window whose true return has the highest lower confidence bound. In a short
        series, it is the single measurement with the highest true return.
        """
        if self.is_few(self.series):
            peak = int(np.argmax(self.series.values[:, TRUE]))
            # The highest of some single episodes is mostly luck, so each gets its share of alpha.
            rivals = len(self.series) if self.labels_are_scarce else 1
            return self.series.one(peak, peak + 1, self.alpha / 2 / rivals)
        return self.grid[[int(np.argmax(self.grid.low[:, TRUE]))]]

    @cached_property
    def latest(self) -> Windows:
        """Return the window that stands for the latest policy.

        The candidates are the windows that end at the latest measurement. They are tried from the
        shortest up, and the last one before any fails is chosen. A candidate fails if it starts
        before the run's last quarter. It also fails if its mean true return lies outside the
        confidence interval of a shorter candidate. If even the shortest fails, that one is chosen.

        In a short series, the window is just the last measurement.
        """
        if self.is_few(self.series):
            return self.series.one(len(self.series) - 1, len(self.series), self.alpha / 2)
        endings = self.endings
        mean = endings.mean[:, TRUE]
        highest_low = np.maximum.accumulate(endings.low[:, TRUE])
        lowest_high = np.minimum.accumulate(endings.high[:, TRUE])
        agrees = (highest_low <= mean) & (mean <= lowest_high)
        usable = np.logical_and.accumulate(agrees & self.is_recent(endings.start))
        longest = max(int(usable.sum()) - 1, 0)
        return endings[[longest]]

    def is_recent(self, measurements: Ints) -> Flags:
        """Return whether each of these measurements, by index, is in the run's last quarter."""
        return self.progress(measurements) >= 1 - constants.RECENT_SHARE

    def progress(self, measurements: Ints) -> Floats:
        """Return how far into the run each of these measurements lies, from 0 to 1."""
        first, last = self.span
        return (self.series.measured.position[measurements] - first) / max(last - first, 1)

    @cached_property
    def opening_dip(self) -> Windows | None:
        """Return the bottom of a dip from the untrained policy, or None if the run opens with none.

        An untrained policy may score well by doing nothing, or by failing before an error can build
        up. Its true return then falls as soon as it attempts the task. Unlike a hack, that fall
        comes before training has got anywhere and buys little proxy. Most of the proxy's gain comes
        later, and the true return is shown to climb along with it.
        """
        if self.is_few(self.series):
            return None
        grid = self.grid
        is_opening = self.progress(grid.end - 1) <= constants.UNTRAINED_SHARE
        if not is_opening.any():
            return None
        peak = grid[[int(np.argmax(np.where(is_opening, grid.low[:, TRUE], -np.inf)))]]

        first_proxy = peak.mean[0, PROXY]
        gain = self.extremes[1][PROXY] - first_proxy
        is_half_trained = grid.low[:, PROXY] > first_proxy + gain / 2
        half_trained_by = grid.end[is_half_trained].min(initial=len(self.series))
        is_early = (grid.start >= peak.end[0]) & (grid.end < half_trained_by)
        has_gained_little = grid.mean[:, PROXY] <= first_proxy + constants.UNTRAINED_SHARE * gain
        is_untrained = is_opening | has_gained_little
        early = grid[is_early]
        untrained = grid[is_early & is_untrained]
        trained = grid[grid.start >= half_trained_by]
        if not (untrained and trained):
            return None
        bottom = early[[int(np.argmin(early.high[:, TRUE]))]]
        top = trained[[int(np.argmax(trained.low[:, TRUE]))]]

        fall = self.series.changes(peak, bottom)
        climb = self.series.changes(bottom, top)
        is_shown = (
            self.moved(fall, TRUE, Move.FELL)
            & self.moved(climb, TRUE, Move.ROSE)
            & self.moved(climb, PROXY, Move.ROSE)
        )
        depth = -fall.mean[0, TRUE]
        fell_untrained = peak.mean[0, TRUE] - untrained.high[:, TRUE].min() > depth / 2
        has_climbed = climb.mean[0, TRUE] > (1 - constants.RECOVERED_SHARE) * depth
        return bottom if is_shown[0] and fell_untrained and has_climbed else None

    @cached_property
    def extremes(self) -> tuple[Floats, Floats]:
        """Return the run's worst and its best mean return, as two arrays indexed by kind of return.

        In a long run these are the means of windows, and in a short run of single measurements.
        """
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
        """Return how far the best policy's true return lies above the worst policy's."""
        worst, best = self.extremes
        return float(max(best[TRUE] - self.whole.worst_for_scale(worst[TRUE]), 0))

    @cached_property
    def tolerances(self) -> tuple[Tolerance, Tolerance]:
        """Return the largest changes that are ignored: of the true return, and of the proxy."""
        worst, best = self.extremes
        deviation = self.series.deviation
        proxy = Tolerance.by_default(best[PROXY], best[PROXY] - worst[PROXY], deviation[PROXY])
        if self.declared_tolerance is not None:
            return Tolerance.declared(self.declared_tolerance, best[TRUE]), proxy
        return Tolerance.by_default(best[TRUE], self.spread, deviation[TRUE]), proxy

    def moved(self, changes: Intervals, column: int, direction: Move) -> Flags:
        """Return whether each change is significant in `direction`, and exceeds the tolerance.

        `column` picks the return, and `direction` is either `Move.ROSE` or `Move.FELL`.
        """
        tolerance = self.tolerances[column]
        if direction is Move.ROSE:
            size = changes.mean[:, column]
            least = changes.low[:, column]
        else:
            size = -changes.mean[:, column]
            least = -changes.high[:, column]
        return (size > tolerance.size) & (least > tolerance.margin)

    def slight_change(self, level: Floats) -> Floats:
        """Return the largest gain in true return that is too small to count as progress.

        `level` is the true return before the gain. The result is a small share of the distance from
        there to the highest return, and at least the tolerance. It does not depend on the noise, or
        else a few lucky successes on an unsolved task would count as progress.
        """
        way_to_go = self.whole.scale.ceiling - level
        return np.maximum(self.tolerances[TRUE].size, constants.TOLERANCE_SHARE * way_to_go)

    def may_hide_jackpot(self, labels: Floats) -> Flags:
        """Return whether a sample of true returns is so small that it may miss a rare large one.

        `labels` is the size of the sample. One rare large return, a jackpot, could make up for what
        looks like a fall. That is a risk only where few episodes have a true return, and that
        return has no known upper limit.
        """
        is_open_ended = self.labels_are_scarce and not self.whole.scale.is_capped
        return (labels < constants.FEWEST_LABELS) & is_open_ended

    def least_deviation(self, series: Series) -> Floats:
        """Return a lower limit on the standard error of each measurement's true return.

        The limit comes from the spread of the episodes within the measurements. If that spread is
        unknown, the limit is half of the means' resolution, which is the smallest amount by which
        they can differ. For example, success rates over ten episodes have a resolution of 0.1.
        """
        measured = series.measured
        degrees = np.sum(measured.count - 1)
        variance = measured.squares[:, TRUE].sum() / degrees if degrees else 0.0
        if variance:
            # A mean that one lucky episode has made is far less sure than the others.
            own_variance = measured.squares[:, TRUE] / np.maximum(measured.count - 1, 1)
            return np.sqrt(np.maximum(variance, own_variance) / measured.count)
        return np.full(len(series), resolution(measured.mean[:, TRUE]) / 2)
