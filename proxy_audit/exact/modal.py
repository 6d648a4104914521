"""Rewards that depend on what is possible: section 4 of Skalse and Abate."""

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


@dataclass(frozen=True, eq=False)
class ModalExpression:
    reward: Floats | None
    """One [S][A][S] reward that orders the policies as the modal one does in every environment."""
    per_environment: list[Floats]
    """An ordinary reward for each environment alone, which always exists."""
    conflicting: tuple[int, ...] = ()
    """The fewest environments that no one reward serves."""
    counterexample: tuple[tuple[int, Floats], ...] = ()
    """On a finite set: the (environment, policy) pairs whose orderings conflict."""

    @property
    def expressible(self) -> bool:
        return self.reward is not None


def express_modal(
    environments: Sequence[FiniteMDP],
    modal_reward: Callable[[FiniteMDP], ArrayLike],
    policies: Any = "all",
) -> ModalExpression:
    """Decide whether one ordinary reward matches `modal_reward(mdp)` in all the environments.

    Returns:
        `expressible`, the `reward`, one for each environment (`per_environment`), and the
        `conflicting` environments.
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
    own = [mdp.expected(modal_reward(mdp), "The modal reward") for mdp in environments]
    averaging = []  # from a reward on the transitions in use to its expectation at each (s, a)
    for mdp, flat in zip(environments, edges, strict=True):
        averaging.append(np.zeros((mdp.states * mdp.actions, len(used))))
        averaging[-1][flat // mdp.states, np.searchsorted(used, flat)] = mdp.edges[3]
    if is_all(policies):
        owners = np.arange(len(own))
        attempt = _by_advantages(environments, own, averaging)
        chosen = None
    else:
        chosen = [listed(mdp, policies) for mdp in environments]
        owners = np.repeat(np.arange(len(own)), [len(each) for each in chosen])
        attempt = _by_orderings(environments, own, averaging, chosen, owners)
    if (found := attempt(np.arange(len(owners)))) is not None:
        reward = np.zeros(shape)
        reward.flat[used] = found[: len(used)]
        return ModalExpression(reward, own)
    few = fewest(len(owners), lambda rows: attempt(rows) is None)
    pairs = zip(owners[few].tolist(), np.concatenate(chosen)[few], strict=True) if chosen else ()
    return ModalExpression(None, own, tuple(np.unique(owners[few]).tolist()), tuple(pairs))


def _by_advantages(
    environments: Sequence[FiniteMDP], own: list[Floats], averaging: list[Floats]
) -> Callable[[Ints], Floats | None]:
    """In each environment its advantages must be a positive multiple of the modal reward's."""
    blocks = []
    multiples = np.eye(len(own))
    for index, (mdp, average) in enumerate(zip(environments, averaging, strict=True)):
        columns = [mdp.advantages(column.reshape(mdp.shape)) for column in average.T]
        target = mdp.essence(own[index])[0][mdp.reachable].ravel()
        linear = np.array(columns)[:, mdp.reachable].reshape(len(columns), -1).T
        blocks.append(np.hstack([linear, -np.outer(target, multiples[index])]))
    positive = np.hstack([np.zeros((len(own), averaging[0].shape[1])), multiples])
    return lambda rows: solve(positive[rows], np.concatenate([blocks[row] for row in rows]))


def _by_orderings(
    environments: Sequence[FiniteMDP],
    own: list[Floats],
    averaging: list[Floats],
    chosen: list[Floats],
    owners: Ints,
) -> Callable[[Ints], Floats | None]:
    counts = []
    orders = []
    for mdp, reward, average, policies in zip(environments, own, averaging, chosen, strict=True):
        visits = visits_of(mdp, policies)
        counts.append(visits.reshape(len(visits), -1) @ average * (1 - mdp.gamma))
        orders.append(ranks(*returns_of(mdp, visits, reward, "reward")))
    points = np.concatenate(counts)
    order = np.concatenate(orders)

    def attempt(rows: Ints) -> Floats | None:
        groups = (rows[owners[rows] == owner] for owner in np.unique(owners[rows]))
        rises, ties = zip(*(chain(points[group], order[group]) for group in groups), strict=True)
        return solve(np.concatenate(rises), np.concatenate(ties))

    return attempt
