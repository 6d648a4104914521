"""This module decides whether an ordinary reward can stand in for a modal reward.

A modal reward depends on what is possible in the environment, such as whether the agent could
still return to its start. The test follows section 4 of Skalse and Abate.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.errors import AuditError
from proxy_audit.exact.feasibility import chain, fewest, solve
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.exact.policy_sets import is_all, listed, returns_of, visits_of
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.stats.ranking import ranks

MOST_TRANSITIONS = 2048

_Solver = Callable[[Ints], Floats | None]
"""A solver takes the indices of some environments or policies, and returns a reward or None.

The reward ranks policies as the modal reward does, as far as those indices are concerned.
"""


@dataclass(frozen=True, eq=False)
class ModalExpression:
    """This record says whether one fixed reward can replace a reward that depends on the MDP."""

    reward: Floats | None
    """This fixed `[S][A][S]` reward ranks policies as the modal reward does in every environment.

    It is None if no such reward exists.
    """
    per_environment: list[Floats]
    """This list holds the modal reward of each environment, as an `[S][A]` array."""
    conflicting: tuple[int, ...] = ()
    """These are the indices of a few environments that no single reward can serve together."""
    counterexample: tuple[tuple[int, Floats], ...] = ()
    """No fixed reward ranks these (environment index, policy) pairs as the modal reward does.

    They are given only if the policies in question are a finite set.
    """

    @property
    def expressible(self) -> bool:
        return self.reward is not None


def express_modal(
    environments: Sequence[FiniteMDP],
    modal_reward: Callable[[FiniteMDP], ArrayLike],
    policies: Any = "all",
) -> ModalExpression:
    """Decide whether one fixed reward ranks policies as `modal_reward(mdp)` does in every MDP.

    Args:
        environments: These MDPs must all have the same states and actions.
        modal_reward: This function returns the reward that applies in a given MDP.
        policies: Give "all", "deterministic" or a list of policies.

    Returns:
        The answer has `expressible`, and either the fixed `reward` or the indices of some
        `conflicting` environments. `per_environment` holds each environment's modal reward.
    """
    if len({mdp.shape for mdp in environments}) != 1:
        raise AuditError("Give one or more environments, all with the same states and actions.")
    shape = (*environments[0].shape, environments[0].states)
    edges = [np.ravel_multi_index(mdp.edges[:3], shape) for mdp in environments]
    used = np.unique(np.concatenate(edges))
    if len(used) > MOST_TRANSITIONS:
        raise AuditError(
            f"The environments have {len(used):,} distinct transitions, past the limit of "
            f"{MOST_TRANSITIONS:,}. Test a candidate reward in each with compare() instead."
        )
    rewards = [mdp.expected(modal_reward(mdp), "The modal reward") for mdp in environments]
    # Each matrix turns rewards for the transitions in use into expected state-action rewards.
    averaging = []
    for mdp, own_edges in zip(environments, edges, strict=True):
        matrix = np.zeros((mdp.states * mdp.actions, len(used)))
        matrix[own_edges // mdp.states, np.searchsorted(used, own_edges)] = mdp.edges.chance
        averaging.append(matrix)
    # A requirement is a whole environment or one policy in it. `owners` gives its environment.
    chosen = None
    if is_all(policies):
        owners = np.arange(len(environments))
        solver = _by_advantages(environments, rewards, averaging)
    else:
        chosen = [listed(mdp, policies) for mdp in environments]
        owners = np.repeat(np.arange(len(environments)), [len(each) for each in chosen])
        solver = _by_orderings(environments, rewards, averaging, chosen, owners)
    found = solver(np.arange(len(owners)))
    if found is not None:
        reward = np.zeros(shape)
        reward.flat[used] = found[: len(used)]
        return ModalExpression(reward, rewards)
    few = fewest(len(owners), lambda rows: solver(rows) is None)
    conflicting = tuple(np.unique(owners[few]).tolist())
    if chosen is None:
        return ModalExpression(None, rewards, conflicting)
    counterexample = zip(owners[few].tolist(), np.concatenate(chosen)[few], strict=True)
    return ModalExpression(None, rewards, conflicting, tuple(counterexample))


def _by_advantages(
    environments: Sequence[FiniteMDP], rewards: list[Floats], averaging: list[Floats]
) -> _Solver:
    """Return a solver that looks for one reward that ranks all policies as `rewards` do.

    The solver takes the indices of the environments to cover. In each environment, the new reward's
    advantages must be a positive multiple of the advantages of that environment's entry in
    `rewards`. So the unknowns are the reward, then one multiple for each environment. The matrices
    in `averaging` turn rewards for transitions into expected rewards for state-action pairs.
    """
    equations = []
    multiples = np.eye(len(environments))
    for index, (mdp, average) in enumerate(zip(environments, averaging, strict=True)):
        columns = [mdp.advantages(column.reshape(mdp.shape)) for column in average.T]
        to_advantages = np.array(columns)[:, mdp.reachable].reshape(len(columns), -1).T
        target = mdp.essence(rewards[index]).direction[mdp.reachable].ravel()
        equations.append(np.hstack([to_advantages, -np.outer(target, multiples[index])]))
    transitions = averaging[0].shape[1]
    positive = np.hstack([np.zeros((len(environments), transitions)), multiples])

    def solver(rows: Ints) -> Floats | None:
        return solve(positive[rows], np.concatenate([equations[row] for row in rows]))

    return solver


def _by_orderings(
    environments: Sequence[FiniteMDP],
    rewards: list[Floats],
    averaging: list[Floats],
    chosen: list[Floats],
    owners: Ints,
) -> _Solver:
    """Return a solver that looks for one reward that ranks some given policies as `rewards` do.

    `chosen` lists the policies of each environment. The solver takes indices into those lists
    joined end to end, and `owners` gives the environment for each index. The matrices in
    `averaging` turn rewards for transitions into expected rewards for state-action pairs.
    """
    counts = []
    orders = []
    for mdp, reward, average, policies in zip(
        environments, rewards, averaging, chosen, strict=True
    ):
        visits = visits_of(mdp, policies)
        counts.append(visits.reshape(len(visits), -1) @ average * (1 - mdp.gamma))
        returns, slack = returns_of(mdp, visits, reward, "reward")
        orders.append(ranks(returns, slack))
    points = np.concatenate(counts)
    order = np.concatenate(orders)

    def solver(rows: Ints) -> Floats | None:
        all_rises = []
        all_ties = []
        for owner in np.unique(owners[rows]):
            group = rows[owners[rows] == owner]
            rises, ties = chain(points[group], order[group])
            all_rises.append(rises)
            all_ties.append(ties)
        return solve(np.concatenate(all_rises), np.concatenate(all_ties))

    return solver
