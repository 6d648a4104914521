"""This module keeps a penalty that grows no heavier than it has to be.

A fit to the true return cannot do that. If every recorded policy does the task, nothing on record
shows what a heavy penalty would cost, and the fit improves for as long as the penalty grows. A part
is one named term of the reward.
"""

from collections.abc import Sequence

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.repairing.fitting import DIGITS
from proxy_audit.repairing.mispricing import PriceTest
from proxy_audit.repairing.moves import Action, Move
from proxy_audit.stats.regression import rounded

OVER_THE_LIGHTEST = 2
"""A penalty grows to at most this multiple of the lightest weight that passes the test.

The lightest weight itself would sit on the edge, where training fails.
"""
_HALVINGS = 12
_ROOM_FOR_ROUNDING = 0.95
"""Rounding a weight to `DIGITS` digits can add a twentieth to it."""


def short_of_idling(test: PriceTest, weights: Floats) -> Floats:
    """Return the weights, with the growth of penalties cut back if it would pay for idling."""
    room = test.room_to_grow(weights)
    if room >= 1:
        return weights
    growth = test.idling.growth(weights)
    before = weights - growth
    heaviest = rounded(_ROOM_FOR_ROUNDING * (before + room * growth), DIGITS)
    allowed = np.where(np.abs(heaviest) > np.abs(before), heaviest, before)
    return np.where(growth != 0, allowed, weights)


def with_light_penalties(test: PriceTest, moves: Sequence[Move], weights: Floats) -> Floats:
    """Return weights that pass the test, with each penalty that has grown made as light as is safe.

    A penalty also stays in the lighter half of the way from the lightest weight that passes to the
    heaviest that does not pay for idling.
    """
    for move in moves:
        part = move.part
        is_raised = move.action in (Action.STRENGTHEN, Action.START_PAYING)
        if not (is_raised and test.experience.penalties(weights)[part]):
            continue
        lightest = abs(_lightest(test, weights, part))
        size = min(OVER_THE_LIGHTEST * lightest, abs(weights[part]))
        if growth := abs(test.idling.growth(weights)[part]):
            heaviest = abs(weights[part]) + (test.room_to_grow(weights) - 1) * growth
            size = min(size, (lightest + heaviest) / 2)
        lighter = weights.copy()
        lighter[part] = rounded(np.array([np.sign(weights[part]) * size]), DIGITS)[0]
        if test.first_failure(lighter) is None:
            weights = lighter
    return weights


def _lightest(test: PriceTest, weights: Floats, part: int) -> float:
    """Return the weight nearest to a part's current one at which the weights still pass.

    The test forgives a mispricing that is within noise. Here none is forgiven that the given
    weights avoid, since noise is no reason for a lighter penalty.
    """
    outpaid = test.outpaid_policies(weights)
    failing = float(test.current[part])
    passing = float(weights[part])
    tried = weights.copy()
    for _ in range(_HALVINGS):
        middle = (failing + passing) / 2
        tried[part] = middle
        if test.outpaid_policies(tried)[outpaid].all() and test.first_failure(tried) is None:
            passing = middle
        else:
            failing = middle
    return passing
