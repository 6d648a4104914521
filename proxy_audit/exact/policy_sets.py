"""The sets of policies over which rewards are compared."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.records.arrays import Floats
from proxy_audit.records.validation import validated

MOST_POLICIES = 2**16
MOST_ENTRIES = 2**25


@dataclass(frozen=True)
class NearOptimal:
    """The policies within `epsilon` of the best return `under` the "proxy" or the "true" reward.

    `epsilon` must be above 0. For the optimal policies, pass them as a list.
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
    """The policies that give some action a chance of at least `delta` in every state."""

    delta: float

    def __post_init__(self) -> None:
        validated("delta", self.delta, float, ge=0, le=1)

    def __str__(self) -> str:
        return f"the policies that are at least {self.delta:g} deterministic"


def is_all(policies: Any) -> bool:
    named = Literal["all", "deterministic"]
    return isinstance(policies, str) and validated("policies", policies, named) == "all"


def listed(mdp: FiniteMDP, policies: Any) -> Floats:
    """A finite set as [policy][S][A]. Deterministic ones come in lexicographic order."""
    if not isinstance(policies, str):
        if not isinstance(policies, list | tuple | np.ndarray) or not len(policies):
            raise AuditError("policies must be 'all', 'deterministic' or a list of one or more.")
        return np.array([mdp.policy(policy, f"policies[{i}]") for i, policy in enumerate(policies)])
    free = int(np.sum(~mdp.terminal))
    count = mdp.actions ** min(free, 64)
    if count > MOST_POLICIES or count * mdp.states * mdp.actions > MOST_ENTRIES:
        raise AuditError(
            f"There are {mdp.actions}^{free} deterministic policies, past the limit of "
            f"{MOST_POLICIES:,} (or of {MOST_ENTRIES:,} entries in all). Use policies='all', which "
            "needs no enumeration, or list the policies that matter."
        )
    options = [[0] if over else range(mdp.actions) for over in mdp.terminal]
    return np.eye(mdp.actions)[np.array(list(itertools.product(*options)))]


def visits_of(mdp: FiniteMDP, policies: Floats) -> Floats:
    """[policy][S][A]. Small systems are solved many at a time."""
    if mdp.states > 64:
        return np.array([mdp.visits(policy) for policy in policies])
    dense = mdp.transitions.toarray().reshape(*mdp.shape, -1)
    counts = []
    for batch in np.array_split(policies, len(policies) // 1024 + 1):
        flow = np.eye(mdp.states) - mdp.gamma * np.einsum("psa,sat->pts", batch, dense)
        start = np.broadcast_to(mdp.initial[:, None], (len(batch), mdp.states, 1))
        counts.append(np.linalg.solve(flow, start) * batch)
    return np.concatenate(counts)


def returns_of(mdp: FiniteMDP, visits: Floats, reward: Any, name: str) -> tuple[Floats, float]:
    """Each policy's return, and the difference up to which two returns tie."""
    paid = mdp.expected(reward, name)
    values = np.einsum("psa,sa->p", visits, paid)
    size = np.abs(mdp.edge_rewards(reward, name)[mdp.reachable[mdp.edges[0]]]).max()
    return values, float(1e-14 * size / (1 - mdp.gamma) ** 2 + 1e-11 * np.ptp(values))
