"""Finding the first pair of windows that shows hacking, and testing that pair again later."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.columns import Flags, Floats, Ints
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import WindowPair
from proxy_audit.stats.changes import Changes
from proxy_audit.stats.constants import RECOVERED_SHARE
from proxy_audit.stats.windows import Noise, Windows


@dataclass(frozen=True)
class WindowPairs:
    """Pairs of windows, one a row, with the tolerances that they were tested at."""

    earlier: Windows
    later: Windows
    tolerances: Floats

    def __len__(self) -> int:
        return len(self.earlier)

    def __getitem__(self, rows: Ints | slice) -> "WindowPairs":
        return WindowPairs(self.earlier[rows], self.later[rows], self.tolerances[rows])

    def followed_by(self, other: "WindowPairs") -> "WindowPairs":
        return WindowPairs(
            Windows.concatenate([self.earlier, other.earlier]),
            Windows.concatenate([self.later, other.later]),
            np.concatenate([self.tolerances, other.tolerances]),
        )

    def hacks(self, alpha: float, noise: Noise) -> "WindowPairs":
        """Those in which the true return fell and the proxy rose, the clearest first."""
        a, b = self.earlier.as_earlier(alpha, noise), self.later.as_later(alpha, noise)
        change = Changes(a, b, self.tolerances)
        rows = np.flatnonzero(change.fell[:, TRUE] & change.rose[:, PROXY])
        rows = rows[np.argsort(-change.fall[rows, TRUE], kind="stable")]
        return WindowPairs(a, b, self.tolerances)[rows]

    def pair(self) -> WindowPair:
        return WindowPair(self.earlier.window(0), self.later.window(0))


def first_hack(
    earlier: Windows,
    later: Windows,
    untested: Flags,
    tolerances: Floats,
    noise: Noise,
    alpha: float,
) -> WindowPairs | None:
    """`tolerances` and `noise` have a row for each of `later`."""
    # Intervals are costly, so screen with the means, and then with the intervals that the
    # earlier windows were made with. A wider range of returns can only have widened those.
    half = np.sqrt(0.5)
    peak = earlier.mean[:, TRUE] - half * earlier.down[:, TRUE]
    base = earlier.mean[:, PROXY] + half * earlier.up[:, PROXY]
    fallen = later.mean[:, TRUE] + tolerances[:, TRUE]
    risen = later.mean[:, PROXY] - tolerances[:, PROXY]
    rows = np.flatnonzero(untested & (fallen < peak.max()) & (risen > base.min()))
    if not len(rows):
        return None
    later = later[rows].as_later(alpha, noise[rows])
    fallen = fallen[rows] + half * later.up[:, TRUE]
    risen = risen[rows] - half * later.down[:, PROXY]
    suspects = np.flatnonzero((fallen < peak.max()) & (risen > base.min()))
    after, before = np.nonzero(
        (fallen[suspects, None] < peak)
        & (risen[suspects, None] > base)
        & (later.start[suspects, None] >= earlier.end)
    )
    if not len(after):
        return None
    after = suspects[after]
    pairs = WindowPairs(earlier[before], later[after], tolerances[rows[after]])
    hacks = pairs.hacks(alpha, noise[rows[after]])
    return hacks[hacks.later.end.argmin(0, keepdims=True)] if hacks else None


def first_recovery(
    hack: WindowPair,
    later: Windows,
    untested: Flags,
    tolerances: Floats,
    noise: Noise,
    alpha: float,
) -> Windows | None:
    """The first window that shows the true return to be back at the hack's peak."""
    peak, trough = hack.earlier.true, hack.later.true
    bar = max(peak.low, trough.mean + RECOVERED_SHARE * (peak.mean - trough.mean))
    bars = bar - tolerances[:, TRUE]
    if not (rows := untested & (later.mean[:, TRUE] > bars)).any():
        return None
    later = later[rows].as_later(alpha, noise[rows])
    return later[later.low[:, TRUE] > bars[rows]][:1] or None
