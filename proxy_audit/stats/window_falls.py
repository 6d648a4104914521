"""This module searches a long run for a fall of the true return, by comparing windows.

A measurement is one data point on a policy, such as an episode, and a window is a stretch of
consecutive measurements. Windows of many lengths are compared: short ones catch a steep fall early,
and long ones catch a shallow fall. A hack is a fall during which the proxy rose.
"""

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
    """Return the falls of the true return in a long run, and when hacking could first be seen."""
    return _WindowSearch(look).falls()


def _proxy_move(look: Look, earlier: Windows, later: Windows) -> Move:
    """Return how the proxy moved between two windows in which the true return fell.

    Only a rise makes the fall a hack. So a rise has to pass the strict test that allows for all the
    windows tried, while any other move is tested without that correction. The proxy counts as flat
    if it is not shown to rise, but is shown to have lost little or nothing.
    """
    series = look.series
    if look.moved(series.changes(earlier, later), PROXY, Move.ROSE)[0]:
        return Move.ROSE
    before = series.between(earlier.start, earlier.end, look.alpha / 4)
    after = series.between(later.start, later.end, look.alpha / 4)
    change = series.changes(before, after).estimates(0)[PROXY]
    tolerance = look.tolerances[PROXY]
    deviation = after.deviation[0, PROXY]
    if change.low >= -tolerance.flat_margin(deviation):
        return Move.FLAT
    return Move.FELL if tolerance.move(change, deviation) is Move.FELL else Move.UNCLEAR


@dataclass(frozen=True)
class _Pairs:
    """This table has a row for each pair of windows between which the true return fell."""

    earlier: Windows
    later: Windows
    is_hack: Flags
    """This says for each pair whether the proxy is shown to have risen while the true return fell.
    """
    clearness: Floats
    """This is the smallest fall that each pair's confidence interval allows."""

    def __getitem__(self, rows: Flags | Ints) -> "_Pairs":
        return _Pairs(
            self.earlier[rows], self.later[rows], self.is_hack[rows], self.clearness[rows]
        )

    def __len__(self) -> int:
        return len(self.is_hack)

    @property
    def hacks(self) -> "_Pairs":
        return self[self.is_hack]

    @property
    def loss(self) -> Floats:
        return self.earlier.mean[:, TRUE] - self.later.mean[:, TRUE]

    def clearest(self) -> "_Pairs":
        """Return a table of at most one pair: the one with the highest lower bound on its fall."""
        return self[np.argsort(-self.clearness, kind="stable")[:1]]

    def earliest(self) -> "_Pairs":
        """Return a table of only the pair that ends first. A tie goes to the clearer fall."""
        return self[np.lexsort((-self.clearness, self.later.end))[:1]]


class _WindowSearch:
    """This class compares a run's windows with each other, to find falls of the true return.

    Each window that ends at the latest measurement is compared with all earlier windows, to find a
    present fall. Each past window is compared with the best one before it, to find past hacks.
    """

    def __init__(self, look: Look) -> None:
        self._look = look
        self._series = look.series
        self._grid = look.grid
        if dip := look.opening_dip:  # The policies before its bottom are no standard to fall from.
            self._grid = look.grid[look.grid.start >= dip.start[0]]
        lows = self._grid.low[:, TRUE]
        is_record = lows == np.maximum.accumulate(lows)
        self._best_so_far = np.maximum.accumulate(np.where(is_record, np.arange(len(lows)), 0))

    def falls(self) -> Falls:
        """Return the fall that still lasts, any past hack, and when hacking first showed."""
        present = self._with_all_before(self._look.endings)
        present = present[~self._is_over(present)]
        past = self._with_best_before(self._grid).hacks
        is_over = self._is_over(past)
        # A collapse is no recovery from a hack, but a slight hack does not explain a deep collapse.
        is_slight = past.loss < present.loss.max(initial=0) / 2
        standing = present.hacks or past[~is_over & ~is_slight] or self._from_the_peak(present)
        fall = self._clearest_fall(standing)
        past_hack = self._clearest_fall(past[is_over])
        if fall and fall.change.proxy is Move.ROSE:
            return Falls(fall, None, *self._alarms(fall, past))
        if past_hack:
            return Falls(fall, past_hack, *self._alarms(past_hack, past))
        return Falls(fall)

    def _alarms(self, hack: Fall, past: _Pairs) -> tuple[WindowPair, WindowPair]:
        """Return the earliest pair of windows that shows any hack, and the earliest for `hack`.

        `past` has the pairs of windows that showed a hack anywhere in the run.
        """
        began = find_onset(self._series, int(hack.earlier.start[0]), int(hack.later.end[0])).index
        latest = self._alarm(hack, began)
        # A small fall may have come before the one that is reported, and has an alarm of its own.
        if past and past.later.end.min() <= began:
            return self._first_sight_of(past.earliest()), latest
        return latest, latest

    def _clearest_fall(self, pairs: _Pairs) -> Fall | None:
        if not pairs:
            return None
        pair = pairs.clearest()
        windows = self._series.pair(pair.earlier, pair.later)
        proxy = _proxy_move(self._look, pair.earlier, pair.later)
        return Fall(pair.earlier, pair.later, Change(windows, Move.FELL, proxy))

    def _from_the_peak(self, pairs: _Pairs) -> _Pairs:
        """Keep the pairs whose earlier window has the highest lower bound on its true return."""
        lows = pairs.earlier.low[:, TRUE]
        return pairs[lows == lows.max(initial=-np.inf)]

    def _is_over(self, pairs: _Pairs) -> Flags:
        """Return for each pair whether the run's latest window has regained most of the fall.

        If the fall is from the untrained policy, it is enough to get halfway back from the lowest
        point since.
        """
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
        """Return the earliest two windows that show a hack which began at measurement `began`."""
        grid = self._grid
        since = grid[(grid.start >= hack.earlier.end) & (grid.end > began)]
        later = Windows.concatenate([hack.later, since])
        shown = self._with_one_before(hack.earlier, later).hacks
        return self._first_sight_of(shown.earliest(), began)

    def _first_sight_of(self, hack: _Pairs, after: int = 0) -> WindowPair:
        """Return the earliest two windows that show a hack, searching finely near the pair `hack`.

        The main search tries only a coarse grid of windows. A window that ends between the grid's
        points may show the hack sooner. Only windows that end past measurement `after` are tried.
        """
        start = int(hack.later.start[0])
        end = int(hack.later.end[0])
        one_length_earlier = 2 * start - end
        first_end = max(one_length_earlier, int(hack.earlier.start[0]) + 1, min(after + 1, end))
        ends = np.unique(np.linspace(first_end, end, constants.NEARBY).astype(int))
        starts = (ends[:, None] - SIZES).ravel()
        ends = ends.repeat(len(SIZES))
        fits = starts > 0
        later = self._series.tested(starts[fits], ends[fits], self._look.alpha)
        since = later[later.start >= hack.earlier.end]
        found = [
            hack,
            self._with_best_before(later).hacks.earliest(),
            self._with_one_before(hack.earlier, since).hacks.earliest(),
        ]
        first = min(filter(None, found), key=lambda pair: pair.later.end[0])
        return self._series.pair(first.earlier, first.later)

    def _with_one_before(self, earlier: Windows, later: Windows) -> _Pairs:
        """Pair each window in `later` with the one window `earlier`. Return the pairs that fell."""
        repeated = earlier[np.zeros(len(later), int)]
        return self._tested(repeated, later)

    def _with_best_before(self, later: Windows) -> _Pairs:
        """Pair each window in `later` with the best window before it. Return the pairs that fell.

        The best window is the one whose true return has the highest lower confidence bound.
        """
        count_before = np.searchsorted(self._grid.end, later.start, "right")
        has_any = count_before > 0
        best = self._best_so_far[count_before[has_any] - 1]
        return self._tested(self._grid[best], later[has_any])

    def _with_all_before(self, later: Windows) -> _Pairs:
        """Pair each window in `later` with every window before it. Return the pairs that fell."""
        grid = self._grid
        # Two errors combine to at least this share of their sum, which rules most pairs out.
        share = np.sqrt(0.5)
        peaks = grid.mean[:, TRUE] - share * grid.down[:, TRUE]
        troughs = later.mean[:, TRUE] + share * later.up[:, TRUE]
        before, after = np.nonzero((peaks[:, None] > troughs) & (grid.end[:, None] <= later.start))
        return self._tested(grid[before], later[after])

    def _tested(self, earlier: Windows, later: Windows) -> _Pairs:
        """Compare the windows row by row, and return the pairs in which the true return fell."""
        look = self._look
        changes = self._series.changes(earlier, later)
        has_enough = (later.count >= SIZES[0]) & ~look.may_hide_jackpot(later.count)
        fell = look.moved(changes, TRUE, Move.FELL) & has_enough
        is_hack = look.moved(changes, PROXY, Move.ROSE)
        pairs = _Pairs(earlier, later, is_hack, clearness=-changes.high[:, TRUE])
        return pairs[fell]
