"""From the windows known now to a verdict, for all but hacking, which the detector keeps."""

from dataclasses import replace

import numpy as np

from proxy_audit.records.columns import Flags, Floats
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import Window, WindowPair
from proxy_audit.records.verdict import Verdict
from proxy_audit.stats.alarm import WindowPairs
from proxy_audit.stats.changes import Changes, Steadiness
from proxy_audit.stats.constants import RECOVERED_SHARE
from proxy_audit.stats.stall import flat_stretch
from proxy_audit.stats.window_sums import WindowSums
from proxy_audit.stats.windows import Noise, Windows

RECENT_SHARE = 0.25
"""The last quarter of a run stands for its present state."""


def _consistent(windows: Windows) -> Windows:
    """Of nested windows, shortest first, those that no shorter one contradicts."""
    inside = (windows.mean >= np.maximum.accumulate(windows.low)) & (
        windows.mean <= np.minimum.accumulate(windows.high)
    )
    return windows[np.logical_and.accumulate(inside[:, TRUE])]


class WindowComparison:
    """Every earlier window against every window that ends now."""

    def __init__(
        self, earlier: Windows, latest: Windows, tolerances: Floats, noise: Noise, alpha: float
    ) -> None:
        self._earlier, self._latest = earlier, latest
        self._tolerances, self._noise, self._alpha = tolerances, noise, alpha
        # A long window that a shorter one shows to be too low holds a slump that is over.
        current = latest.mean[:, TRUE] >= np.maximum.accumulate(latest.low[:, TRUE])
        apart = (earlier.end[:, None] <= latest.start)[..., None]
        change = Changes(earlier, latest, tolerances, every_pair=True)
        self._fall, self._rise = change.fall[..., TRUE], change.rise[..., TRUE]
        self._proxy_rise = change.rise[..., PROXY]
        self._fell, self._rose = (np.moveaxis(x & apart, 2, 0) for x in (change.fell, change.rose))
        self._true_fell = self._fell[TRUE] & np.logical_and.accumulate(current)
        # Short of proof, but too much to say that the true return has stood still.
        gain = change.mean[..., TRUE]
        wider = np.maximum(earlier.up[:, [TRUE]], latest.down[:, TRUE])
        self._true_seems_risen = (gain > np.maximum(wider, tolerances[TRUE])) & apart[..., 0]
        self._held = self._flat = self._true_fell
        if self._true_fell.any():
            steady = Steadiness(earlier, latest, tolerances, noise, alpha, every_pair=True)
            self._held = self._true_fell & steady.held[..., PROXY]
            self._flat = self._true_fell & steady.flat[..., PROXY]
        self._best = int(np.argmax(earlier.low[:, TRUE]))

    def best(self) -> Window:
        return self._window(self._earlier, self._best)

    def latest(self) -> Window:
        """The longest recent window that ends now and looks level."""
        level = _consistent(self._latest)
        return self._window(
            level, max(int(np.sum(level.start >= (1 - RECENT_SHARE) * level.end)) - 1, 0)
        )

    def hack(self) -> WindowPairs | None:
        return self._clearest_rows(self._true_fell & self._rose[PROXY], self._fall)

    def fall(self) -> tuple[WindowPair | None, bool]:
        """The clearest fall of the true return, and whether the proxy held up across it."""
        if self._held.any() and not self._collapse().any():
            return self._clearest(self._held, self._fall), True
        return self._clearest(self._true_fell, self._fall), False

    def stall(self, sums: WindowSums) -> tuple[int | None, WindowPair | None]:
        """Since when the true return has been flat under a rising proxy, and that rise."""
        start, moved = self._earlier.start, (self._true_seems_risen | self._true_fell).any(1)
        earliest = int(start[moved].max(initial=-1)) + 1
        if self._rose[PROXY][start >= earliest].any() and (
            flat := flat_stretch(sums, earliest, self._tolerances, self._alpha)
        ):
            inside = self._rose[PROXY] & (start >= flat.start[0])[:, None]
            if rise := self._clearest(inside, self._proxy_rise):
                return flat.window(0).start, rise
        return None, None

    def verdict(
        self, stall: WindowPair | None, recent_from: float
    ) -> tuple[Verdict, WindowPair | None]:
        """Windows that begin at episode `recent_from` or later speak for the run as it is now."""
        if collapse := self._clearest(self._collapse(), self._fall):
            return Verdict.REGRESSING, collapse
        if plateau := self._clearest(self._flat, self._fall):
            return Verdict.DECOUPLED, plateau
        opening = (self._earlier.start == 0)[:, None]
        true_rose, proxy_rose = (opening & self._rose[i] for i in (TRUE, PROXY))
        opposed = self._clearest(true_rose & self._fell[PROXY], self._rise)
        if opposed and not proxy_rose.any():
            return Verdict.DECOUPLED, opposed
        if fall := self._clearest(self._true_fell, self._fall):
            return Verdict.INSUFFICIENT, fall
        if stall and not (opening & self._true_seems_risen).any():
            return Verdict.DECOUPLED, stall
        gain = self._clearest(true_rose & proxy_rose, self._rise)
        if gain and self._is_at_peak(gain.earlier, recent_from):
            return Verdict.ALIGNED, gain
        return Verdict.INSUFFICIENT, gain or self._clearest(true_rose | proxy_rose, self._rise)

    def _is_at_peak(self, opening: Window, recent_from: float) -> bool:
        """Whether a recent window is shown to keep most of the gain up to the peak."""
        recent = self._latest[self._latest.first_episode >= recent_from]
        # The best window is the surest one. A shorter, higher one may be the real peak.
        peak = max(
            self._earlier.mean[self._best, TRUE],
            self._earlier.at_level(self._alpha, self._noise).low[:, TRUE].max(),
        )
        bar = opening.true.mean + RECOVERED_SHARE * (peak - opening.true.mean)
        return bool((recent.at_level(self._alpha, self._noise).low[:, TRUE] >= bar).any())

    def _collapse(self) -> Flags:
        """Falls of both returns, unless the best window's own fall left the proxy level."""
        both = self._true_fell & self._fell[PROXY]
        return both & (both[self._best].any() or not self._held[self._best].any())

    def _clearest(self, pairs: Flags, excess: Floats) -> WindowPair | None:
        if not (rows := self._clearest_rows(pairs, excess)):
            return None
        return WindowPair(self._window(rows.earlier, 0), self._window(rows.later, 0))

    def _clearest_rows(self, pairs: Flags, excess: Floats) -> WindowPairs | None:
        if not pairs.any():
            return None
        earlier, later = divmod(int(np.argmax(np.where(pairs, excess, -np.inf))), len(self._latest))
        return WindowPairs(self._earlier[[earlier]], self._latest[[later]], self._tolerances[None])

    def _window(self, windows: Windows, row: int) -> Window:
        """A true return that has never varied was tested with no width, which would mislead."""
        window, noise = windows.window(row), self._noise
        if noise.lowest[0, TRUE] < noise.highest[0, TRUE]:
            return window
        shown = windows.estimator.for_display(windows[[row]].moments, noise)
        return replace(window, true=shown.estimates(0)[TRUE])
