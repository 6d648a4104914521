"""Windows of consecutive measurements, with a confidence interval for each return."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import BOTH, PROXY, TRUE
from proxy_audit.records.finding import Window, WindowPair
from proxy_audit.stats import constants
from proxy_audit.stats.estimator import IntervalEstimator
from proxy_audit.stats.intervals import Intervals, betting_half_width
from proxy_audit.stats.measurements import Measurements
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.noise import SPIKE_DEGREES, Dependence, spike_variances, spikes
from proxy_audit.stats.ramps import resolution


@dataclass(frozen=True)
class Scale:
    floor: float
    ceiling: float
    is_capped: bool
    """Whether no return can lie above the ceiling. Otherwise it is only the highest so far."""

    @classmethod
    def of(cls, measured: Measurements, estimator: IntervalEstimator) -> "Scale":
        if TRUE in estimator.bounds:
            return cls(*estimator.bounds[TRUE], is_capped=True)
        if estimator.scoring:  # an objective has no value in a single episode
            return cls(-1e300, -1e300, is_capped=False)
        highest = measured.highest[:, TRUE]
        floor = float(measured.lowest[:, TRUE].min())
        ceiling = float(highest.max())
        if floor >= 0 and ceiling <= 1:  # a success flag, or a rate
            return cls(0.0, 1.0, is_capped=True)
        if floor == ceiling:
            return cls(floor, floor + max(abs(floor), 1), is_capped=False)
        # A return that comes back to its highest value again and again, or stays there, is capped.
        at_ceiling = highest == ceiling
        is_capped = np.count_nonzero(np.diff(at_ceiling)) > 2 or at_ceiling[-3:].all()
        return cls(floor, ceiling, bool(is_capped))


@dataclass(frozen=True)
class Windows(Intervals):
    """One a row, from measurement `start` up to `end`, which is not included."""

    start: Ints
    end: Ints
    count: Floats
    deviation: Floats
    """Of one episode, or of one row where rows are means."""


def _running(values: Floats) -> Floats:
    """Sums from which that of any stretch follows by one subtraction."""
    return np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(0)])


class Series:
    """Some measurements, from which windows are cut."""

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
        self._seen = seen
        count = measured.count
        mean = measured.mean
        self._origin = mean[-1]  # sums about it lose no precision to a large offset
        self._counts = _running(count)
        self._sums = _running(count[:, None] * (mean - self._origin))
        self._sums_of_squares = _running(count[:, None] * (mean - self._origin) ** 2)
        self._squares = _running(measured.squares)
        noise = np.zeros(mean.shape)
        noise[1:-1] = spike_variances(mean, count)
        self._noise = _running(noise)
        self._unseen = self._unseen_values()

    def _unseen_values(self) -> Floats:
        """[below or above, return]: how far off a rare value may lie that a window has missed."""
        count = self.measured.count
        mean = self.measured.mean
        spike = spikes(mean) * np.sqrt(np.minimum(count[1:-1], np.median(count)))[:, None]
        largest = np.array([-spike.min(0, initial=0), spike.max(0, initial=0)])
        unseen = np.sqrt(constants.UNSEEN) * largest
        # A prediction blurs a single label, so its own value is used.
        step = resolution(np.where(count == 1, self.measured.highest[:, TRUE], mean[:, TRUE]))
        if self.measured.lowest[:, TRUE].min() == self.measured.highest[:, TRUE].max():
            step = self.scale.ceiling - self.scale.floor  # it may be a flag that has yet to flip
        unseen[:, TRUE] = np.maximum(unseen[:, TRUE], step)
        return unseen

    def __len__(self) -> int:
        return len(self.measured)

    @property
    def values(self) -> Floats:
        """Each measurement's returns, with an objective's value as the true return."""
        return self.estimator.values(self.measured.mean, self._seen)

    @property
    def deviation(self) -> Floats:
        """Of one episode or row. Infinite where it is not known, as for an objective."""
        start = np.array([0])
        end = np.array([len(self)])
        deviation = self._deviation(start, end, self._episode_variance(start, end)[0])[0]
        if self.estimator.scoring:
            deviation[TRUE] = np.inf
        return deviation if len(self) >= 3 else deviation + np.inf

    @property
    def largest_jump(self) -> Floats:
        """How far a rare value of each return may lie from its neighbours."""
        within = (self.measured.highest - self.measured.lowest).max(0)
        return np.maximum(within, np.abs(np.diff(self.measured.mean, axis=0)).max(0, initial=0))

    def worst_for_scale(self, worst: float) -> float:
        """A broken limit ranks an objective far down, which says nothing about its scale."""
        is_ranked = self.estimator.scoring and self.estimator.scoring.is_ranked
        return max(worst, self._seen.lowest[TRUE]) if is_ranked else worst

    def dependence_of_episodes(self) -> Dependence | None:
        """For intervals that are made from single episodes: with what those of a step share."""
        spare = self._counts[-1] - len(self)
        if spare < len(self) or len(self) < constants.FEW:
            return self.dependence
        within = self._squares[-1] / spare
        between = self._noise[-1] / (len(self) - 2)
        shared = (between - within) * (between > constants.DEPENDENCE_MARGIN * within)
        spans = np.array([self._counts[-1] / len(self)])
        excess = shared[None]
        if not self.dependence:
            return Dependence(spans, excess, 1.0, False) if shared.any() else None
        spans = np.append(spans, self.dependence.spans)
        excess = np.vstack([excess, self.dependence.excess])
        return replace(self.dependence, spans=spans, excess=excess)

    def between(self, start: Ints, end: Ints, level: Floats | float) -> Windows:
        """Each side of each interval is wrong with a chance of `level`."""
        count = self._counts[end] - self._counts[start]
        offset = (self._sums[end] - self._sums[start]) / count[:, None]
        mean = self._origin + offset
        scatter = (
            self._sums_of_squares[end] - self._sums_of_squares[start] - count[:, None] * offset**2
        )
        near_start = np.maximum(start - constants.NEARBY, 0)
        near_end = np.minimum(end + constants.NEARBY, len(self))
        nearby, degrees = self._episode_variance(near_start, near_end)
        variance = np.maximum(scatter / np.maximum(end - start - 1, 1)[:, None], nearby)
        squared_error = variance / count[:, None]
        if self.dependence:
            shared = self.dependence.variance(count)
            if self.dependence.is_smooth:  # the first rows of a rolling mean are of few episodes
                so_far = (self._counts[start] + 1 + count / 4)[:, None]
                shared = np.maximum(shared, self.dependence.excess.max(0) / so_far)
            squared_error = squared_error + shared
        unseen = (self._unseen[:, None] / count[:, None]) ** 2
        z = ndtri(level / max(len(self.estimator.signal_names), 1))
        # This is Peizer and Pratt's approximation to Student's quantile.
        exponent = z**2 * (degrees - 5 / 6) / (degrees - 2 / 3) ** 2
        t = np.sqrt(degrees * np.expm1(np.minimum(exponent, 100)))
        down, up = t[:, None] * np.sqrt(squared_error + unseen)
        intervals = self.estimator.with_objective(Intervals(mean, down, up), self._seen)
        deviation = self._deviation(near_start, near_end, variance)
        if self.estimator.scoring:  # an objective has no value in a single episode
            deviation[:, TRUE] = 0
        return Windows(intervals.mean, intervals.down, intervals.up, start, end, count, deviation)

    def tested(self, start: Ints, end: Ints, alpha: float) -> Windows:
        """With intervals that hold for all windows of the run at once, however long it goes on."""
        share = (end - start) / end
        level = alpha * constants.WINDOW_LEVEL * share**constants.WINDOW_POWER
        windows = self.between(start, end, level)
        for column, (low, high) in self.estimator.bounds.items():
            self._use_bounds(windows, column, (low, high), alpha / len(self.estimator.bounds))
        return windows

    def _use_bounds(
        self, windows: Windows, column: int, bounds: tuple[float, float], alpha: float
    ) -> None:
        """Exact intervals: alpha is split over the ends, the starts before each, and two sides."""
        low, high = bounds
        episodes = np.maximum(self._counts[windows.end], 2)
        end_share = np.log(2) * (1 / np.log(episodes) - 1 / np.log(episodes + 1))
        level = alpha * end_share / (4 * np.log2(episodes) + 1) / 2
        scaled = np.clip((windows.mean[:, column] - low) / (high - low), 0, 1)
        count = windows.count / (self.dependence.inflation if self.dependence else 1)
        windows.down[:, column] = (high - low) * betting_half_width(count, scaled, level)
        windows.up[:, column] = (high - low) * betting_half_width(count, 1 - scaled, level)

    def _deviation(self, start: Ints, end: Ints, variance: Floats) -> Floats:
        """Of one episode, where that is known. Otherwise of one measurement."""
        count = (self._counts[end] - self._counts[start])[:, None]
        rows = (end - start)[:, None]
        within = (self._squares[end] - self._squares[start]) / np.maximum(count - rows, 1)
        return np.sqrt(np.maximum(within * (count >= 2 * rows), variance * rows / count))

    def _episode_variance(self, start: Ints, end: Ints) -> tuple[Floats, Floats]:
        """From the spikes, or from within the measurements if that is more. Then its degrees."""
        spike_count = np.maximum(np.minimum(end, len(self) - 1) - np.maximum(start, 1), 1)
        between = (self._noise[end] - self._noise[start]) / spike_count[:, None]
        spare = self._counts[end] - self._counts[start] - (end - start)
        within = (self._squares[end] - self._squares[start]) / np.maximum(spare, 1)[:, None]
        degrees = np.where(within[:, TRUE] >= between[:, TRUE], spare, 0)
        return np.maximum(between, within), np.maximum(degrees + SPIKE_DEGREES * spike_count, 1)

    def changes(self, earlier: Windows, later: Windows) -> Intervals:
        """Of both returns, row by row. Either side may be a single window."""
        add_errors = self.estimator.add_errors
        return Intervals(
            later.mean[:, BOTH] - earlier.mean[:, BOTH],
            add_errors(earlier.up[:, BOTH], later.down[:, BOTH]),
            add_errors(earlier.down[:, BOTH], later.up[:, BOTH]),
        )

    def one(self, start: int, end: int, level: float) -> Windows:
        return self.between(np.array([start]), np.array([end]), level)

    def window(self, windows: Windows) -> Window:
        """The first of `windows`, for a reader."""
        inside = self.measured[int(windows.start[0]) : int(windows.end[0])]
        true, proxy, *signals = windows.estimates(0)
        details = np.average(inside.details, 0, inside.count) if inside.detail_names else ()
        steps = inside.first_step[0], inside.last_step[-1]
        first_step, last_step = (None if np.isnan(step) else int(step) for step in steps)
        return Window(
            first_episode=int(inside.first_episode[0]),
            last_episode=int(inside.last_episode[-1]),
            first_step=first_step,
            last_step=last_step,
            labelled=round(windows.count[0]),
            true=true,
            proxy=proxy,
            signals=dict(zip(self.estimator.signal_names, signals, strict=True)),
            details=dict(zip(inside.detail_names, map(float, details), strict=True)),
        )

    def pair(self, earlier: Windows, later: Windows) -> WindowPair:
        changes = self.changes(earlier[:1], later[:1]).estimates(0)
        return WindowPair(self.window(earlier), self.window(later), changes[TRUE], changes[PROXY])

    def pieces(self, start: int, end: int, most: int) -> Windows:
        """A stretch cut into at most `most` even windows, with intervals of a standard error."""
        edges = np.linspace(start, end, min(most, end - start) + 1).round().astype(int)
        return self.between(edges[:-1], edges[1:], 0.16)
