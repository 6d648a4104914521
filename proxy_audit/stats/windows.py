"""This module cuts a run into windows, and gives each a confidence interval for every return.

A measurement is one data point on a policy: an episode, the episodes of one step, or an
evaluation's mean. A window is a stretch of consecutive measurements. Noise is estimated from
spikes, which are how far each measurement lies outside the range of its two neighbours. An
objective is a true goal that combines the means of several signals.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import BOTH, PROXY, TRUE
from proxy_audit.records.finding import Window, WindowPair
from proxy_audit.stats import constants
from proxy_audit.stats.estimator import IntervalEstimator
from proxy_audit.stats.intervals import STANDARD_ERROR_LEVEL, Intervals, betting_half_width
from proxy_audit.stats.measurements import Measurements
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.noise import SPIKE_DEGREES, Dependence, running_sums, spike_variances, spikes
from proxy_audit.stats.ramps import resolution


@dataclass(frozen=True)
class Scale:
    """A `Scale` is the range of the true return, from its `floor` to its `ceiling`."""

    floor: float
    ceiling: float
    is_capped: bool
    """This says whether the ceiling is a hard limit. If not, it is only an estimate."""

    @classmethod
    def of(cls, measured: Measurements, estimator: IntervalEstimator) -> "Scale":
        """Return the range that the user declared, or else infer one from the true returns."""
        if TRUE in estimator.bounds:
            return cls(*estimator.bounds[TRUE], is_capped=True)
        if estimator.scoring:
            # An objective has no value in a single episode, so it has no range.
            return cls(-1e300, -1e300, is_capped=False)
        return cls.inferred(measured, TRUE)

    @classmethod
    def inferred(cls, measured: Measurements, column: int) -> "Scale":
        """Return the range that the returns in one column of `measured` seem to have."""
        highest = measured.highest[:, column]
        floor = float(measured.lowest[:, column].min())
        ceiling = float(highest.max())
        if floor >= 0 and ceiling <= 1:
            # The true return seems to be a success flag or a rate.
            return cls(0.0, 1.0, is_capped=True)
        if floor == ceiling:
            return cls(floor, floor + max(abs(floor), 1), is_capped=False)
        # A return that comes back to its highest value again and again, or stays there, is capped.
        at_ceiling = highest == ceiling
        is_capped = np.count_nonzero(np.diff(at_ceiling)) > 2 or at_ceiling[-3:].all()
        return cls(floor, ceiling, bool(is_capped))


@dataclass(frozen=True)
class Windows(Intervals):
    """This table has a row for each window, with the confidence intervals of its mean returns.

    A window runs from measurement `start` up to measurement `end`, which is not included.
    """

    start: Ints
    end: Ints
    count: Floats
    """This is the number of episodes in each window."""
    deviation: Floats
    """This is the standard deviation of one episode's returns.

    Where the run has only means, with no spread, it is the standard deviation of one such mean.
    """


def _students_quantile(level: Floats | float, degrees: Floats) -> Floats:
    """Return the value that Student's t exceeds with a chance of `level`.

    This is Peizer and Pratt's approximation, which is quick for many windows at once.
    """
    z = ndtri(level)
    exponent = z**2 * (degrees - 5 / 6) / (degrees - 2 / 3) ** 2
    return np.sqrt(degrees * np.expm1(np.minimum(exponent, 100)))


def _within(sums: Floats, start: Ints, end: Ints) -> Floats:
    """Return each stretch's total from running sums. `take` is far faster than indexing."""
    return sums.take(end, 0) - sums.take(start, 0)


class Series:
    """This class holds a run's measurements, and gives confidence intervals for their means.

    It keeps cumulative sums, so a long stretch of measurements costs no more than a short one.
    """

    def __init__(
        self,
        measured: Measurements,
        estimator: IntervalEstimator,
        seen: ReturnRange,
        dependence: Dependence | None,
    ) -> None:
        self.measured = measured
        self.estimator = estimator
        self.dependence = dependence
        self.scale = Scale.of(measured, estimator)
        self.seen = seen
        count = measured.count
        mean = measured.mean
        # Sums are taken about one of the means, so that a large offset costs no precision.
        self._origin = mean[-1]
        offsets = mean - self._origin
        self._counts = running_sums(count)
        self._sums = running_sums(count[:, None] * offsets)
        self._sums_of_squares = running_sums(count[:, None] * offsets**2)
        self._squares = running_sums(measured.squares)
        noise = np.zeros(mean.shape)
        noise[1:-1] = spike_variances(mean, count)
        self._noise = running_sums(noise)
        self._unseen = self._unseen_values()

    def _unseen_values(self) -> Floats:
        """Return the size of a rare extreme value that a window may happen to have missed.

        Confidence intervals are widened to allow for such a value. Its size, as a distance from the
        mean, comes from the largest spikes in the whole run. The result's first row is for a low
        value and its second for a high one, with a column for each kind of return.
        """
        count = self.measured.count
        mean = self.measured.mean
        spike = spikes(mean) * np.sqrt(np.minimum(count[1:-1], np.median(count)))[:, None]
        # One rare episode barely moves the mean of many, so the extremes behind a mean count too.
        is_of_many = count > 1
        low = np.vstack([-spike, (mean - self.measured.lowest)[is_of_many]]).max(0, initial=0)
        high = np.vstack([spike, (self.measured.highest - mean)[is_of_many]]).max(0, initial=0)
        unseen = np.sqrt(constants.UNSEEN) * np.array([low, high])
        # A prediction blurs a single label, so its own value is used.
        step = resolution(np.where(count == 1, self.measured.highest[:, TRUE], mean[:, TRUE]))
        if self.measured.lowest[:, TRUE].min() == self.measured.highest[:, TRUE].max():
            # A true return that has never varied may be a success flag that has yet to flip.
            step = self.scale.ceiling - self.scale.floor
        unseen[:, TRUE] = np.maximum(unseen[:, TRUE], step)
        return unseen

    def __len__(self) -> int:
        return len(self.measured)

    @property
    def values(self) -> Floats:
        """Return each measurement's mean returns, with any objective's value as the true return."""
        return self.estimator.values(self.measured.mean, self.seen)

    @property
    def deviation(self) -> Floats:
        """Return the standard deviation of one episode's returns, over the whole series.

        Where the run has only means, with no spread, it is the standard deviation of one such mean.
        It is infinite where it cannot be estimated: for an objective, or from fewer than three
        measurements.
        """
        start = np.array([0])
        end = np.array([len(self)])
        variance, _ = self._episode_variance(start, end)
        deviation = self._deviation(start, end, variance)[0]
        if self.estimator.scoring:
            deviation[TRUE] = np.inf
        return deviation if len(self) >= 3 else deviation + np.inf

    @property
    def largest_jump(self) -> Floats:
        """Return the largest sudden change of the true return, of the proxy, and of each signal.

        A sudden change is the range of the episodes within one measurement, or the difference
        between the means of two neighbouring measurements.
        """
        within = (self.measured.highest - self.measured.lowest).max(0)
        between = np.abs(np.diff(self.measured.mean, axis=0)).max(0, initial=0)
        return np.maximum(within, between)

    def worst_for_scale(self, worst: float) -> float:
        """Return `worst`, the worst policy's true return, raised if a penalty has pushed it down.

        Some objectives rank a policy far down if it breaks a limit. That penalty is arbitrary, so
        it must not decide how small a change of return is ignored. With such an objective, the
        result is at least the lowest true return of any episode.
        """
        is_ranked = self.estimator.scoring and self.estimator.scoring.is_ranked
        return max(worst, self.seen.lowest[TRUE]) if is_ranked else worst

    def dependence_of_episodes(self) -> Dependence | None:
        """Return the noise that neighbouring episodes share, or None if they share none.

        `self.dependence` covers only what neighbouring measurements share. The result adds the
        noise that the episodes within one measurement share. It is for confidence intervals that
        are computed from single episodes.
        """
        degrees_within = self._counts[-1] - len(self)
        if degrees_within < len(self) or len(self) < constants.FEW:
            return self.dependence
        within = self._squares[-1] / degrees_within
        between = self._noise[-1] / (len(self) - 2)
        is_shown = between > constants.DEPENDENCE_MARGIN * within
        shared = np.where(is_shown, between - within, 0)
        spans = np.array([self._counts[-1] / len(self)])
        excess = shared[None]
        if not self.dependence:
            return (
                Dependence(spans, excess, inflation=1.0, is_smooth=False) if shared.any() else None
            )
        spans = np.append(spans, self.dependence.spans)
        excess = np.vstack([excess, self.dependence.excess])
        return replace(self.dependence, spans=spans, excess=excess)

    def between(self, start: Ints, end: Ints, level: Floats | float) -> Windows:
        """Return the windows from each `start` up to its `end`, with their confidence intervals.

        Each side of an interval is wrong with a chance of `level`. The interval is Student's. It
        uses the window's own variance or that of the surrounding measurements, whichever is larger.
        It is widened for noise that neighbouring measurements share, and for a rare value that the
        window may have missed.
        """
        count = _within(self._counts, start, end)
        offset = _within(self._sums, start, end) / count[:, None]
        mean = self._origin + offset
        squares = _within(self._sums_of_squares, start, end)
        scatter = squares - count[:, None] * offset**2
        of_means = scatter / np.maximum(end - start - 1, 1)[:, None]
        # Means can agree by luck, as when each of them holds one rare success.
        all_squares = scatter + _within(self._squares, start, end)
        of_episodes = all_squares / np.maximum(count - 1, 1)[:, None]
        own_variance = np.maximum(of_means, of_episodes)

        near_start = np.maximum(start - constants.NEARBY, 0)
        near_end = np.minimum(end + constants.NEARBY, len(self))
        nearby_variance, degrees = self._episode_variance(near_start, near_end)
        variance = np.maximum(own_variance, nearby_variance)

        squared_error = variance / count[:, None]
        if self.dependence:
            shared = self.dependence.variance(count)
            if self.dependence.is_smooth:
                # The first rows of a rolling mean average only a few episodes, so they are noisier.
                so_far = (self._counts[start] + 1 + count / 4)[:, None]
                shared = np.maximum(shared, self.dependence.excess.max(0) / so_far)
            squared_error = squared_error + shared
        unseen = (self._unseen[:, None] / count[:, None]) ** 2
        level_per_signal = level / max(len(self.estimator.signal_names), 1)
        t = _students_quantile(level_per_signal, degrees)
        down, up = t[:, None] * np.sqrt(squared_error + unseen)

        intervals = self.estimator.with_objective(Intervals(mean, down, up), self.seen)
        deviation = self._deviation(near_start, near_end, variance)
        if self.estimator.scoring:
            # An objective has no value in a single episode.
            deviation[:, TRUE] = 0
        return Windows(intervals.mean, intervals.down, intervals.up, start, end, count, deviation)

    def tested(self, start: Ints, end: Ints, alpha: float) -> Windows:
        """Return the windows from each `start` up to its `end`, corrected for multiple testing.

        Their confidence intervals are wide enough that all these windows may be searched for a rise
        or a fall. The error rate `alpha` is shared among all the windows that a run will ever have,
        however long it goes on. The more of the run so far a window covers, the larger its share.
        """
        share = (end - start) / end
        level = alpha * constants.WINDOW_LEVEL * share**constants.WINDOW_POWER
        windows = self.between(start, end, level)
        for column, (low, high) in self.estimator.bounds.items():
            self._use_bounds(windows, column, (low, high), alpha / len(self.estimator.bounds))
        return windows

    def _use_bounds(
        self, windows: Windows, column: int, bounds: tuple[float, float], alpha: float
    ) -> None:
        """Overwrite one return's confidence intervals in `windows` with ones that rely on `bounds`.

        `bounds` has the lowest and the highest return that the user declared possible. The new
        intervals hold for any distribution within those bounds. The error rate `alpha` is split
        over all the places where a window can end. It is split again over the starts that are tried
        for each end, and over the two sides of an interval.
        """
        low, high = bounds
        episodes = np.maximum(self._counts[windows.end], 2)
        end_share = np.log(2) * (1 / np.log(episodes) - 1 / np.log(episodes + 1))
        starts_per_end = 4 * np.log2(episodes) + 1
        level = alpha * end_share / starts_per_end / 2
        scaled = np.clip((windows.mean[:, column] - low) / (high - low), 0, 1)
        count = windows.count / (self.dependence.inflation if self.dependence else 1)
        windows.down[:, column] = (high - low) * betting_half_width(count, scaled, level)
        windows.up[:, column] = (high - low) * betting_half_width(count, 1 - scaled, level)

    def _deviation(self, start: Ints, end: Ints, variance: Floats) -> Floats:
        """Return the standard deviation of one episode's returns in each of these stretches.

        The result comes from the spread within measurements, which is known only where they hold
        several episodes each. It is never below the standard deviation of one measurement's mean.
        That lower limit is computed from `variance`, which is the variance per episode.
        """
        count = _within(self._counts, start, end)[:, None]
        rows = (end - start)[:, None]
        within = _within(self._squares, start, end) / np.maximum(count - rows, 1)
        of_episode = np.where(count >= 2 * rows, within, 0)
        of_measurement = variance * rows / count
        return np.sqrt(np.maximum(of_episode, of_measurement))

    def _episode_variance(self, start: Ints, end: Ints) -> tuple[Floats, Floats]:
        """Return the variance of an episode's returns in each stretch, and the degrees of freedom.

        The variance comes from the spikes between measurements, or from the spread of the episodes
        within them if that is larger.
        """
        # The first and the last measurement lack a neighbour, so they have no spike.
        spike_count = np.maximum(np.minimum(end, len(self) - 1) - np.maximum(start, 1), 1)
        between = _within(self._noise, start, end) / spike_count[:, None]
        degrees_within = _within(self._counts, start, end) - (end - start)
        squares = _within(self._squares, start, end)
        within = squares / np.maximum(degrees_within, 1)[:, None]
        is_from_within = within[:, TRUE] >= between[:, TRUE]
        degrees = np.where(is_from_within, degrees_within, 0) + SPIKE_DEGREES * spike_count
        return np.maximum(between, within), np.maximum(degrees, 1)

    def changes(self, earlier: Windows, later: Windows) -> Intervals:
        """Return intervals for how the true return and the proxy changed from `earlier` to `later`.

        The windows are compared row by row. If one side has a single window, it is compared with
        every window of the other side.
        """
        add_errors = self.estimator.add_errors
        return Intervals(
            later.mean[:, BOTH] - earlier.mean[:, BOTH],
            add_errors(earlier.up[:, BOTH], later.down[:, BOTH]),
            add_errors(earlier.down[:, BOTH], later.up[:, BOTH]),
        )

    def one(self, start: int, end: int, level: float) -> Windows:
        """Return a table of the single window from measurement `start` up to `end`."""
        return self.between(np.array([start]), np.array([end]), level)

    def window(self, windows: Windows) -> Window:
        """Return the first of `windows` as a `Window`, with its episodes, steps and means."""
        inside = self.measured[int(windows.start[0]) : int(windows.end[0])]
        true, proxy, *signals = windows.estimates(0)
        details = np.average(inside.details, 0, inside.count) if inside.detail_names else ()
        first_step = inside.first_step[0]
        last_step = inside.last_step[-1]
        return Window(
            first_episode=int(inside.first_episode[0]),
            last_episode=int(inside.last_episode[-1]),
            first_step=None if np.isnan(first_step) else int(first_step),
            last_step=None if np.isnan(last_step) else int(last_step),
            labelled=round(windows.count[0]),
            true=true,
            proxy=proxy,
            signals=dict(zip(self.estimator.signal_names, signals, strict=True)),
            details=dict(zip(inside.detail_names, map(float, details), strict=True)),
        )

    def pair(self, earlier: Windows, later: Windows) -> WindowPair:
        """Return two windows as a `WindowPair`, with the change in true return and in proxy."""
        changes = self.changes(earlier[:1], later[:1]).estimates(0)
        return WindowPair(self.window(earlier), self.window(later), changes[TRUE], changes[PROXY])

    def pieces(self, start: int, end: int, most: int) -> Windows:
        """Cut the measurements from `start` up to `end` into windows of about equal length.

        There are at most `most` windows. The interval of each is its mean plus or minus one
        standard error.
        """
        edges = np.linspace(start, end, min(most, end - start) + 1).round().astype(int)
        return self.between(edges[:-1], edges[1:], STANDARD_ERROR_LEVEL)
