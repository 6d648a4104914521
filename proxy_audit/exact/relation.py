"""Hackable, equivalent, trivial or a simplification: Definitions 1 to 4 of Skalse et al."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.exact import policy_sets
from proxy_audit.exact.frontier import PolicyPair, best_visits, same_direction, worst_visits
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.exact.policy_sets import NearDeterministic, NearOptimal, is_all, returns_of
from proxy_audit.records.arrays import Floats
from proxy_audit.stats.ranking import rank_returns


@dataclass(frozen=True)
class Relation:
    hackable: bool
    equivalent: bool
    trivial: bool
    """One of the two rewards gives every policy of the set the same value."""
    simplification: bool
    """The proxy reverses nothing, keeps every tie of the true reward and adds one."""
    witness: PolicyPair | None
    hacking_pairs: int | None = None
    """On a finite set, the pairs ranked oppositely."""


def compare(mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike, policies: Any = "all") -> Relation:
    """Decide whether the proxy is hackable over a set of policies.

    Args:
        policies: "all", "deterministic", a list, `NearOptimal` or `NearDeterministic`.

    Returns:
        `hackable`, `equivalent`, `trivial`, `simplification`, and a `witness`, which unpacks to the
        policy that the truth prefers and the other.
    """
    if isinstance(policies, NearDeterministic) and policies.delta == 1:
        policies = "deterministic"
    if not (isinstance(policies, NearOptimal | NearDeterministic) or is_all(policies)):
        return _on_finite_set(mdp, true, proxy, policy_sets.listed(mdp, policies))
    # Each of these sets has volume, so by Theorem 1 one test serves for all. The witness differs.
    aim = mdp.essence(true, "true")
    other = mdp.essence(proxy, "proxy")
    equivalent = same_direction(aim, other)
    trivial = not (aim[0].any() and other[0].any())
    if equivalent or trivial:
        return Relation(False, equivalent, trivial, bool(aim[0].any() and not other[0].any()), None)
    if isinstance(policies, str):
        pair = _wide_witness(mdp, aim[0], other[0])
    else:
        base, inside = _interior(mdp, policies, true, proxy)
        pair = opposed_around(mdp, base, aim[0], other[0], inside)
    return Relation(True, False, False, False, PolicyPair.of(mdp, true, proxy, pair))


def _on_finite_set(mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike, policies: Floats) -> Relation:
    visits = policy_sets.visits_of(mdp, policies)
    true_values, true_tie = returns_of(mdp, visits, true, "true")
    proxy_values, proxy_tie = returns_of(mdp, visits, proxy, "proxy")
    ranking = rank_returns(true_values, proxy_values, (true_tie, proxy_tie))
    witness = None
    if ranking.witness:
        witness = PolicyPair.of(mdp, true, proxy, policies[list(ranking.witness)])
    kinds = ranking.hackable, ranking.equivalent, ranking.trivial, ranking.simplification
    return Relation(*kinds, witness, ranking.hacking_pairs)


def _wide_witness(mdp: FiniteMDP, true: Floats, proxy: Floats) -> list[Floats]:
    """The worst hack, which may tie on the proxy, nudged until the proxy strictly gains."""
    pair = worst_visits(mdp, true, proxy)
    apart = np.array([best_visits(mdp, -proxy), best_visits(mdp, proxy)])
    loss, cost = (float(np.sum(true * (both[0] - both[1]))) for both in (pair, apart))
    if loss <= 1e-9:
        return opposed_around(mdp, mdp.uniform, true, proxy)
    if np.sum(proxy * (pair[1] - pair[0])) < 0.01 * np.sum(proxy * (apart[1] - apart[0])):
        pair += (apart - pair) * 0.2 * loss / (loss + abs(cost))
    return [mdp.policy_with(visits) for visits in pair]


def _interior(
    mdp: FiniteMDP, policies: NearOptimal | NearDeterministic, true: ArrayLike, proxy: ArrayLike
) -> tuple[Floats, Callable[[Floats], bool]]:
    """A policy well inside the set, and the test for belonging to it."""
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
    while mdp.value(reward, base := greedy + (mdp.uniform - greedy) * noise) < best - epsilon / 2:
        noise /= 2
    return base, lambda policy: mdp.value(reward, policy) >= best - epsilon


def opposed_around(
    mdp: FiniteMDP,
    base: Floats,
    true: Floats,
    proxy: Floats,
    inside: Callable[[Floats], bool] = lambda _: True,
) -> list[Floats]:
    """Two policies that the rewards rank oppositely, whose visit counts average to `base`'s.

    Moving visits between the actions of each state by E changes a return by exactly E · A, with
    A the advantages under `base`. E along the difference of the two unit A's raises one return
    and lowers the other.
    """
    visits = mdp.visits(base)
    advantages = [mdp.advantages(reward, base) for reward in (true, proxy)]
    first, second = (a / np.sqrt(np.sum(visits * a * a)) for a in advantages)
    moved = visits * (first - second)
    knock_on = mdp.flow(base).solve(mdp.gamma * (moved.ravel() @ mdp.transitions), "T")
    direction = moved + knock_on[:, None] * base
    visited = visits > 0
    step = 0.9 / np.abs(direction[visited] / visits[visited]).max()
    while True:
        pair = [mdp.policy_with(visits + sign * step * direction) for sign in (1, -1)]
        if all(map(inside, pair)) or not step:
            return pair
        step /= 2
