"""This module says how far penalties may grow before a policy does better by doing nothing.

A record seldom holds an idle policy, because the old reward did not pay for one. So its returns are
worked out from how each part behaves. A part is one named term of the reward.
"""

import math

import numpy as np

from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.repairing.behaviours import Behaviour
from proxy_audit.repairing.experience import Experience

LEAD_TO_KEEP = 0.25
"""As penalties grow, good behaviour must keep this share of its lead in pay over doing nothing."""


class Idling:
    """This class compares good behaviour with doing nothing, under heavier penalties."""

    def __init__(self, experience: Experience, current: Floats, guards: Flags) -> None:
        parts = experience.parts
        length = experience.length[experience.rows]
        rates = parts / length[:, None]

        self._experience = experience
        self._current = current
        self._length = float(length.max())
        self._lowest = np.take_along_axis(rates, np.abs(rates).argmin(0)[None], 0)[0] * self._length
        is_constant = np.isclose(rates, rates[0], atol=0).all(0)
        self._is_inescapable = (is_constant | experience.counts_in_time_outs) & ~guards

    def behaviour(self, weights: Floats) -> Behaviour:
        """Return the behaviour of doing nothing for as long as the longest episode lasted.

        It gets the parts that are the same on every step. It escapes other penalties, except for
        those that the true return counts, such as a distance to the goal. Those are charged at the
        lowest rate on record. Its true return is unknown, and is given as NaN.
        """
        is_charged = self._is_inescapable & self._experience.penalties(weights)
        parts = np.where(self._experience.is_steady | is_charged, self._lowest, 0)
        return Behaviour("doing nothing", parts, math.nan, False, self._length)

    def growth(self, weights: Floats) -> Floats:
        """Return the change in weight by which each penalty has grown, and 0 for other parts."""
        before = np.where(self._current * weights > 0, self._current, 0)
        has_grown = self._experience.penalties(weights) & (np.abs(weights) > np.abs(before))
        return np.where(has_grown & ~self._experience.is_steady, weights - before, 0)

    def room(self, good: Behaviour, weights: Floats) -> float:
        """Return the multiple of the penalties' growth at which `good` loses too much of its lead.

        The weights are too heavy if the result is below 1. It is infinite if the growth does not
        favour doing nothing, or if `good` had no lead to lose.
        """
        growth = self.growth(weights)
        apart = good.parts - self.behaviour(weights).parts
        lead = apart @ (weights - growth)
        lost = -apart @ growth
        if lead <= 0 or lost <= 0:
            return math.inf
        return float((1 - LEAD_TO_KEEP) * lead / lost)
