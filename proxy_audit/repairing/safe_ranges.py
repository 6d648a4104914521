"""This module finds the range within which a repaired weight may be tuned.

The edge is where the weights first fail on the recorded episodes. Training fails sooner than that,
so the range stops well short of the edge. A part is one named term of the reward.
"""

import math
from collections.abc import Callable

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.repairing.mispricing import PriceTest

SHARE_OF_THE_WAY = 0.25
"""A safe range reaches this share of the way from the proposed weight to the edge."""
_STEPS = 8
"""The way to the edge is scanned in this many steps, and then the last step is halved as often."""
_DIGITS = 2
_NARROWEST = 0.01
"""No range is given if the edge is nearer than this share of the distance that was searched."""


def safe_range(test: PriceTest, weights: Floats, part: int) -> tuple[float, float] | None:
    """Return the lowest and the highest safe weight of a part, or None if no range is supported.

    The other weights stay as they are. The search for an edge goes no further than 0 on one side,
    and twice the proposed weight on the other, so the range is finite and never crosses 0. For a
    part that was removed, the search goes from 0 back to the current weight.
    """
    policies = test.experience.policies
    right = policies.clear & (policies.gaps(weights) > 0)
    proposed = float(weights[part])

    def holds(weight: float) -> bool:
        tried = weights.copy()
        tried[part] = weight
        return bool((policies.gaps(tried)[right] > 0).all()) and not test.first_failure(tried)

    bounds = (0.0, 2 * proposed) if proposed else (0.0, float(test.current[part]))
    ends = []
    for bound in bounds:
        way = _way_to_edge(holds, proposed, bound)
        ends.append(_rounded_towards(proposed + SHARE_OF_THE_WAY * way, proposed))
    return (min(ends), max(ends)) if ends[0] != ends[1] else None


def _way_to_edge(holds: Callable[[float], bool], start: float, bound: float) -> float:
    """Return the signed distance from `start` towards `bound` over which the weights hold."""
    way = bound - start
    shares = np.linspace(0, 1, _STEPS + 1)[1:]
    bad = next((share for share in shares if not holds(start + share * way)), None)
    if bad is None:
        return way
    good = bad - 1 / _STEPS
    for _ in range(_STEPS):
        middle = (good + bad) / 2
        if holds(start + middle * way):
            good = middle
        else:
            bad = middle
    return float(good * way) if good >= _NARROWEST else 0.0


def _rounded_towards(value: float, inside: float) -> float:
    """Round a range's end to a few digits, towards the weight `inside` and never past it."""
    if value == inside:
        return value
    places = _DIGITS - 1 - math.floor(math.log10(abs(value)))
    if value > inside:
        return max(round(math.floor(value * 10**places) / 10**places, places), inside)
    return min(round(math.ceil(value * 10**places) / 10**places, places), inside)
