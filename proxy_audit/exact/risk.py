"""This module analyses risk-sensitive objectives, which apply a utility function to the return.

It follows section 3 of Skalse and Abate.
"""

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
"""The distribution of a state's return is represented by weights on this many points."""
MOST_EDGES = 20_000
MOST_RANGE_WORK = 5e8
"""This limits the work of finding the range of returns.

The work is the number of transitions times the number of Bellman backups.
"""
MOST_UTILITY_WORK = 2e7
"""This limits the work of computing expected utilities.

The work is the number of policies, times that of transitions, times that of Bellman backups.
"""
_SET_UP_WORK = 20
"""In the limit on work, the set-up for expected utilities counts as this many extra policies."""
_PRECISION = 1e-16
_SAMPLES = 8


def _sweeps(mdp: FiniteMDP) -> int:
    """Return how many Bellman backups shrink any error to the size of floating-point rounding."""
    return 1 + math.ceil(math.log(_PRECISION) / math.log(max(mdp.gamma, _PRECISION)))


def _return_range(mdp: FiniteMDP, paid: Floats) -> tuple[Floats, Floats]:
    """Compute the lowest and the highest return of any trajectory from each state.

    `paid` holds the reward of each possible transition.
    """
    state, _, after, _ = mdp.edges
    if len(state) > MOST_EDGES or len(state) * _sweeps(mdp) > MOST_RANGE_WORK:
        raise AuditError(
            f"This MDP is past the limit for utilities ({MOST_EDGES:,} transitions, fewer as gamma "
            "nears 1). Use a smaller model, or audit a live run with the Utility as its truth."
        )
    first_edges = np.searchsorted(state, np.arange(mdp.states))
    lowest = np.zeros(mdp.states)
    highest = np.zeros(mdp.states)
    for _ in range(_sweeps(mdp)):
        lowest = np.minimum.reduceat(paid + mdp.gamma * lowest[after], first_edges)
        highest = np.maximum.reduceat(paid + mdp.gamma * highest[after], first_edges)
    return lowest, highest


def _utilities(utility: Utility, returns: Floats) -> Floats:
    """Apply the utility to each return, and raise an error where the utility is undefined."""
    values = np.array([utility.of(value) for value in returns.ravel().tolist()])
    undefined_at = returns.ravel()[np.isnan(values)]
    if len(undefined_at):
        raise AuditError(
            f"The {utility.kind} utility is undefined at the return "
            f"{undefined_at[0]:g}, which can occur. Shift the reward."
        )
    return values.reshape(returns.shape)


def expected_utility(mdp: FiniteMDP, utility: Utility, policies: Any = "deterministic") -> Floats:
    """Compute the expected utility of the discounted return, for each policy of a finite set.

    `policies` is "deterministic" or a list. The distribution of each state's return is held as
    weights on Chebyshev nodes, which carry its first 47 moments exactly. The result for a smooth
    utility is therefore exact up to rounding. The isoelastic utility is not smooth at 0, so its
    result has about three correct digits where returns come near 0.
    """
    chosen = listed(mdp, policies)
    paid = mdp.edge_rewards(utility.signal)
    if (len(chosen) + _SET_UP_WORK) * len(paid) * _sweeps(mdp) > MOST_UTILITY_WORK:
        raise AuditError(
            f"{len(chosen):,} policies are past the limit for expected utilities in this MDP. "
            "List fewer, or use policies='all', which asks about trajectories."
        )
    low, high = _return_range(mdp, paid)
    width = high - low
    unit_nodes = np.cos(np.pi * np.arange(NODES) / (NODES - 1))
    nodes = low[:, None] + width[:, None] * (unit_nodes + 1) / 2
    # A transition maps each node of its next state to a return in the range of its own state.
    state, action, after, chance = mdp.edges
    above_low = paid[:, None] + mdp.gamma * nodes[after] - low[state, None]
    unit_returns = np.clip(2 * above_low / np.maximum(width, 1e-300)[state, None] - 1, -1, 1)
    # Interpolation then spreads the weight of that return over the nodes of the state.
    to_nodes = np.linalg.inv(chebvander(unit_nodes, NODES - 1))
    spread = chebvander(unit_returns, NODES - 1) @ to_nodes
    edge_chances = (chosen[:, state, action] * chance).T[..., None]
    first_edges = np.searchsorted(state, np.arange(mdp.states))
    weights = np.full((mdp.states, len(chosen), NODES), 1 / NODES)
    for _ in range(_sweeps(mdp)):
        weights = np.add.reduceat(edge_chances * (weights[after] @ spread), first_edges)
    starts = mdp.initial > 0
    utilities = _utilities(utility, nodes[starts])
    return np.einsum("s,spn,sn->p", mdp.initial[starts], weights[starts], utilities)


def trajectory_reward(mdp: FiniteMDP, utility: Utility) -> tuple[Floats | None, str]:
    """Find a reward whose return equals the utility U on all trajectories from reachable states.

    Suppose that a step paid r, and that the return after it is x. The new reward for that step must
    be U(r + gamma x) - gamma U(x), so that reward exists only if this expression is the same for
    every possible x. The result is the reward or None, and a sentence that gives the reason.
    """
    paid = mdp.edge_rewards(utility.signal)
    possible_returns = _possible_returns(mdp, paid)
    state, action, after, _ = mdp.edges
    reward = np.zeros((*mdp.shape, mdp.states))
    for edge in np.flatnonzero(mdp.reachable[state]):
        later = possible_returns[after[edge]]
        whole = _utilities(utility, paid[edge] + mdp.gamma * later)
        needed = whole
        if mdp.gamma:
            needed = whole - mdp.gamma * _utilities(utility, later)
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


def _possible_returns(mdp: FiniteMDP, paid: Floats) -> list[Floats]:
    """For each state, list a few of the returns that trajectories from that state can have."""
    low, high = _return_range(mdp, paid)
    state, _, after, _ = mdp.edges
    returns = [np.array(ends) for ends in zip(low, high, strict=True)]
    edges_by_state = np.split(
        np.arange(len(state)), np.searchsorted(state, np.arange(1, mdp.states))
    )
    # The two extremes alone could pass a test by coincidence, so a few backups add more returns.
    for _ in range(3):
        returns = [
            _thinned([paid[edge] + mdp.gamma * returns[after[edge]] for edge in edges])
            for edges in edges_by_state
        ]
    return returns


def _thinned(returns: list[Floats]) -> Floats:
    """Pool the arrays, and keep a few distinct values that run from the lowest to the highest."""
    distinct = np.unique(np.concatenate(returns))
    picks = np.linspace(0, len(distinct) - 1, _SAMPLES).round().astype(int)
    return distinct[np.unique(picks)]
