"""This module studies how rewards can rank a finite set of policies, given their visit counts.

It follows section 5.2 of Skalse et al.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.errors import AuditError
from proxy_audit.exact.array_checks import finite_array
from proxy_audit.exact.feasibility import TINY, chain, solve, span
from proxy_audit.exact.mdp import RELATIVE_TIE
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.stats.ranking import ranks

MOST_ORDERINGS = 50_000
MOST_POLICIES = 64


@dataclass(frozen=True, eq=False)
class Ordering:
    """An `Ordering` is a ranking of some policies, with a reward that produces the ranking."""

    ranks: tuple[int, ...]
    """These are the ranks of the policies, from 0 for the worst. Tied policies share a rank."""
    reward: Floats
    """This reward gives the policies their ranks. It has the shape of one policy's visit counts."""

    @property
    def strict(self) -> bool:
        """Return whether no two policies tie."""
        return len(set(self.ranks)) == len(self.ranks)

    def describe(self, names: Sequence[str] | None = None) -> str:
        """Write the policies out from worst to best, as in "p2 < p0 = p1"."""
        names = names or [f"p{index}" for index in range(len(self.ranks))]
        levels = []
        for level in range(max(self.ranks) + 1):
            tied = [name for name, rank in zip(names, self.ranks, strict=True) if rank == level]
            levels.append(" = ".join(tied))
        return " < ".join(levels)

    def __str__(self) -> str:
        return self.describe()


class _VisitCounts:
    """This class holds the visit counts of some policies as `points`, scaled to be at most 1.

    `basis` spans the differences between the points. Only the part of a reward that lies in that
    span affects how the reward ranks the policies.
    """

    def __init__(self, visits: ArrayLike) -> None:
        array = finite_array("visits", visits)
        if array.ndim < 2 or not array.size:
            raise AuditError(f"visits needs a row for each policy, but its shape is {array.shape}.")
        self.shape = array.shape[1:]
        self.size = float(np.abs(array).max()) or 1.0
        self.points = array.reshape(len(array), -1) / self.size
        self.basis = span(self.points - self.points[0])

    def ranked_by(self, reward: ArrayLike) -> tuple[Floats, Ints]:
        """Return the reward projected onto `basis`, and the ranks that it gives the policies."""
        flat = finite_array("reward", reward).ravel()
        if flat.size != self.points.shape[1]:
            raise AuditError(
                f"reward has {flat.size} entries, but a policy has {self.points.shape[1]} counts."
            )
        order = ranks(self.points @ flat, RELATIVE_TIE * np.abs(flat).max())
        if not order.any():
            return np.zeros_like(flat), order
        return flat @ self.basis.T @ self.basis, order


def orderings(
    visits: ArrayLike, strict: bool = False, non_negative: bool = False
) -> list[Ordering]:
    """List every ordering that some reward gives the policies, including the one where all tie.

    Args:
        visits: Each row holds the discounted visit counts of one policy.
        strict: If true, only orderings without ties are listed.
        non_negative: If true, only rewards without negative entries are allowed.

    Returns:
        Each ordering has the policies' `ranks` and a `reward` that gives those ranks.
    """
    policies = _VisitCounts(visits)
    _require_few_orderings(len(policies.points), len(policies.basis))
    basis = np.eye(policies.points.shape[1]) if non_negative else policies.basis
    points = policies.points @ basis.T
    # Start with the first policy alone, and add one policy at a time.
    found = [(np.zeros(1, np.int64), np.zeros(len(basis)))]
    for count in range(2, len(points) + 1):
        grown = []
        for known, _ in found:
            grown += _extensions(points[:count], known, strict, non_negative)
        found = grown
    return [
        Ordering(tuple(order.tolist()), (reward @ basis / policies.size).reshape(policies.shape))
        for order, reward in found
    ]


def _extensions(
    points: Floats, known: Ints, strict: bool, non_negative: bool
) -> list[tuple[Ints, Floats]]:
    """Return every way in which a reward can fit one more policy into an ordering.

    `points` are the policies' visit counts, and `known` ranks all of them but the last. Each
    result holds the ranks of all the policies, and a reward that gives those ranks.
    """
    candidates = []
    top = known.max()
    for level in range(top + 2):
        moved_up = np.where(known >= level, known + 1, known)
        candidates.append(np.append(moved_up, level))
        if not strict and level <= top:
            candidates.append(np.append(known, level))  # The new policy ties with this level.
    found: list[tuple[Ints, Floats]] = []
    for order in candidates:
        rises, ties = chain(points, order)
        reward = solve(rises, ties, non_negative)
        if reward is not None:
            found.append((order, reward))
        elif found and not non_negative:
            break  # The places that the new policy can take lie next to each other.
    return found


def _require_few_orderings(policies: int, dimension: int) -> None:
    """Raise an error if the policies may have too many orderings to list."""
    if policies <= MOST_POLICIES:
        # Each pair of policies ties on a hyperplane of rewards, and each face is one ordering.
        hyperplanes = math.comb(policies, 2)
        most_faces = 2**dimension * math.comb(hyperplanes, max(dimension - 1, 0))
        if min(_rankings_with_ties(policies), most_faces) <= MOST_ORDERINGS:
            return
    raise AuditError(
        f"{policies} policies in {dimension} dimensions are past the limit of {MOST_POLICIES} "
        f"policies and {MOST_ORDERINGS:,} possible orderings. List fewer, or ask about one "
        "reward with compare(), simplification() or unhackable_proxy()."
    )


def _rankings_with_ties(items: int) -> int:
    """Count the ways to rank this many items if ties are allowed."""
    counts = [1]
    for n in range(1, items + 1):
        counts.append(sum(math.comb(n, k) * counts[n - k] for k in range(1, n + 1)))
    return counts[-1]


def simplification(visits: ArrayLike, reward: ArrayLike) -> Floats | None:
    """Return a reward that ranks the policies as `reward` does, but with more ties.

    Each row of `visits` holds the discounted visit counts of one policy. The result is None if ties
    can be added only by making all the policies tie. This is Theorem 3 of Skalse et al., except
    that it uses the dimension spanned by the differences between the visit counts, not by the
    counts themselves.
    """
    policies = _VisitCounts(visits)
    direction, order = policies.ranked_by(reward)
    if not order.any():
        return None
    rises, ties = chain(policies.points, order)
    fixed = span(np.vstack([ties, direction / np.linalg.norm(direction)]))
    free = span(policies.basis - policies.basis @ fixed.T @ fixed, floor=1e-6)
    if not len(free):
        return None
    # Turn the reward, keeping its ties, until the first two neighbouring policies meet.
    turn = free[0]
    closing_rates = rises @ turn / (rises @ direction)
    fastest = closing_rates[np.argmax(np.abs(closing_rates))]
    return (direction - turn / fastest).reshape(np.shape(reward))


def unhackable_proxy(visits: ArrayLike, reward: ArrayLike) -> Floats | None:
    """Return a reward that ranks the policies differently from `reward`, yet reverses no pair.

    Such a reward can only add ties or break them. Each row of `visits` holds the discounted visit
    counts of one policy. A reward under which all the policies tie does not count, and the result
    is None if no other reward qualifies. This is Theorem 2 of Skalse et al.
    """
    simpler = simplification(visits, reward)
    if simpler is not None:
        return simpler
    policies = _VisitCounts(visits)
    direction, order = policies.ranked_by(reward)
    rises, ties = chain(policies.points, order)
    tie_breakers = span(ties)
    if not len(tie_breakers):
        return None
    # Break a tie, but too gently to reverse any pair.
    turn = tie_breakers[0]
    steps_that_reverse = rises @ direction / (np.abs(rises @ turn) + TINY)
    size = np.abs(direction).max() or 1
    step = np.min(steps_that_reverse, initial=size)
    return (direction + turn * step / 2).reshape(np.shape(reward))
