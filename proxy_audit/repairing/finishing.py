"""This module makes a change of weights that has passed the test as gentle as it can be.

Each step keeps the weights passing. A part is one named term of the reward.
"""

from collections.abc import Sequence

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.repairing.fitting import DIGITS
from proxy_audit.repairing.mispricing import PriceTest
from proxy_audit.repairing.moves import Action, Move
from proxy_audit.stats.regression import rounded

GUIDING_SHARES = (0.3, 0.1)
"""A bonus that a new part replaces keeps one of these shares of its weight, if that is safe."""
HEADROOM = 2
"""What is left of an exploited part is safe if this multiple of it passes the test too."""
LARGEST_GROWTH = 2
"""A reward that had one part is scaled down if its standard deviation grows by more than this."""


def needed_moves(
    test: PriceTest, moves: Sequence[Move], weights: Floats
) -> tuple[Sequence[Move], Floats]:
    """Undo moves one at a time while the weights still pass. Return the rest, and their weights."""
    for move in moves:
        undone = weights.copy()
        undone[move.part] = test.current[move.part]
        if test.first_failure(undone) is None:
            return needed_moves(test, [each for each in moves if each is not move], undone)
    return moves, weights


def with_some_guidance(test: PriceTest, moves: Sequence[Move], weights: Floats) -> Floats:
    """Give some weight back to a bonus that was removed in favour of a part that the wrapper adds.

    The added part says nothing of how to reach the goal, so the bonus may be all that leads a new
    policy there.
    """
    if not any(move.action is Action.ADD for move in moves):
        return weights
    is_bonus = test.experience.policies.parts.mean(0) * test.current > 0
    removed = np.where(is_bonus & (weights == 0), test.current, 0)
    for share in GUIDING_SHARES:
        guided = weights + rounded(share * removed, DIGITS)
        beyond = weights + HEADROOM * share * removed
        if not (test.first_failure(guided) or test.first_failure(beyond)):
            return guided
    return weights


def at_the_old_scale(test: PriceTest, weights: Floats) -> Floats:
    """Scale the weights down if new parts have outgrown a reward that had only one part.

    No other part then has a weight to keep, and a learner's settings suit the old scale.
    """
    before = test.experience.policies.deviation(test.current)
    after = test.experience.policies.deviation(weights)
    is_paid = test.current != 0
    stays = is_paid.sum() == 1 and (weights == test.current)[is_paid].all()
    if not (stays and after > LARGEST_GROWTH * before > 0):
        return weights
    factor = rounded(np.array([before / after]), 1)
    scaled = rounded(factor * weights, DIGITS)
    return weights if test.first_failure(scaled) else scaled
