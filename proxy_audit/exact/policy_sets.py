"""This module defines the sets of policies over which two rewards can be compared."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.exact.mdp import RELATIVE_TIE, ROUNDING, FiniteMDP
from proxy_audit.records.arrays import Floats
from proxy_audit.records.validation import validated

MOST_POLICIES = 2**16
MOST_ENTRIES = 2**25
_MOST_DENSE_STATES = 64
_POLICIES_IN_A_BATCH = 1024


@dataclass(frozen=True)
class NearOptimal:
    """This set holds the policies whose return is within `epsilon` of the best possible.

    `under` says whether that is the "proxy" return or the "true" return. `epsilon` must be above
    0. To compare rewards over the optimal policies alone, pass those policies as a list.
    """

    epsilon: float
    under: str = "proxy"

    def __post_init__(self) -> None:
        validated("under", self.under, Literal["proxy", "true"])
        validated("epsilon", self.epsilon, float, gt=0)

    def __str__(self) -> str:
        return f"the policies within {self.epsilon:g} of the best {self.under} return"


@dataclass(frozen=True)
class NearDeterministic:
    """These are the policies whose likeliest action in each state has a probability >= `delta`."""

    delta: float

    def __post_init__(self) -> None:
        validated("delta", self.delta, float, ge=0, le=1)

    def __str__(self) -> str:
        return f"the policies that are at least {self.delta:g} deterministic"


def is_all(policies: Any) -> bool:
    """Return whether `policies` is "all".

    Any string other than "all" or "deterministic" raises an error.
    """
    if not isinstance(policies, str):
        return False
    validated("policies", policies, Literal["all", "deterministic"])
    return policies == "all"


def listed(mdp: FiniteMDP, policies: Any) -> Floats:
    """Turn "deterministic" or a list of policies into an array of shape `[policy][S][A]`."""
    if isinstance(policies, str):
        return _deterministic_policies(mdp)
    if not isinstance(policies, list | tuple | np.ndarray) or not len(policies):
        raise AuditError("policies must be 'all', 'deterministic' or a list of one or more.")
    return np.array([mdp.policy(policy, f"policies[{i}]") for i, policy in enumerate(policies)])


def _deterministic_policies(mdp: FiniteMDP) -> Floats:
    """List all deterministic policies in lexicographic order, with action 0 in terminal states."""
    free_states = int(np.sum(~mdp.terminal))
    count = mdp.actions ** min(free_states, 64)  # The cap avoids computing an enormous power.
    if count > MOST_POLICIES or count * mdp.states * mdp.actions > MOST_ENTRIES:
        raise AuditError(
            f"There are {mdp.actions}^{free_states} deterministic policies, past the limit of "
            f"{MOST_POLICIES:,} (or of {MOST_ENTRIES:,} entries in all). Use policies='all', which "
            "needs no enumeration, or list the policies that matter."
        )
    options = [[0] if is_terminal else range(mdp.actions) for is_terminal in mdp.terminal]
    actions = np.array(list(itertools.product(*options)))
    return np.eye(mdp.actions)[actions]


def visits_of(mdp: FiniteMDP, policies: Floats) -> Floats:
    """Return the discounted visit counts of many policies, with the shape `[policy][S][A]`."""
    if mdp.states > _MOST_DENSE_STATES:
        return np.array([mdp.visits(policy) for policy in policies])
    # For a small MDP it is faster to solve many dense systems in one call.
    dense = mdp.transitions.toarray().reshape(*mdp.shape, -1)
    counts = []
    for batch in np.array_split(policies, len(policies) // _POLICIES_IN_A_BATCH + 1):
        flow = np.eye(mdp.states) - mdp.gamma * np.einsum("psa,sat->pts", batch, dense)
        start = np.broadcast_to(mdp.initial[:, None], (len(batch), mdp.states, 1))
        counts.append(np.linalg.solve(flow, start) * batch)
    return np.concatenate(counts)


def returns_of(mdp: FiniteMDP, visits: Floats, reward: Any, name: str) -> tuple[Floats, float]:
    """Compute each policy's return from its visit counts, and a tolerance for rounding.

    Two returns count as tied if they differ by no more than the tolerance. Error messages call the
    reward `name`.
    """
    returns = np.einsum("psa,sa->p", visits, mdp.expected(reward, name))
    paid = mdp.edge_rewards(reward, name)[mdp.reachable[mdp.edges.state]]
    rounding = ROUNDING * np.abs(paid).max() / (1 - mdp.gamma) ** 2
    return returns, float(rounding + RELATIVE_TIE * np.ptp(returns))
