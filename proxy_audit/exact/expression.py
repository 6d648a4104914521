"""Can one scalar reward express an objective? Sections 2 and 3 of Skalse and Abate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.errors import AuditError
from proxy_audit.exact import linearity
from proxy_audit.exact.array_checks import finite_array
from proxy_audit.exact.feasibility import fewest, represent
from proxy_audit.exact.finite import Ordering
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.exact.policy_sets import is_all, listed, returns_of, visits_of
from proxy_audit.exact.risk import expected_utility, trajectory_reward
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.objectives import Objective, Utility
from proxy_audit.records.scoring import Scoring
from proxy_audit.stats.ranking import ranks


@dataclass(frozen=True, eq=False)
class WeightedSum:
    """The objective that adds up `rewards`, each times its entry in `weights`."""

    rewards: Sequence[ArrayLike]
    weights: ArrayLike


@dataclass(frozen=True, eq=False)
class Expression:
    reason: str
    reward: Floats | None = None
    """One that orders the policies exactly as the objective does."""
    weights: Floats | None = None
    """Set if a weighted sum of the objective's own rewards does."""
    counterexample: tuple[Floats, ...] = ()
    """Policies whose ordering no reward yields, from worst to best."""
    ranks: tuple[int, ...] | None = None
    """On a finite set, the objective's ordering."""

    @property
    def expressible(self) -> bool:
        return self.reward is not None

    def __str__(self) -> str:
        return f"{'One' if self.expressible else 'No'} scalar reward expresses it. {self.reason}"


def express(
    mdp: FiniteMDP, objective: Objective | Utility | WeightedSum, policies: Any = "all"
) -> Expression:
    """Decide whether one reward can order the policies as an objective does.

    Args:
        objective: A `WeightedSum`, or any of the audit's objectives with arrays in place of
            sources.
        policies: "all", "deterministic" or a list. For a utility, "all" means trajectories.

    Returns:
        `expressible`, a `reason`, and either a `reward` (with `weights`, if a weighted sum serves)
        or a `counterexample`: a few policies whose ordering no reward yields.
    """
    if isinstance(objective, Utility):
        if is_all(policies):
            reward, reason = trajectory_reward(mdp, objective)
            return Expression(reason, reward)
        chosen = listed(mdp, policies)
        values = expected_utility(mdp, objective, chosen)
        return _on_finite_set(mdp, chosen, ranks(values, 1e-11 * np.abs(values).max()))
    if isinstance(objective, WeightedSum):
        rewards = _expected(mdp, objective.rewards)
        weights = finite_array("weights", objective.weights)
        if weights.shape != (len(rewards),):
            raise AuditError(f"There are {len(rewards)} rewards, so give as many weights.")
        summed = np.tensordot(weights, rewards, 1)
        return Expression("Returns are linear in the reward.", summed, weights)
    if not isinstance(objective, Objective):
        raise AuditError("Give a WeightedSum, LexMax, MaxMin, MaxSat, ConSat or Utility.")
    rewards = _expected(mdp, objective.signals)
    scoring = objective.scoring([f"reward {index}" for index in range(len(rewards))])
    if is_all(policies):
        return _on_all_policies(mdp, scoring, rewards)
    chosen = listed(mdp, policies)
    returns, order = _ranked(mdp, scoring, rewards, chosen)
    found: Floats | None
    if scoring.kind == "LexMax":
        found = _lexical_weights(returns)
    else:
        sizes = np.where(np.abs(returns).max(0) > 0, np.abs(returns).max(0), 1)
        found = represent(returns / sizes, order)
        found = None if found is None else found / sizes
    if found is None:
        return _on_finite_set(mdp, chosen, order)
    reason = "On these policies a weighted sum of its rewards does."
    return Expression(reason, np.tensordot(found, rewards, 1), found, (), tuple(order.tolist()))


def _expected(mdp: FiniteMDP, rewards: Sequence[ArrayLike]) -> Floats:
    return np.array([mdp.expected(reward, f"rewards[{i}]") for i, reward in enumerate(rewards)])


def _ranked(
    mdp: FiniteMDP, scoring: Scoring, rewards: Floats, policies: Floats
) -> tuple[Floats, Ints]:
    """Each policy's returns, with those that tie made equal, and its rank under the objective."""
    visits = visits_of(mdp, policies)
    columns = []
    slacks = []
    for reward in rewards:
        values, slack = returns_of(mdp, visits, reward, "reward")
        levels = ranks(values, slack)
        columns.append(values[np.unique(levels, return_index=True)[1]][levels])
        slacks.append(slack)
    returns = np.column_stack(columns)
    limit_slacks = np.array(slacks[: len(scoring.thresholds)])
    keys = np.array([scoring.key(row, limit_slacks) for row in returns])
    if scoring.kind == "MaxMin":  # two policies may tie by way of different rewards
        return returns, ranks(keys[:, 0], max(slacks))
    return returns, np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def _lexical_weights(returns: Floats) -> Floats:
    """Each steep enough that its smallest step outweighs everything after it."""
    weights = np.zeros(returns.shape[1])
    for index in reversed(range(len(weights))):
        step = np.diff(np.unique(returns[:, index])).min(initial=np.inf)
        weights[index] = (2 * np.ptp(returns @ weights) or 1) / step
    return weights


def _on_finite_set(mdp: FiniteMDP, policies: Floats, order: Ints) -> Expression:
    points = visits_of(mdp, policies).reshape(len(policies), -1)
    if (reward := represent(points, order)) is not None:
        reason = "It holds on these policies, and need not on others."
        return Expression(reason, reward.reshape(mdp.shape), ranks=tuple(order.tolist()))
    few = fewest(len(order), lambda rows: represent(points[rows], order[rows]) is None)
    few = few[np.argsort(order[few], kind="stable")]
    shown = Ordering(tuple(ranks(order[few].astype(float)).tolist()), np.empty(0))
    names = [chr(ord("A") + index) if index < 26 else f"P{index}" for index in range(len(few))]
    reason = (
        f"It orders the counterexample's policies {shown.describe(names)}. Their visit counts "
        "depend linearly on each other in a way that rules this out for any reward."
    )
    return Expression(reason, None, None, tuple(policies[few]), tuple(order.tolist()))


def _on_all_policies(mdp: FiniteMDP, scoring: Scoring, rewards: Floats) -> Expression:
    answer = linearity.decide(mdp, scoring, rewards)
    if answer.weights is not None:
        return Expression(answer.reason, np.tensordot(answer.weights, rewards, 1), answer.weights)
    suspects = np.array(answer.suspects)
    if scoring.kind == "LexMax":  # no finite set refutes it
        return Expression(answer.reason, counterexample=tuple(suspects))
    refuted = _on_finite_set(mdp, suspects, _ranked(mdp, scoring, rewards, suspects)[1])
    if refuted.expressible:  # the flaw is too slight for floating point to exhibit
        return Expression(answer.reason)
    return Expression(f"{answer.reason} {refuted.reason}", counterexample=refuted.counterexample)
