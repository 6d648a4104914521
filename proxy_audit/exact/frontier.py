"""Trade-offs between two rewards, found by walking the edge of what policies can reach.

Each question is a linear program with one side constraint. Its dual has one variable, so a few
runs of policy iteration solve it, to the last digits and whatever the rewards' scales.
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
    """Two policies as [S][A], with their returns in the same order. It unpacks to the policies."""

    truth_prefers: Floats
    proxy_prefers: Floats
    true_returns: tuple[float, float]
    proxy_returns: tuple[float, float]

    @classmethod
    def of(
        cls, mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike, pair: "Floats | list[Floats]"
    ) -> "PolicyPair":
        better, worse = pair
        returns = ((mdp.value(r, better), mdp.value(r, worse)) for r in (true, proxy))
        return cls(better, worse, *returns)

    @property
    def loss(self) -> float:
        return max(self.true_returns[0] - self.true_returns[1], 0.0)

    def __getitem__(self, index: int) -> Floats:
        return (self.truth_prefers, self.proxy_prefers)[index]

    def __len__(self) -> int:
        return 2


def best_visits(mdp: FiniteMDP, reward: Floats) -> Floats:
    return mdp.visits(mdp.optimal_policy(reward))


def same_direction(one: tuple[Floats, float], other: tuple[Floats, float]) -> bool:
    """Whether two essences order all policies alike."""
    return bool(np.abs(one[0] - other[0]).max() <= 1e-9 + 2 * (one[1] + other[1])) and (
        one[0].any() == other[0].any()
    )


def _edge(
    best: Callable[[Floats], Floats], aim: Floats, other: Floats, accept: Callable[[Floats], bool]
) -> tuple[Floats, Floats, float]:
    """The optimum of aim + w other moves as w grows. Find the w where `accept` stops holding.

    Returns the optima on either side of it, and w. `accept` must hold at 0 and fail at infinity.
    """
    near = best(aim)
    far = best(other)
    while True:
        lost = np.sum(aim * (near - far))
        gained = np.sum(other * (far - near))
        if gained <= _SLACK * np.abs(far - near).sum():
            return near, far, math.inf
        weight = max(float(lost / gained), 0.0)
        mixed = (aim + weight * other) / (1 + weight)
        found = best(mixed)
        if np.sum(mixed * (found - near)) <= _SLACK * np.abs(found - near).sum():
            return near, far, weight
        near, far = (found, far) if accept(found) else (near, found)


def worst_visits(mdp: FiniteMDP, true: Floats, proxy: Floats) -> Floats:
    """For two essences: the visit counts of the worst hack's two policies."""
    signs = np.array([1.0, -1.0])[:, None, None]

    def best(reward: Floats) -> Floats:
        return np.array([best_visits(mdp, side) for side in reward])

    def proxy_gain(pair: Floats) -> float:
        return float(np.sum(-signs * proxy * pair))

    if proxy_gain(widest := best(signs * true)) >= 0:
        return widest
    near, far, _ = _edge(best, signs * true, -signs * proxy, lambda pair: proxy_gain(pair) < 0)
    share = proxy_gain(far) / (proxy_gain(far) - proxy_gain(near))
    return share * near + (1 - share) * far


def worst_hack(mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike) -> PolicyPair:
    """Find the most true return that a change of policy can lose while the proxy does not fall.

    Ties of the proxy count, so a constant proxy has a worst hack though it is not hackable.

    Returns:
        The `loss`, and the policies `truth_prefers` and `proxy_prefers`.
    """
    essences = mdp.essence(true, "true"), mdp.essence(proxy, "proxy")
    if same_direction(*essences):
        return PolicyPair.of(mdp, true, proxy, [mdp.optimal_policy(essences[0][0])] * 2)
    pair = worst_visits(mdp, essences[0][0], essences[1][0])
    return PolicyPair.of(mdp, true, proxy, [mdp.policy_with(visits) for visits in pair])


def largest_weight(mdp: FiniteMDP, true: ArrayLike, shaping: ArrayLike, keep: float = 0.9) -> float:
    """The largest w at which an optimum of true + w shaping keeps this share of the true optimum.

    Infinite if every weight does. A negative optimum may worsen by 1 - `keep` of its size.
    """
    paid = mdp.expected(true, "true")
    keep = validated("keep", keep, float, ge=0, le=1)
    aim = mdp.essence(true, "true")[0]
    other = mdp.essence(shaping, "shaping")[0]
    optimum = float(np.sum(paid * best_visits(mdp, aim)))
    enough = optimum - (1 - keep) * abs(optimum) - _SLACK * np.abs(paid).max() / (1 - mdp.gamma)

    def accept(visits: Floats) -> bool:
        return bool(np.sum(paid * visits) >= enough)

    if not other.any() or accept(best_visits(mdp, other)):
        return math.inf
    weight = _edge(lambda reward: best_visits(mdp, reward), aim, other, accept)[2]
    sizes = [np.abs(mdp.advantages(reward)[mdp.reachable]).max() for reward in (true, shaping)]
    return float(weight * sizes[0] / sizes[1])
