"""Utilities of the return: section 3 of Skalse and Abate."""

import math
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from proxy_audit.errors import AuditError
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.exact.policy_sets import listed
from proxy_audit.records.arrays import Floats
from proxy_audit.records.objectives import Utility

NODES = 48
MOST_WORK = 5e6
MOST_EDGES = 20_000
_SAMPLES = 8


def _sweeps(mdp: FiniteMDP) -> int:
    return 1 + math.ceil(math.log(1e-16) / math.log(max(mdp.gamma, 1e-16)))


def _return_range(mdp: FiniteMDP, paid: Floats) -> tuple[Floats, Floats]:
    """The lowest and the highest return of any trajectory from each state."""
    state, _, after, _ = mdp.edges
    if len(state) > MOST_EDGES or len(state) * _sweeps(mdp) > 100 * MOST_WORK:
        raise AuditError(
            f"This MDP is past the limit for utilities ({MOST_EDGES:,} transitions, fewer as gamma "
            "nears 1). Use a smaller model, or audit a live run with the Utility as its truth."
        )
    first = np.searchsorted(state, np.arange(mdp.states))
    highest = np.zeros((2, mdp.states))
    for _ in range(_sweeps(mdp)):
        highest = np.maximum.reduceat([-paid, paid] + mdp.gamma * highest[:, after], first, 1)
    return -highest[0], highest[1]


def _utilities(utility: Utility, returns: Floats) -> Floats:
    values = np.array([utility.of(value) for value in returns.ravel().tolist()])
    if np.isnan(values).any():
        raise AuditError(
            f"The {utility.kind} utility is undefined at the return "
            f"{returns.ravel()[np.isnan(values)][0]:g}, which can occur. Shift the reward."
        )
    return values.reshape(returns.shape)


def expected_utility(mdp: FiniteMDP, utility: Utility, policies: Any = "deterministic") -> Floats:
    """E U(G) for each policy of a finite set.

    Each state's return is held as weights on Chebyshev nodes across its range, which carry its
    first 47 moments exactly. A smooth utility then comes out right to rounding. The isoelastic
    one is not smooth at 0, so is right to about three digits where returns come near it.
    """
    chosen = listed(mdp, policies)
    paid = mdp.edge_rewards(utility.signal)
    if (len(chosen) + 20) * len(paid) * _sweeps(mdp) > 4 * MOST_WORK:
        raise AuditError(
            f"{len(chosen):,} policies are past the limit for expected utilities in this MDP. "
            "List fewer, or use policies='all', which asks about trajectories."
        )
    low, high = _return_range(mdp, paid)
    unit = np.cos(np.pi * np.arange(NODES) / (NODES - 1))
    nodes = low[:, None] + (high - low)[:, None] * (unit + 1) / 2
    state, action, after, chance = mdp.edges
    landed = paid[:, None] + mdp.gamma * nodes[after] - low[state, None]
    landed = np.clip(2 * landed / np.maximum(high - low, 1e-300)[state, None] - 1, -1, 1)
    spread = chebvander(landed, NODES - 1) @ np.linalg.inv(chebvander(unit, NODES - 1))
    taken = (chosen[:, state, action] * chance).T[..., None]
    first = np.searchsorted(state, np.arange(mdp.states))
    weights = np.full((mdp.states, len(chosen), NODES), 1 / NODES)
    for _ in range(_sweeps(mdp)):
        weights = np.add.reduceat(taken * (weights[after] @ spread), first)
    starts = mdp.initial > 0
    utilities = _utilities(utility, nodes[starts])
    return np.einsum("s,spn,sn->p", mdp.initial[starts], weights[starts], utilities)


def trajectory_reward(mdp: FiniteMDP, utility: Utility) -> tuple[Floats | None, str]:
    """A reward whose return is U(G) on every trajectory from every reachable state, or why not.

    It would have to pay U(r + gamma x) - gamma U(x) for a step, whatever return x follows.
    """
    paid = mdp.edge_rewards(utility.signal)
    low, high = _return_range(mdp, paid)
    state, action, after, _ = mdp.edges
    follows = [np.array(ends) for ends in zip(low, high, strict=True)]
    leaving = np.split(np.arange(len(state)), np.searchsorted(state, np.arange(1, mdp.states)))
    for _ in range(3):  # two returns may agree by coincidence, several cannot
        follows = [_some([paid[e] + mdp.gamma * follows[after[e]] for e in out]) for out in leaving]
    reward = np.zeros((*mdp.shape, mdp.states))
    for edge in np.flatnonzero(mdp.reachable[state]):
        later = follows[after[edge]]
        whole = _utilities(utility, paid[edge] + mdp.gamma * later)
        needed = whole - mdp.gamma * _utilities(utility, later) if mdp.gamma else whole
        if np.ptp(needed) > 1e-10 * np.abs(whole).max():
            one = np.argmin(needed)
            other = np.argmax(needed)
            return None, (
                f"The step from state {state[edge]} by action {action[edge]} to state "
                f"{after[edge]} would have to pay {needed[one]:.12g} when a return of "
                f"{later[one]:.12g} follows, and {needed[other]:.12g} after {later[other]:.12g}."
            )
        reward[state[edge], action[edge], after[edge]] = needed[0]
    return reward, "Its return equals the utility on every trajectory."


def _some(returns: list[Floats]) -> Floats:
    distinct = np.unique(np.concatenate(returns))
    return distinct[np.unique(np.linspace(0, len(distinct) - 1, _SAMPLES).round().astype(int))]
