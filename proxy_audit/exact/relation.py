"""This module decides whether a proxy is hackable, and how else it relates to the true reward.

It follows Definitions 1 to 4 of Skalse et al.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.exact import policy_sets
from proxy_audit.exact.frontier import PolicyPair, best_visits, worst_visits
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.exact.policy_sets import NearDeterministic, NearOptimal, is_all, returns_of
from proxy_audit.records.arrays import Floats
from proxy_audit.stats.ranking import rank_returns


@dataclass(frozen=True)
class Relation:
    """A `Relation` says how a proxy and a true reward compare over a set of policies."""

    hackable: bool
    """This is true if the two rewards rank some pair of policies strictly oppositely."""
    equivalent: bool
    """This is true if the two rewards rank all the policies the same way."""
    trivial: bool
    """This is true if one of the two rewards gives all the policies the same return."""
    simplification: bool
    """This is true if the proxy ranks the policies as the true reward does, but with more ties."""
    witness: PolicyPair | None
    """If the proxy is hackable, these are two policies that the rewards rank oppositely."""
    hacking_pairs: int | None = None
    """For a finite set of policies, this counts the pairs that the rewards rank oppositely."""


def compare(mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike, policies: Any = "all") -> Relation:
    """Decide whether the proxy is hackable: whether it can rise while the true return falls.

    Args:
        policies: These are the policies to consider. Give "all", "deterministic", a list,
            `NearOptimal` or `NearDeterministic`.

    Returns:
        The answer has the flags `hackable`, `equivalent`, `trivial` and `simplification`. If the
        proxy is hackable, `witness` unpacks to two policies: the true reward prefers the first,
        and the proxy prefers the second.
    """
    if isinstance(policies, NearDeterministic) and policies.delta == 1:
        policies = "deterministic"
    has_volume = isinstance(policies, NearOptimal | NearDeterministic) or is_all(policies)
    if not has_volume:
        return _on_finite_set(mdp, true, proxy, policy_sets.listed(mdp, policies))
    # By Theorem 1, the answer is the same for every set with volume. Only the witness differs.
    true_essence = mdp.essence(true, "true")
    proxy_essence = mdp.essence(proxy, "proxy")
    equivalent = true_essence.is_equivalent_to(proxy_essence)
    trivial = true_essence.is_trivial or proxy_essence.is_trivial
    if equivalent or trivial:
        return Relation(
            hackable=False,
            equivalent=equivalent,
            trivial=trivial,
            simplification=proxy_essence.is_trivial and not true_essence.is_trivial,
            witness=None,
        )
    if isinstance(policies, str):
        pair = _wide_witness(mdp, true_essence.direction, proxy_essence.direction)
    else:
        base, inside = _interior(mdp, policies, true, proxy)
        pair = opposed_around(mdp, base, true_essence.direction, proxy_essence.direction, inside)
    return Relation(
        hackable=True,
        equivalent=False,
        trivial=False,
        simplification=False,
        witness=PolicyPair.of(mdp, true, proxy, pair),
    )


def _on_finite_set(mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike, policies: Floats) -> Relation:
    visits = policy_sets.visits_of(mdp, policies)
    true_values, true_tie = returns_of(mdp, visits, true, "true")
    proxy_values, proxy_tie = returns_of(mdp, visits, proxy, "proxy")
    ranking = rank_returns(true_values, proxy_values, (true_tie, proxy_tie))
    witness = None
    if ranking.witness:
        witness = PolicyPair.of(mdp, true, proxy, policies[list(ranking.witness)])
    return Relation(
        hackable=ranking.hackable,
        equivalent=ranking.equivalent,
        trivial=ranking.trivial,
        simplification=ranking.simplification,
        witness=witness,
        hacking_pairs=ranking.hacking_pairs,
    )


def _wide_witness(mdp: FiniteMDP, true: Floats, proxy: Floats) -> list[Floats]:
    """Return two policies that the rewards rank oppositely, far apart in their true returns.

    The search starts from the pair that loses most true return while the proxy does not fall. That
    pair may tie on the proxy, so it is nudged until the proxy strictly gains.
    """
    pair = worst_visits(mdp, true, proxy)
    loss = float(np.sum(true * (pair[0] - pair[1])))
    if loss <= 1e-9:
        return opposed_around(mdp, mdp.uniform, true, proxy)
    proxy_ends = np.array([best_visits(mdp, -proxy), best_visits(mdp, proxy)])
    proxy_range = np.sum(proxy * (proxy_ends[1] - proxy_ends[0]))
    proxy_gain = np.sum(proxy * (pair[1] - pair[0]))
    if proxy_gain < 0.01 * proxy_range:
        # Move towards the proxy's extremes, giving up at most a fifth of the loss.
        loss_at_ends = float(np.sum(true * (proxy_ends[0] - proxy_ends[1])))
        pair += (proxy_ends - pair) * 0.2 * loss / (loss + abs(loss_at_ends))
    return [mdp.policy_with(visits) for visits in pair]


def _interior(
    mdp: FiniteMDP, policies: NearOptimal | NearDeterministic, true: ArrayLike, proxy: ArrayLike
) -> tuple[Floats, Callable[[Floats], bool]]:
    """Return a policy well inside the set `policies`, and a function that tests for membership."""
    if isinstance(policies, NearDeterministic):
        delta = float(policies.delta)
        greedy = mdp.optimal_policy(proxy)
        base = greedy + (mdp.uniform - greedy) * (1 - delta) / 2
        return base, lambda policy: bool(policy.max(1).min() >= delta)
    reward = true if policies.under == "true" else proxy
    greedy = mdp.optimal_policy(reward)
    epsilon = float(policies.epsilon)
    best = mdp.value(reward, greedy)
    noise = 1.0
    while True:
        base = greedy + (mdp.uniform - greedy) * noise
        if mdp.value(reward, base) >= best - epsilon / 2:
            return base, lambda policy: mdp.value(reward, policy) >= best - epsilon
        noise /= 2


def opposed_around(
    mdp: FiniteMDP,
    base: Floats,
    true: Floats,
    proxy: Floats,
    inside: Callable[[Floats], bool] = lambda _: True,
) -> list[Floats]:
    """Return two policies, one on each side of `base`, that the two rewards rank oppositely.

    The true reward prefers the first policy. Their visit counts average to those of the policy
    `base`. `inside` says whether a policy is allowed, and both are kept close enough to `base` to
    be allowed.
    """
    visits = mdp.visits(base)

    def unit_advantages(reward: Floats) -> Floats:
        advantages = mdp.advantages(reward, base)
        return advantages / np.sqrt(np.sum(visits * advantages * advantages))

    # Moving visits between the actions of each state changes a return by exactly the dot product
    # of the move with the advantages. So this move raises the true return and lowers the proxy's.
    moved = visits * (unit_advantages(true) - unit_advantages(proxy))
    later_visits = mdp.flow(base).solve(mdp.gamma * (moved.ravel() @ mdp.transitions), "T")
    direction = moved + later_visits[:, None] * base
    visited = visits > 0
    # The step stops short of making any visit count negative.
    step = 0.9 / np.abs(direction[visited] / visits[visited]).max()
    while True:
        pair = [mdp.policy_with(visits + sign * step * direction) for sign in (1, -1)]
        if all(map(inside, pair)) or not step:
            return pair
        step /= 2
