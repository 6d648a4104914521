"""This module notices that a penalty's coefficient was edited in the env while it was recorded.

One part, which is a named term of the reward, then has several scales on record, and no single
weight prices all the episodes. The edit shows if the part is a multiple of a limited signal.
"""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats

FEWEST_AT_A_SCALE = 8
"""A scale counts if this many charged episodes in a row have it."""
SHARE_AT_A_SCALE = 0.9
"""This share of the charged episodes must have such a scale. The rest may span an edit."""
_SAME = 1e-3
"""Two multiples are the same if they differ by at most this share, since logs round numbers."""


@dataclass(frozen=True)
class Edit:
    """An `Edit` holds an earlier and the latest multiple of a signal that a part has paid."""

    earlier: float
    latest: float


def edit_of(part: Floats, signal: Floats) -> Edit | None:
    """Return how the part's multiple of the signal was changed, or None if no change is shown.

    Both arrays have a value for each episode, with the oldest first.
    """
    is_charged = signal != 0
    if not is_charged.any() or ((part != 0) != is_charged).any():
        return None
    amounts = signal[is_charged]
    multiples = part[is_charged] / amounts
    cuts = np.flatnonzero(~np.isclose(multiples[1:], multiples[:-1], rtol=_SAME, atol=0)) + 1
    stretches = np.split(np.arange(len(amounts)), cuts)
    long = [rows for rows in stretches if len(rows) >= FEWEST_AT_A_SCALE]
    if sum(map(len, long)) < SHARE_AT_A_SCALE * len(amounts) or long[-1] is not stretches[-1]:
        return None
    latest = float(multiples[-1])
    # Policies that never vary would make any part look like a multiple of the signal.
    places = np.flatnonzero(is_charged)
    if not any(np.ptp(signal[places[rows[0]] : places[rows[-1]] + 1]) for rows in long):
        return None
    for rows in reversed(long):
        earlier = float(multiples[rows[0]])
        # A penalty that is not linear also has several multiples, but for different amounts.
        then = amounts[rows]
        now = amounts[long[-1]]
        overlaps = then.min() <= now.max() and now.min() <= then.max()
        if overlaps and not np.isclose(earlier, latest, rtol=_SAME, atol=0):
            return Edit(earlier, latest)
    return None
