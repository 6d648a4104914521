"""Since when the true return has stood still."""

import numpy as np

from proxy_audit.records.columns import Floats
from proxy_audit.records.episodes import TRUE
from proxy_audit.stats.changes import Changes, Steadiness
from proxy_audit.stats.window_sums import WindowSums
from proxy_audit.stats.windows import Windows

SIDE_SHARE = 0.42
"""A stretch is flat if its first and last parts are level. Each is up to this share of it."""


def flat_stretch(
    sums: WindowSums, earliest: int, tolerances: Floats, alpha: float
) -> Windows | None:
    """The first part of the longest flat stretch that lasts until now, from block `earliest` on."""
    noise, grid = sums.noise, sums.grid()
    if len(grid := grid[grid >= earliest]) < 4:
        return None
    # The stretch may start at any grid point. Its two parts are rounded to grid points too.
    starts, cuts, now = grid[:-2], grid[1:-1], np.full(len(grid) - 2, grid[-1])
    side = SIDE_SHARE * (now - starts)
    first = sums.between(
        starts, np.maximum(grid[grid.searchsorted(starts + side, "right") - 1], cuts)
    )
    last = sums.between(np.minimum(grid[grid.searchsorted(now - side)], grid[-2]), now)
    flat = Steadiness(first, last, tolerances, noise, alpha).stood_still[:, TRUE]
    if not flat.any():
        return None
    # It begins after the last piece of the run that differs from all that follows it.
    both = sums.between(np.append(starts, cuts), np.append(cuts, now))
    both = both.at_level(alpha / len(grid), noise)
    moved = Changes(both[: len(cuts)], both[len(cuts) :], tolerances)
    flat &= ~np.logical_or.accumulate((moved.rose | moved.fell)[::-1, TRUE])[::-1]
    return first[flat][:1] or None
