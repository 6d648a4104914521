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
from proxy_audit.repairing.fitting import DIGITS, EMPHASIS, correlation, fitted, targets
from proxy_audit.repairing.mispricing import Mispricing, PriceTest
from proxy_audit.repairing.moves import Action, Move, Rules
from proxy_audit.stats.regression import rounded

LARGEST_CHANGE = 18
"""The sizes of a repair's moves add up to at most this. Removing one part has a size of 2."""
BEAM = 4
"""Of the failed changes of each size, the search builds on this many that follow the truth best."""
LARGEST_GROWTH = 2
"""A reward that had one part is scaled down if its standard deviation grows by more than this."""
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

    def tested(moves: tuple[Move, ...], fit_to_beat: float) -> Change | None:
        """Fit and test the moves. The result is None if they add nothing to the fit."""
        failed = None
        for target in aims:
            weights = fitted(products, target, test.current, moves)
            # All changes are ranked by the same target, which is the middle one under limits.
            fit = correlation(products, weights, aims[len(aims) // 2])
            if fit < fit_to_beat or _is_only_the_opposite(weights, test.current):
                continue
            change = Change(moves, weights, fit, test.first_failure(weights))
            if change.failure is None:
                return change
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
                change = _without_needless_moves(test, change)
                return change if keep else _at_the_old_scale(test, change)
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


def _without_needless_moves(test: PriceTest, change: Change) -> Change:
    """Undo moves one at a time, as long as the weights still pass."""
    for move in change.moves:
        weights = change.weights.copy()
        weights[move.part] = test.current[move.part]
        if test.first_failure(weights) is None:
            others = tuple(each for each in change.moves if each is not move)
            return _without_needless_moves(test, replace(change, moves=others, weights=weights))
    return change


def _at_the_old_scale(test: PriceTest, change: Change) -> Change:
    """Scale the weights down if new parts have outgrown a reward that had only one part.

    No other part then has a weight to keep, and a learner's settings suit the old scale.
    """
    deviation = test.experience.policies.deviation
    before = deviation(test.current)
    after = deviation(change.weights)
    is_paid = test.current != 0
    stays = is_paid.sum() == 1 and (change.weights == test.current)[is_paid].all()
    if not (stays and after > LARGEST_GROWTH * before > 0):
        return change
    scaled = rounded(change.weights * rounded(np.array([before / after]), 1), DIGITS)
    return change if test.first_failure(scaled) else replace(change, weights=scaled)


def _is_only_the_opposite(weights: Floats, current: Floats) -> bool:
    """Return whether the weights reverse some part, and keep or add nothing to go with it."""
    keeps_a_sign = (weights * current > 0).any()
    pays_a_new_part = weights[current == 0].any()
    return bool(weights.any() and not (keeps_a_sign or pays_a_new_part))
