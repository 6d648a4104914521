"""This module searches for the smallest change of weights that passes the test of prices.

It starts from the current reward. A mispriced behaviour says which weights are at fault, and each
way of moving one is tested in its turn, with the smallest changes first. All other weights stay
exactly as they are. A part is one named term of the reward.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.repairing.finishing import (
    HEADROOM,
    at_the_old_scale,
    needed_moves,
    with_some_guidance,
)
from proxy_audit.repairing.fitting import EMPHASIS, correlation, fitted, targets
from proxy_audit.repairing.mispricing import Mispricing, PriceTest
from proxy_audit.repairing.moves import Action, Move, Rules
from proxy_audit.repairing.penalty_sizes import short_of_idling, with_light_penalties

LARGEST_CHANGE = 18
"""The sizes of a repair's moves add up to at most this. Removing one part has a size of 2."""
BEAM = 4
"""Of the failed changes of each size, the search builds on this many that follow the truth best."""
CLOSER = 4
"""A part is not removed if reducing it leaves this many times less of the truth unexplained."""
SMALLEST_GAIN = 0.002
"""A fitted weight has to raise the reward's correlation with the truth by at least this much."""


@dataclass(frozen=True)
class Change:
    """A `Change` is a set of moves with the weights that they lead to, and the test's result."""

    moves: tuple[Move, ...]
    weights: Floats
    fit: float
    """This is the correlation of the new reward with the true return."""
    failure: Mispricing | None


def smallest_change(test: PriceTest, keep: Collection[str]) -> Change | None:
    """Return the smallest change that passes the test, or None if none is found.

    If the current weights pass, the change has no moves. The parts in `keep` are never moved.
    """
    rules = Rules(test, keep)
    products = test.experience.policies.products(EMPHASIS)
    aims = targets(test.experience)

    def drops_too_much(change: Change, target: Floats) -> bool:
        """Return whether a removed part counts for so much that it should only be reduced."""
        reduced = [
            Move(x.part, Action.REDUCE, test.current[x.part], 0) if x.action is Action.REMOVE else x
            for x in change.moves
        ]
        weights = fitted(products, target, test.current, reduced)
        unexplained = 1 - correlation(products, change.weights, target) ** 2
        if_reduced = 1 - correlation(products, weights, target) ** 2
        is_far_closer = unexplained > max(CLOSER * if_reduced, SMALLEST_GAIN)
        # What is left of an exploited part has to be far from paying for the hack again.
        beyond = np.where(change.weights == 0, HEADROOM * weights, weights)
        return is_far_closer and not (test.first_failure(weights) or test.first_failure(beyond))

    def tested(moves: tuple[Move, ...], fit_to_beat: float) -> Change | None:
        """Fit and test the moves. The result is None if they are not worth building on."""
        failed = None
        for target in aims:
            weights = short_of_idling(test, fitted(products, target, test.current, moves))
            # All changes are ranked by the same target, which is the middle one under limits.
            fit = correlation(products, weights, aims[len(aims) // 2])
            if fit < fit_to_beat or _is_only_the_opposite(weights, test.current):
                continue
            change = Change(moves, weights, fit, test.first_failure(weights))
            if change.failure is None:
                return None if drops_too_much(change, target) else change
            if failed is None or fit > failed.fit:
                failed = change
        return failed

    unchanged = tested((), -np.inf)
    level = [unchanged] if unchanged else []
    waiting: dict[int, dict[frozenset[Move], float]] = defaultdict(dict)
    for size in range(LARGEST_CHANGE + 1):
        for moves, fit_to_beat in waiting.pop(size, {}).items():
            change = tested(tuple(sorted(moves, key=lambda move: move.part)), fit_to_beat)
            if change:
                level.append(change)
        level.sort(key=lambda change: -change.fit)
        for change in level:
            if change.failure is None:
                return _finished(test, change, may_rescale=not keep)
        for change in level[:BEAM]:
            assert change.failure is not None
            moved = {move.part for move in change.moves}
            for move in rules.moves(change.failure, change.weights, is_the_hack=not moved):
                if move.part not in moved:
                    is_fitted = move.action is not Action.REMOVE
                    fit_to_beat = change.fit + SMALLEST_GAIN if is_fitted else -np.inf
                    waiting[size + move.action.size][frozenset((*change.moves, move))] = fit_to_beat
        level = []
    return None


def _finished(test: PriceTest, change: Change, may_rescale: bool) -> Change:
    """Return a change that has passed the test, made as gentle as the test allows."""
    moves, weights = needed_moves(test, change.moves, change.weights)
    weights = with_light_penalties(test, moves, weights)
    weights = with_some_guidance(test, moves, weights)
    if may_rescale:
        weights = at_the_old_scale(test, weights)
    moves, weights = needed_moves(test, moves, weights)
    return replace(change, moves=tuple(moves), weights=weights)


def _is_only_the_opposite(weights: Floats, current: Floats) -> bool:
    """Return whether the weights reverse some part, and keep or add nothing to go with it."""
    keeps_a_sign = (weights * current > 0).any()
    pays_a_new_part = weights[current == 0].any()
    return bool(weights.any() and not (keeps_a_sign or pays_a_new_part))
