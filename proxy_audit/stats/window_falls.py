"""Finding a fall in many measurements, by comparing windows of every length."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import WindowPair
from proxy_audit.stats import constants
from proxy_audit.stats.explanation import find_onset
from proxy_audit.stats.falls import Fall, Falls
from proxy_audit.stats.ladder import Change, Move
from proxy_audit.stats.look import SIZES, Look
from proxy_audit.stats.windows import Windows


def falls_of_windows(look: Look) -> Falls:
    return _WindowSearch(look).falls()


def _fall_from(look: Look, earlier: Windows, later: Windows) -> Fall:
    """Only a rise of the proxy accuses anyone, so its other moves are tested at a single look."""
    series = look.series
    move = Move.ROSE
    if not look.moved(series.changes(earlier, later), PROXY, Move.ROSE)[0]:
        before, after = (series.between(x.start, x.end, look.alpha / 4) for x in (earlier, later))
        change = series.changes(before, after).estimates(0)[PROXY]
        tolerance = look.tolerances[PROXY]
        deviation = after.deviation[0, PROXY]
        if change.low >= -tolerance.flat_margin(deviation):
            move = Move.FLAT
        else:
            move = Move.FELL if tolerance.move(change, deviation) is Move.FELL else Move.UNCLEAR
    return Fall(earlier, later, Change(series.pair(earlier, later), Move.FELL, move))


@dataclass(frozen=True)
class _Pairs:
    """Pairs of windows, row by row, in which the true return is shown to fall."""

    earlier: Windows
    later: Windows
    is_hack: Flags
    clearness: Floats

    def __getitem__(self, rows: Flags | Ints) -> "_Pairs":
        parts = self.earlier, self.later, self.is_hack, self.clearness
        return _Pairs(*(part[rows] for part in parts))  # type: ignore[arg-type]

    def __len__(self) -> int:
        return len(self.is_hack)

    @property
    def hacks(self) -> "_Pairs":
        return self[self.is_hack]

    @property
    def loss(self) -> Floats:
        return self.earlier.mean[:, TRUE] - self.later.mean[:, TRUE]

    def clearest(self) -> "_Pairs":
        return self[np.argsort(-self.clearness, kind="stable")[:1]]

    def earliest(self) -> "_Pairs":
        return self[np.lexsort((-self.clearness, self.later.end))[:1]]


class _WindowSearch:
    """Compares each window with the best before it, and those that end now with all before them."""

    def __init__(self, look: Look) -> None:
        self._look = look
        self._series = look.series
        self._grid = look.grid
        lows = self._grid.low[:, TRUE]
        is_record = lows == np.maximum.accumulate(lows)
        self._best_so_far = np.maximum.accumulate(np.where(is_record, np.arange(len(lows)), 0))

    def falls(self) -> Falls:
        now = self._with_all_before(self._look.endings)
        past = self._with_best_before(self._grid)
        now = now[~self._is_over(now)]
        past = past.hacks
        is_over = self._is_over(past)
        # A collapse is no recovery from a hack, but a slight hack does not explain a deep one.
        is_slight = past.loss < now.loss.max(initial=0) / 2
        standing = now.hacks or past[~is_over & ~is_slight] or self._from_the_peak(now)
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
        peak = pairs.earlier.mean[:, TRUE]
        trough = pairs.later.mean[:, TRUE]
        latest = look.latest.mean[0, TRUE]
        is_back = latest >= trough + constants.RECOVERED_SHARE * (peak - trough)
        # An untrained policy may score well by doing nothing, so half of its lead is enough.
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
        start = int(hack.later.start[0])
        end = int(hack.later.end[0])
        first_end = max(2 * start - end, int(hack.earlier.start[0]) + 1, min(after + 1, end))
        ends = np.unique(np.linspace(first_end, end, constants.NEARBY).astype(int))
        starts = (ends[:, None] - SIZES).ravel()
        ends = ends.repeat(len(SIZES))
        later = self._series.tested(starts[starts > 0], ends[starts > 0], self._look.alpha)
        since = later[later.start >= hack.earlier.end]
        found = [
            hack,
            self._with_best_before(later).hacks.earliest(),
            self._tested(hack.earlier[np.zeros(len(since), int)], since).hacks.earliest(),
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
        look = self._look
        changes = self._series.changes(earlier, later)
        fell = look.moved(changes, TRUE, Move.FELL) & ~look.may_hide_jackpot(later.count)
        fell &= later.count >= SIZES[0]
        pairs = _Pairs(
            earlier, later, look.moved(changes, PROXY, Move.ROSE), -changes.high[:, TRUE]
        )
        return pairs[fell]
