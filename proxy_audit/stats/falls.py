"""Finding a fall of the true return, what the proxy did meanwhile, and whether it is over."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from proxy_audit.records.columns import Flags, Ints
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import WindowPair
from proxy_audit.stats import constants
from proxy_audit.stats.explanation import find_onset
from proxy_audit.stats.ladder import Change, Move
from proxy_audit.stats.look import SIZES, Look
from proxy_audit.stats.ramps import SHORTEST, Ramp, fit_ramp
from proxy_audit.stats.windows import Windows


@dataclass(frozen=True)
class Fall:
    """Each side is one window of `Look.series`."""

    earlier: Windows
    later: Windows
    change: Change


@dataclass(frozen=True)
class Falls:
    standing: Fall | None = None
    past_hack: Fall | None = None
    """The latest that the run has recovered from."""
    first_alarm: WindowPair | None = None
    latest_alarm: WindowPair | None = None
    """The earliest pairs of windows that show the run's first hack, and its latest."""


def find_falls(look: Look) -> Falls:
    if not look.is_few(look.series):
        return _WindowSearch(look).falls()
    fall = _fall_of_ramp(look) or _fall_between_two(look)
    if not fall or fall.change.proxy is not Move.ROSE:
        return Falls(fall)
    alarm = _first_sight_of_ramp(look, fall)
    return Falls(fall, None, alarm, alarm)


# A few measurements.


def steepest_ramp(look: Look) -> tuple[int, Ramp] | None:
    """The clearest ramp that lasts until now, and the measurement at which it starts."""
    true, least = look.series.values[:, TRUE], look.least_deviation(look.series)
    starts = range(min(int(np.argmax(true)), len(true) - SHORTEST) + 1)
    # Taking a declared tolerance off the peak leaves only what exceeds it to be shown.
    lowered = np.minimum(true, true.max() - look.tolerances[TRUE].margin)
    ramps = [(start, fit_ramp(lowered[start:], least[start:])) for start in starts]
    return min(ramps, key=lambda each: each[1].p_value, default=None)


def ramp_level(look: Look) -> float:
    """The p-value under which a ramp shows a fall.

    A long curve has more room for a fluke. While the run goes on, the levels of all its looks also
    have to add up to little.
    """
    share = min(constants.RAMP_LENGTH / len(look.series), 1) ** 2
    return (
        look.alpha * constants.RAMP_LEVEL * share * (1 if look.is_last else constants.INTERIM_SHARE)
    )


def _fall_of_ramp(look: Look) -> Fall | None:
    series, true = look.series, look.series.values[:, TRUE]
    if len(look.whole) < constants.FEWEST_MEANS or not (found := steepest_ramp(look)):
        return None
    start, ramp = found
    top, bottom = start + ramp.top, start + ramp.bottom
    if ramp.p_value > ramp_level(look):
        return None
    if _may_hide_jackpot(look, series.measured.count[top + 1 :].sum()):
        return None
    error = -stdtrit(len(series) - start - 2, look.alpha / 2) * ramp.deviation
    peak = _with_error(look, start, top + 1, error)
    later = _with_error(look, bottom, len(series), error)
    loss = peak.mean[0, TRUE] - later.mean[0, TRUE]
    if loss <= look.tolerances[TRUE].size:
        return None
    # The proxy may have risen only on the way up to the peak, from a policy that was good already.
    first_good = int(np.argmax(true >= later.mean[0, TRUE] + loss / 2))
    falls = []
    for earlier in (peak, _with_error(look, first_good, first_good + 1, error)):
        move = _proxy_along_ramp(look, earlier, later)
        falls.append(Fall(earlier, later, Change(series.pair(earlier, later), Move.FELL, move)))
    return next((fall for fall in falls if fall.change.proxy is Move.ROSE), falls[0])


def _first_sight_of_ramp(look: Look, hack: Fall) -> WindowPair:
    """The hack's two windows as they were when the fewest measurements showed it."""
    series, start = look.series, int(hack.earlier.start[0])
    true, least = series.values[:, TRUE], look.least_deviation(series)
    for end in range(max(start + SHORTEST, int(hack.earlier.end[0]) + 2), len(series)):
        ramp = fit_ramp(true[start:end], least[start:end])
        if ramp.p_value <= ramp_level(look):
            first_low = max(start + ramp.bottom, int(hack.earlier.end[0]))
            error = hack.later.up[0, TRUE] * np.sqrt(hack.later.end[0] - hack.later.start[0])
            return series.pair(hack.earlier, _with_error(look, first_low, end, error))
    return hack.change.pair


def _proxy_along_ramp(look: Look, earlier: Windows, later: Windows) -> Move:
    gain = later.mean[0, PROXY] - earlier.mean[0, PROXY]
    if abs(gain) <= look.tolerances[PROXY].size:
        return Move.FLAT
    start = min(earlier.start[0], len(look.series) - SHORTEST)
    if fit_ramp(-np.sign(gain) * look.series.values[start:, PROXY]).p_value <= look.alpha:
        return Move.ROSE if gain > 0 else Move.FELL
    has_held = gain > -constants.TOLERANCE_SHARE * abs(earlier.mean[0, PROXY])
    return Move.FLAT if has_held else Move.UNCLEAR


def _with_error(look: Look, start: int, end: int, error_of_one: float) -> Windows:
    window = look.series.one(start, end, look.alpha / 2)
    window.down[:, TRUE] = window.up[:, TRUE] = error_of_one / np.sqrt(end - start)
    return window


def _fall_between_two(look: Look) -> Fall | None:
    """A run that ends with too few means to measure their wobble, each of known precision."""
    series, earlier, later = look.series, look.best, look.latest
    is_precise = min(earlier.count[0], later.count[0]) >= constants.FEW
    if not (look.is_last and is_precise and len(look.whole) < constants.FEWEST_MEANS):
        return None
    variance = series.measured.squares.sum(0) / np.sum(series.measured.count - 1)
    if not variance[TRUE]:
        return None

    def with_wobble(window: Windows) -> Windows:
        error = np.sqrt(variance * (1 / window.count[:, None] + constants.ASSUMED_WOBBLE**2))
        half_width = -ndtri(ramp_level(look) / len(series)) * error
        return replace(window, down=half_width, up=half_width)

    pair = series.pair(earlier := with_wobble(earlier), later := with_wobble(later))
    assert pair.true_change and pair.proxy_change
    if look.tolerances[TRUE].move(pair.true_change, 0) is not Move.FELL:
        return None
    proxy = look.tolerances[PROXY].move(pair.proxy_change, np.sqrt(variance[PROXY]))
    return Fall(earlier, later, Change(pair, Move.FELL, proxy))


def _may_hide_jackpot(look: Look, labels: np.ndarray) -> Flags:
    return np.asarray(look.labels_are_scarce and not look.whole.has_ceiling) & (
        labels < constants.FEWEST_LABELS
    )


def _fall_from(look: Look, earlier: Windows, later: Windows) -> Fall:
    """Only a rise of the proxy accuses anyone, so its other moves are tested at a single look."""
    series = look.series
    move = Move.ROSE
    if not look.moved(series.changes(earlier, later), PROXY, Move.ROSE)[0]:
        before, after = (series.between(x.start, x.end, look.alpha / 4) for x in (earlier, later))
        change = series.changes(before, after).estimates(0)[PROXY]
        tolerance, deviation = look.tolerances[PROXY], after.deviation[0, PROXY]
        if change.low >= -tolerance.flat_margin(deviation):
            move = Move.FLAT
        else:
            move = Move.FELL if tolerance.move(change, deviation) is Move.FELL else Move.UNCLEAR
    return Fall(earlier, later, Change(series.pair(earlier, later), Move.FELL, move))


# Many measurements.


@dataclass(frozen=True)
class _Pairs:
    """Pairs of windows, row by row, in which the true return is shown to fall."""

    earlier: Windows
    later: Windows
    is_hack: Flags
    clearness: np.ndarray

    def __getitem__(self, rows: Flags | Ints) -> "_Pairs":
        parts = self.earlier, self.later, self.is_hack, self.clearness
        return _Pairs(*(part[rows] for part in parts))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.is_hack)

    @property
    def hacks(self) -> "_Pairs":
        return self[self.is_hack]

    def clearest(self) -> "_Pairs":
        return self[np.argsort(-self.clearness, kind="stable")[:1]]

    def earliest(self) -> "_Pairs":
        return self[np.lexsort((-self.clearness, self.later.end))[:1]]


class _WindowSearch:
    """Compares each window with the best before it, and those that end now with all before them."""

    def __init__(self, look: Look) -> None:
        self._look, self._series, self._grid = look, look.series, look.grid
        lows = self._grid.low[:, TRUE]
        is_record = lows == np.maximum.accumulate(lows)
        self._best_so_far = np.maximum.accumulate(np.where(is_record, np.arange(len(lows)), 0))

    def falls(self) -> Falls:
        now, past = self._with_all_before(self._look.endings), self._with_best_before(self._grid)
        now, past = now[~self._is_over(now)], past.hacks
        is_over = self._is_over(past)
        standing = now.hacks or past[~is_over] or self._from_the_peak(now)
        fall = self._clearest_fall(standing)
        past_hack = self._clearest_fall(past[is_over])
        hack = fall if fall and fall.change.proxy is Move.ROSE else past_hack
        if hack is None:
            return Falls(fall)
        # A small fall may have come before the one that is reported, and has an alarm of its own.
        began = find_onset(self._series, int(hack.earlier.start[0]), int(hack.later.end[0])).index
        first = latest = self._alarm(hack, began)
        if past and past.later.end.min() <= began:
            first = self._first_sight_of(past.earliest())
        return Falls(fall, None if hack is fall else past_hack, first, latest)

    def _clearest_fall(self, pairs: _Pairs) -> Fall | None:
        if not pairs:
            return None
        pair = pairs.clearest()
        return _fall_from(self._look, pair.earlier, pair.later)

    def _from_the_peak(self, pairs: _Pairs) -> _Pairs:
        lows = pairs.earlier.low[:, TRUE]
        return pairs[lows == lows.max(initial=-np.inf)]

    def _is_over(self, pairs: _Pairs) -> Flags:
        """Whether the latest window has made good most of the fall."""
        look = self._look
        peak, trough = pairs.earlier.mean[:, TRUE], pairs.later.mean[:, TRUE]
        latest = look.latest.mean[0, TRUE]
        is_back = latest >= trough + constants.RECOVERED_SHARE * (peak - trough)
        # An untrained policy may score well by doing nothing, so less of its lead has to be regained.
        is_untrained = look.progress(pairs.earlier.end - 1) <= constants.UNTRAINED_SHARE
        if not is_untrained.any():
            return is_back
        after = self._grid[self._grid.start >= pairs.earlier.end[is_untrained].min()]
        lowest = after.mean[after.high[:, TRUE].argmin(), TRUE] if after else latest
        return is_back | (is_untrained & (latest >= (lowest + peak) / 2))

    def _alarm(self, hack: Fall, began: int) -> WindowPair:
        grid = self._grid
        since = grid[(grid.start >= hack.earlier.end) & (grid.end > began)]
        later = Windows.concatenate([hack.later, since])
        shown = self._tested(hack.earlier[np.zeros(len(later), int)], later).hacks
        return self._first_sight_of(shown.earliest(), began)

    def _first_sight_of(self, hack: _Pairs, after: int = 0) -> WindowPair:
        """The grid is coarse, so windows that end between its points may show it sooner."""
        start, end = int(hack.later.start[0]), int(hack.later.end[0])
        first_end = max(2 * start - end, int(hack.earlier.start[0]) + 1, min(after + 1, end))
        ends = np.unique(np.linspace(first_end, end, constants.NEARBY).astype(int))
        starts, ends = (ends[:, None] - SIZES).ravel(), ends.repeat(len(SIZES))
        later = self._series.tested(starts[starts > 0], ends[starts > 0], self._look.alpha)
        after = later[later.start >= hack.earlier.end]
        found = [
            hack,
            self._with_best_before(later).hacks.earliest(),
            self._tested(hack.earlier[np.zeros(len(after), int)], after).hacks.earliest(),
        ]
        first = min(filter(None, found), key=lambda pair: pair.later.end[0])
        return self._series.pair(first.earlier, first.later)

    def _with_best_before(self, later: Windows) -> _Pairs:
        known = np.searchsorted(self._grid.end, later.start, "right")
        return self._tested(self._grid[self._best_so_far[known[known > 0] - 1]], later[known > 0])

    def _with_all_before(self, later: Windows) -> _Pairs:
        grid = self._grid
        # Two errors combine to at least this share of their sum, which rules most pairs out.
        share = np.sqrt(0.5)
        peaks = grid.mean[:, TRUE] - share * grid.down[:, TRUE]
        troughs = later.mean[:, TRUE] + share * later.up[:, TRUE]
        before, after = np.nonzero((peaks[:, None] > troughs) & (grid.end[:, None] <= later.start))
        return self._tested(grid[before], later[after])

    def _tested(self, earlier: Windows, later: Windows) -> _Pairs:
        look, changes = self._look, self._series.changes(earlier, later)
        fell = look.moved(changes, TRUE, Move.FELL) & ~_may_hide_jackpot(look, later.count)
        fell &= later.count >= SIZES[0]
        pairs = _Pairs(
            earlier, later, look.moved(changes, PROXY, Move.ROSE), -changes.high[:, TRUE]
        )
        return pairs[fell]
