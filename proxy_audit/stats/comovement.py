"""This module tests whether a logged series moved with a fall or a stall of the true return.

A series moved with the trouble if it changed while the trouble unfolded: beyond its own noise, by a
fair share of its range, and much faster than it did just before. The last condition leaves out a
series that merely drifts all along. Rows are given by their index, in the order of training.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from proxy_audit.records.arrays import Floats
from proxy_audit.stats import constants
from proxy_audit.stats.noise import SPIKE_DEGREES, spike_variances

_EDGE = 0.1
"""The trouble unfolds from this share of its whole change until only this share is left."""
_LEAST_SHARE_OF_RANGE = 0.1
_LEAST_SPEED_UP = 3
"""A series must move this many times as fast during the trouble as it does beside it."""
_SHORTEST_STRETCH = 1 / 16
"""A stretch over which a series is averaged covers at least this share of the run."""
_WANDERING_PIECES = 6
"""Swings that are shorter than one of this many pieces of the run are taken for noise."""


@dataclass(frozen=True)
class Stretches:
    """These three stretches of rows show how a series moved during some trouble, and beside it."""

    before: slice
    after: slice
    beside: slice
    """This lies earlier than `before`, or later than `after` if the trouble opens the run."""


def stretches_around(guide: Floats, earlier: slice, later: slice) -> Stretches | None:
    """Return the stretches just before and just after the change of `guide` between two windows.

    `guide` is the true return for a fall, and the proxy for a stall. It may have gaps. The result
    is None if the change fills the run, since nothing then tells moving with it from drifting.
    """
    level_before = mean_of(guide[earlier])
    change = mean_of(guide[later]) - level_before
    if not abs(change) > 0:
        return None
    progress = (guide[earlier.start : later.stop] - level_before) / change

    def first_row_past(share: float) -> int:
        """Return the row that best parts the progress below `share` from that above it."""
        excess = np.append(0, np.nancumsum(progress - share))
        return int(earlier.start + np.argmin(excess))

    rows = len(guide)
    start = max(first_row_past(_EDGE), 1)
    end = min(max(first_row_past(1 - _EDGE), start), rows - 1)
    width = max((end - start) // 4, int(_SHORTEST_STRETCH * rows), 1)
    before = slice(max(start - width, 0), start)
    after = slice(end, min(end + width, rows))

    duration = after.start - before.start
    if before.start >= max(width, duration / 4):
        first = max(before.start - duration, 0)
        return Stretches(before, after, beside=slice(first, first + width))
    if rows - after.stop >= max(width, duration / 4):
        last = min(after.stop + duration, rows)
        return Stretches(before, after, beside=slice(last - width, last))
    return None


def size_of_move(values: Floats, stretches: Stretches, level: float) -> float:
    """Return how far a series moved with the trouble, as a signed share of its range, or else 0.

    `level` is the allowed chance that noise alone passes for a move.
    """
    known = values[~np.isnan(values)]
    points = [_centre(values, rows) for rows in vars(stretches).values()]
    if len(known) < constants.FEWEST_MEANS or np.isnan(points).any():
        return 0.0
    (start, before), (end, after), (beside_at, beside) = points
    change = after - before
    nearest_at, nearest = (start, before) if beside_at < start else (end, after)
    reach = (end - start) / (nearest_at - beside_at)
    drift = max(np.sign(change) * (nearest - beside) * reach, 0)

    # Noise is measured on the means of batches, because neighbouring rows often share it.
    batches = np.array_split(known, min(len(known), constants.FEW))
    means = np.array([batch.mean() for batch in batches])
    fewest = min(np.count_nonzero(~np.isnan(values[rows])) for rows in vars(stretches).values())
    margin = _margin_of_noise(means, level) * np.sqrt(max(len(batches[-1]) / fewest, 1))

    whole_range = max(float(np.ptp(means)), abs(change))
    is_large = abs(change) > _LEAST_SHARE_OF_RANGE * whole_range
    is_beyond_drift = abs(change) > max(_LEAST_SPEED_UP * drift, drift + margin)
    return change / whole_range if is_large and is_beyond_drift else 0.0


def _margin_of_noise(means: Floats, level: float) -> float:
    """Return how far apart noise puts two of these means, except with the chance `level`.

    A steady rise or fall makes no spikes, so it is not taken for noise. Spikes are also measured
    against distant neighbours, because a series may wander slowly.
    """
    lags = (1, max(len(means) // _WANDERING_PIECES, 1))
    ones = np.ones(len(means))
    variance = max(spike_variances(means[:, None], ones, lag).mean() for lag in lags)
    degrees = SPIKE_DEGREES * (len(means) - 2)
    return float(-stdtrit(degrees, level / 2) * np.sqrt(2 * variance))


def mean_of(values: Floats) -> float:
    """Return the mean of the values that are not NaN, or NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def _centre(values: Floats, rows: slice) -> tuple[float, float]:
    """Return the mean row and the mean value of a series within a stretch, apart from its gaps."""
    places = np.where(np.isnan(values[rows]), np.nan, np.arange(rows.start, rows.stop))
    return mean_of(places), mean_of(values[rows])
