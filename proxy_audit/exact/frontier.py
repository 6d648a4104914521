"""This module finds trade-offs between two rewards along the Pareto frontier of their returns.

Each trade-off is a linear program over visit counts, with one extra constraint. Its dual has one
variable, so a few runs of policy iteration solve it to the last digits, whatever the scales of the
rewards.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.records.arrays import Floats
from proxy_audit.records.validation import validated

_SLACK = 1e-12


@dataclass(frozen=True, eq=False)
class PolicyPair:
    """A `PolicyPair` holds two policies on which the true reward and the proxy are compared.

    Each policy is an `[S][A]` array of probabilities, and the returns are in the same order as the
    policies. The pair unpacks to `truth_prefers, proxy_prefers`.
    """

    truth_prefers: Floats
    proxy_prefers: Floats
    true_returns: tuple[float, float]
    proxy_returns: tuple[float, float]

    @classmethod
    def of(
        cls, mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike, pair: "Floats | list[Floats]"
    ) -> "PolicyPair":
        """Evaluate two policies under both rewards. `pair` must have the truly better one first."""
        better, worse = pair
        return cls(
            truth_prefers=better,
            proxy_prefers=worse,
            true_returns=(mdp.value(true, better), mdp.value(true, worse)),
            proxy_returns=(mdp.value(proxy, better), mdp.value(proxy, worse)),
        )

    @property
    def loss(self) -> float:
        """Return how much true return is lost by moving to the policy that the proxy prefers."""
        return max(self.true_returns[0] - self.true_returns[1], 0.0)

    def __getitem__(self, index: int) -> Floats:
        return (self.truth_prefers, self.proxy_prefers)[index]

    def __len__(self) -> int:
        return 2


def best_visits(mdp: FiniteMDP, reward: Floats) -> Floats:
    """Return the discounted visit counts of a policy that is optimal for the reward."""
    return mdp.visits(mdp.optimal_policy(reward))


def _turning_point(
    best: Callable[[Floats], Floats], aim: Floats, other: Floats, accept: Callable[[Floats], bool]
) -> tuple[Floats, Floats, float]:
    """Find the weight w at which the optimal policy for `aim + w * other` becomes unacceptable.

    Args:
        best: This function returns the visit counts that are optimal for a reward.
        aim: This is the reward at w = 0.
        other: This reward is mixed in as w grows.
        accept: This function says whether visit counts are acceptable. It must accept the optimum
            of `aim` and reject the optimum of `other`.

    Returns:
        The result is the optimal visit counts just below w, those just above w, and w itself.
    """
    accepted = best(aim)
    rejected = best(other)
    while True:
        lost = np.sum(aim * (accepted - rejected))
        gained = np.sum(other * (rejected - accepted))
        if gained <= _SLACK * np.abs(rejected - accepted).sum():
            return accepted, rejected, math.inf
        # At this weight the two optima tie. If nothing beats them there, they are neighbours.
        weight = max(float(lost / gained), 0.0)
        mixed = (aim + weight * other) / (1 + weight)
        found = best(mixed)
        if np.sum(mixed * (found - accepted)) <= _SLACK * np.abs(found - accepted).sum():
            return accepted, rejected, weight
        if accept(found):
            accepted = found
        else:
            rejected = found


def worst_visits(mdp: FiniteMDP, true: Floats, proxy: Floats) -> Floats:
    """Return the visit counts of the two policies between which the worst hack happens.

    Going from the first policy to the second loses as much true return as is possible while the
    proxy does not fall. Both rewards must be normalised, as `FiniteMDP.essence` does.
    """
    # The search is over pairs of policies, so each reward is stacked with its negative.
    true_loss = np.array([true, -true])
    proxy_rise = np.array([-proxy, proxy])

    def best_pair(rewards: Floats) -> Floats:
        return np.array([best_visits(mdp, reward) for reward in rewards])

    def proxy_gain(pair: Floats) -> float:
        return float(np.sum(proxy_rise * pair))

    widest = best_pair(true_loss)
    if proxy_gain(widest) >= 0:
        return widest
    falls, rises, _ = _turning_point(
        best_pair, true_loss, proxy_rise, accept=lambda pair: proxy_gain(pair) < 0
    )
    # Mix the two pairs so that the proxy neither falls nor rises.
    share = proxy_gain(rises) / (proxy_gain(rises) - proxy_gain(falls))
    return share * falls + (1 - share) * rises


def worst_hack(mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike) -> PolicyPair:
    """Find the most true return that a change of policy can lose while the proxy does not fall.

    The proxy may stay level, and need not rise. So a constant proxy can have a loss here, although
    it is not hackable.

    Returns:
        The result has the `loss`, and the two policies `truth_prefers` and `proxy_prefers`.
    """
    true_essence = mdp.essence(true, "true")
    proxy_essence = mdp.essence(proxy, "proxy")
    if true_essence.is_equivalent_to(proxy_essence):
        optimum = mdp.optimal_policy(true_essence.direction)
        return PolicyPair.of(mdp, true, proxy, [optimum, optimum])
    pair = worst_visits(mdp, true_essence.direction, proxy_essence.direction)
    return PolicyPair.of(mdp, true, proxy, [mdp.policy_with(visits) for visits in pair])


def largest_weight(mdp: FiniteMDP, true: ArrayLike, shaping: ArrayLike, keep: float = 0.9) -> float:
    """Return the largest weight w that is safe in the reward `true + w * shaping`.

    A weight is safe if the optimal policy for that reward keeps at least the share `keep` of the
    best true return. That is, it may lose at most `(1 - keep) * abs(best)`, which also covers a
    negative best return. The result is infinite if every weight is safe.
    """
    paid = mdp.expected(true, "true")
    keep = validated("keep", keep, float, ge=0, le=1)
    true_direction = mdp.essence(true, "true").direction
    shaping_direction = mdp.essence(shaping, "shaping").direction
    optimum = float(np.sum(paid * best_visits(mdp, true_direction)))
    rounding = _SLACK * np.abs(paid).max() / (1 - mdp.gamma)
    enough = optimum - (1 - keep) * abs(optimum) - rounding

    def earns_enough(visits: Floats) -> bool:
        return bool(np.sum(paid * visits) >= enough)

    if not shaping_direction.any() or earns_enough(best_visits(mdp, shaping_direction)):
        return math.inf
    _, _, weight = _turning_point(
        lambda reward: best_visits(mdp, reward), true_direction, shaping_direction, earns_enough
    )
    # That weight is for the normalised rewards, so their sizes have to be put back.
    true_size = np.abs(mdp.advantages(true)[mdp.reachable]).max()
    shaping_size = np.abs(mdp.advantages(shaping)[mdp.reachable]).max()
    return float(weight * true_size / shaping_size)
