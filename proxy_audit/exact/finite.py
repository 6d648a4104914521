"""Finite sets of policies, given by their visit counts: section 5.2 of Skalse et al."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.errors import AuditError
from proxy_audit.exact.array_checks import finite_array
from proxy_audit.exact.feasibility import TINY, chain, solve, span
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.stats.ranking import ranks

MOST_ORDERINGS = 50_000
MOST_POLICIES = 64


@dataclass(frozen=True, eq=False)
class Ordering:
    ranks: tuple[int, ...]
    """Of each policy, from 0 for the worst. Equal ranks tie."""
    reward: Floats
    """One that yields it, shaped as a policy's visit counts are."""

    @property
    def strict(self) -> bool:
        return len(set(self.ranks)) == len(self.ranks)

    def describe(self, names: Sequence[str] | None = None) -> str:
        names = names or [f"p{index}" for index in range(len(self.ranks))]
        return " < ".join(
            " = ".join(name for name, rank in zip(names, self.ranks, strict=True) if rank == level)
            for level in range(max(self.ranks) + 1)
        )

    def __str__(self) -> str:
        return self.describe()


class _VisitCounts:
    """Visit counts as points of size about 1, and a basis of their differences."""

    def __init__(self, visits: ArrayLike) -> None:
        array = finite_array("visits", visits)
        if array.ndim < 2 or not array.size:
            raise AuditError(f"visits needs a row for each policy, but its shape is {array.shape}.")
        self.shape = array.shape[1:]
        self.size = float(np.abs(array).max()) or 1.0
        self.points = array.reshape(len(array), -1) / self.size
        self.basis = span(self.points - self.points[0])

    def ranked_by(self, reward: ArrayLike) -> tuple[Floats, Ints]:
        """The part of a reward that tells these policies apart, and the ranks that it gives."""
        flat = finite_array("reward", reward).ravel()
        if flat.size != self.points.shape[1]:
            raise AuditError(
                f"reward has {flat.size} entries, but a policy has {self.points.shape[1]} counts."
            )
        order = ranks(self.points @ flat, 1e-11 * np.abs(flat).max())
        return flat @ self.basis.T @ self.basis * bool(order.any()), order


def orderings(
    visits: ArrayLike, strict: bool = False, non_negative: bool = False
) -> list[Ordering]:
    """List every ordering of the policies that some reward represents, the all-equal one included.

    Returns:
        The orderings, each with its `ranks` and a `reward` that gives them.
    """
    policies = _VisitCounts(visits)
    _require_few_orderings(len(policies.points), len(policies.basis))
    basis = np.eye(policies.points.shape[1]) if non_negative else policies.basis
    points = policies.points @ basis.T
    found = [(np.zeros(1, np.int64), np.zeros(len(basis)))]
    for count in range(2, len(points) + 1):
        grown: list[tuple[Ints, Floats]] = []
        for known, _ in found:
            before = len(grown)
            for place in range(0, 2 * known.max() + 3, 1 + strict):  # even: a gap, odd: a tie
                level = place // 2
                order = np.append(known + (known >= level) * (place % 2 == 0), level)
                reward = solve(*chain(points[:count], order), non_negative)
                if reward is not None:
                    grown.append((order, reward))
                elif len(grown) > before and not non_negative:
                    break  # the places that a new policy can take are neighbours
        found = grown
    return [
        Ordering(tuple(order.tolist()), (reward @ basis / policies.size).reshape(policies.shape))
        for order, reward in found
    ]


def _require_few_orderings(policies: int, dimension: int) -> None:
    if policies <= MOST_POLICIES:
        weak = [1]
        for n in range(1, policies + 1):
            weak.append(sum(math.comb(n, k) * weak[n - k] for k in range(1, n + 1)))
        faces = 2**dimension * math.comb(math.comb(policies, 2), max(dimension - 1, 0))
        if min(weak[-1], faces) <= MOST_ORDERINGS:
            return
    raise AuditError(
        f"{policies} policies in {dimension} dimensions are past the limit of {MOST_POLICIES} "
        f"policies and {MOST_ORDERINGS:,} possible orderings. List fewer, or ask about one "
        "reward with compare(), simplification() or unhackable_proxy()."
    )


def simplification(visits: ArrayLike, reward: ArrayLike) -> Floats | None:
    """A non-trivial simplification of `reward`, or None if there is none.

    This is Theorem 3 with the affine dimension of the visit counts in place of the linear one.
    """
    policies = _VisitCounts(visits)
    aim, order = policies.ranked_by(reward)
    rises, ties = chain(policies.points, order)
    if not order.any():
        return None
    fixed = span(np.vstack([ties, aim / np.linalg.norm(aim)]))
    free = span(policies.basis - policies.basis @ fixed.T @ fixed, 1e-6)
    if not len(free):
        return None
    # Turn the reward, keeping its ties, until the first two neighbours meet.
    closing = rises @ free[0] / (rises @ aim)
    return (aim - free[0] / closing[np.argmax(np.abs(closing))]).reshape(np.shape(reward))


def unhackable_proxy(visits: ArrayLike, reward: ArrayLike) -> Floats | None:
    """A non-trivial reward, unhackable with `reward` but not equivalent to it (Theorem 2)."""
    if (simpler := simplification(visits, reward)) is not None:
        return simpler
    policies = _VisitCounts(visits)
    aim, order = policies.ranked_by(reward)
    rises, ties = chain(policies.points, order)
    if not len(tied := span(ties)):
        return None
    # Break a tie, too gently to reverse anything.
    step = np.min(rises @ aim / (np.abs(rises @ tied[0]) + TINY), initial=np.abs(aim).max() or 1)
    return (aim + tied[0] * step / 2).reshape(np.shape(reward))
