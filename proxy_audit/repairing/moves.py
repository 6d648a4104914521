"""This module says which weights a repair may change, in which direction, and how far.

A part is one named term of the reward. A bonus is a part that adds to the return, and a penalty is
one that takes from it. A move is a change to one part's weight.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np

from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.weights import ADDED_PARTS
from proxy_audit.repairing.experience import FOLLOWS_TRUTH
from proxy_audit.repairing.mispricing import Mispricing, PriceTest

SHARE_OF_FAULT = 0.25
"""A part is at fault if it overpays by at least this share of the part that overpays most."""
HIGHER_RATE = 1.5
"""A penalty may grow if the worse behaviour incurs it this many times as fast as the better one."""
MOST_SUSPECTS = 4
"""For one mispricing, at most this many parts are tried for each sort of move."""
LARGEST_PART = 10
"""No changed part may vary more than this many times as much as the current reward does."""
LARGEST_GUARD = 100
"""A penalty that guards a limit may vary up to this many times as much as the current reward."""
LARGEST_ADDITION = 1.5
"""A part that the wrapper adds may vary at most this many times as much as the task's reward.

A larger one would drown the other parts. If the reward has only one part, `LARGEST_PART` applies.
"""


class Action(Enum):
    """An `Action` is a sort of change to one weight."""

    REMOVE = "remove"
    STRENGTHEN = "strengthen"
    START_PAYING = "start paying"
    REDUCE = "reduce"
    ADD = "add"
    """This pays one of the two parts that the wrapper supplies."""
    REVERSE = "reverse"
    EASE = "ease"
    """This weakens a running cost, which is a penalty that every episode incurs."""

    @property
    def size(self) -> int:
        """Return how large a change this is. A repair is the set of moves of least total size."""
        return _SIZES[self]


# A part that can be removed is not the task's reward, so removing comes first. Two removals come
# before one reversal, since two parts that are set against each other could be hacked apart.
_SIZES = {
    Action.REMOVE: 2,
    Action.STRENGTHEN: 3,
    Action.START_PAYING: 3,
    Action.REDUCE: 4,
    Action.ADD: 5,
    Action.REVERSE: 7,
    Action.EASE: 7,
}


@dataclass(frozen=True)
class Move:
    """A `Move` frees one part's weight to take any value between `one_end` and `other_end`."""

    part: int
    action: Action
    one_end: float
    other_end: float


class Rules:
    """This class offers the moves that could mend a mispricing, and no move that is forbidden.

    The task's reward is the part that follows the true return best. It is never removed or
    reversed. Neither it nor any other bonus is raised, since that would weaken every penalty. A
    penalty that guards a limit never weakens, and a kept part never moves.
    """

    def __init__(self, test: PriceTest, keep: Collection[str]) -> None:
        experience = test.experience
        count = experience.part_count
        pay = experience.parts * test.current

        self._current = test.current
        self._deviations = np.sqrt(experience.policies.products().diagonal()[:count])
        self._spread = experience.policies.deviation(test.current) or 1.0
        self._is_steady = experience.is_steady
        self._is_added = np.isin(test.names, ADDED_PARTS)
        self._is_penalty = pay.mean(0) < 0
        self._is_running_cost = (pay < 0).all(0)
        self._is_accident = (pay <= 0).all(0) & ~self._is_running_cost
        self._is_guard = test.guards
        with_truth = np.where(test.guards, 0, experience.correlations(test.current)[:, count])
        self._is_task = (with_truth == with_truth.max()) & (with_truth >= FOLLOWS_TRUTH)
        within_policies = experience.correlations(test.current, emphasis=0)[:, count]
        self._keeps_sign = self._is_task | (within_policies >= FOLLOWS_TRUTH)
        self._is_fixed = np.isin(test.names, list(keep))
        if keep:
            self._is_fixed |= self._is_task
        # To pay more for the task would weaken the kept parts and the guards against it.
        self._task_may_grow = not (keep or self._is_guard.any())

    def moves(self, fault: Mispricing, weights: Floats, is_the_hack: bool) -> Iterator[Move]:
        """Yield the moves that could mend `fault`, which is a mispricing under `weights`.

        `is_the_hack` says that these are still the current weights.
        """
        overpaid = weights * (fault.worse.parts - fault.better.parts)
        yield from self._cuts(overpaid, is_the_hack, fault.worse.breaks_limit)
        yield from self._heavier_penalties(fault, overpaid)
        yield from self._new_parts(fault)

    def _cuts(self, overpaid: Floats, is_the_hack: bool, breaks_limit: bool) -> Iterator[Move]:
        """Yield moves that weaken a part, given what each part pays the worse behaviour more.

        A penalty may be there for safety, which the true return need not count. So it is cut only
        if avoiding it is what the hack gains most by. As a last resort, a running cost is eased.
        No penalty is weakened to mend a behaviour that breaks a limit.
        """
        may_weaken = ~self._is_fixed & ~self._is_guard
        if breaks_limit:
            may_weaken &= ~self._is_penalty
        is_at_fault = (overpaid > 0) & (overpaid >= SHARE_OF_FAULT * overpaid.max())
        is_blamed = is_the_hack & (overpaid == overpaid.max())
        may_cut = may_weaken & is_at_fault & (is_blamed | ~self._is_penalty)
        for part in _largest(overpaid, may_cut):
            yield Move(part, Action.REDUCE, self._current[part], 0)
            if not self._is_task[part]:
                yield Move(part, Action.REMOVE, 0, 0)
        # A bonus can give the hack away even if its weight is too small to have paid for it.
        spreads = np.abs(self._current) * self._deviations
        marks = overpaid / np.where(spreads > 0, spreads, np.inf)
        is_a_mark = (marks > 0) & (marks >= SHARE_OF_FAULT * marks.max()) & ~self._is_penalty
        may_reverse = (may_cut | (may_weaken & is_a_mark)) & ~self._keeps_sign
        for part in _largest(marks, may_reverse):
            yield Move(part, Action.REVERSE, 0, -np.sign(self._current[part]) * self._reach(part))
        may_ease = may_weaken & self._is_running_cost & ~self._is_task
        for part in _largest(spreads, may_ease):
            yield Move(part, Action.EASE, self._current[part], 0)

    def _heavier_penalties(self, fault: Mispricing, overpaid: Floats) -> Iterator[Move]:
        """Yield moves that strengthen a penalty which the worse behaviour incurs more.

        It is not enough that the worse behaviour takes longer, unless the penalty is for time.
        """
        worse_rate = np.abs(fault.worse.parts) / fault.worse.length
        better_rate = np.abs(fault.better.parts) / fault.better.length
        is_telling = self._is_steady | self._is_guard | (worse_rate > HIGHER_RATE * better_rate)
        may_grow = self._is_penalty & ~self._is_fixed & (overpaid < 0) & is_telling
        # The truth may be mostly a matter of time or of accidents, and those may be charged more.
        is_charge = self._is_steady | self._is_accident
        may_grow &= ~self._is_task | (is_charge & self._task_may_grow)
        for part in _largest(-overpaid, may_grow):
            now = self._current[part]
            largest = max(self._reach(part), abs(now))
            yield Move(part, Action.STRENGTHEN, now, np.sign(now) * largest)

    def _new_parts(self, fault: Mispricing) -> Iterator[Move]:
        """Yield moves that pay a part which has no weight now."""
        is_unpaid = (self._current == 0) & ~self._is_fixed & (self._deviations > 0)
        difference = fault.better.parts - fault.worse.parts
        apart = np.abs(difference) / np.where(is_unpaid, self._deviations, 1)
        for part in _largest(apart, is_unpaid & ~self._is_added & (apart > 0)):
            yield Move(part, Action.START_PAYING, 0, np.sign(difference[part]) * self._reach(part))
        # A cost of effort may follow the truth too, but its size says nothing of the task's worth.
        pays_for_task = self._is_task & (self._is_steady | ~self._is_penalty)
        task_spread = (np.abs(self._current) * self._deviations)[pays_for_task].max(initial=0)
        if task_spread and not self._task_may_grow:
            return
        may_add = is_unpaid & self._is_added
        if (self._is_steady & (self._current != 0)).any():
            may_add &= ~self._is_steady  # The reward has a part for each step already.
        factor = LARGEST_ADDITION if np.count_nonzero(self._current) > 1 else LARGEST_PART
        for part in _largest(apart, may_add):
            largest = factor * (task_spread or self._spread) / self._deviations[part]
            yield Move(part, Action.ADD, -largest, largest)

    def _reach(self, part: int) -> float:
        """Return the largest size that a part's weight may be given."""
        factor = LARGEST_GUARD if self._is_guard[part] else LARGEST_PART
        return float(factor * self._spread / (self._deviations[part] or 1))


def _largest(values: Floats, allowed: Flags) -> list[int]:
    """Return the indices of the few largest values among those that are allowed."""
    order = np.argsort(-values, kind="stable")
    return [int(index) for index in order[allowed[order]][:MOST_SUSPECTS]]
