"""This module decides whether one scalar reward can rank policies as an objective does.

An objective combines the returns of several rewards, or applies a utility function to one return.

It follows sections 2 and 3 of Skalse and Abate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.errors import AuditError
from proxy_audit.exact import linearity
from proxy_audit.exact.array_checks import finite_array
from proxy_audit.exact.feasibility import fewest, represent
from proxy_audit.exact.finite import Ordering
from proxy_audit.exact.mdp import RELATIVE_TIE, FiniteMDP
from proxy_audit.exact.policy_sets import is_all, listed, returns_of, visits_of
from proxy_audit.exact.risk import expected_utility, trajectory_reward
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.objectives import Objective, Utility
from proxy_audit.records.scoring import Scoring
from proxy_audit.stats.ranking import ranks


@dataclass(frozen=True, eq=False)
class WeightedSum:
    """This objective multiplies each of `rewards` by its entry in `weights`, and adds them up."""

    rewards: Sequence[ArrayLike]
    weights: ArrayLike


@dataclass(frozen=True, eq=False)
class Expression:
    """An `Expression` says whether one scalar reward can rank policies as an objective does."""

    reason: str
    reward: Floats | None = None
    """This reward ranks the policies exactly as the objective does. It is None if none can."""
    weights: Floats | None = None
    """If `reward` is a weighted sum of the objective's own rewards, these are the weights."""
    counterexample: tuple[Floats, ...] = ()
    """No reward ranks these policies as the objective does. They run from worst to best."""
    ranks: tuple[int, ...] | None = None
    """For a finite set of policies, these are their ranks under the objective, with 0 the worst."""

    @property
    def expressible(self) -> bool:
        return self.reward is not None

    def __str__(self) -> str:
        how_many = "One" if self.expressible else "No"
        return f"{how_many} scalar reward expresses it. {self.reason}"


def express(
    mdp: FiniteMDP, objective: Objective | Utility | WeightedSum, policies: Any = "all"
) -> Expression:
    """Decide whether one scalar reward can rank the policies as an objective does.

    Args:
        objective: Give a `WeightedSum`, `LexMax`, `MaxMin`, `MaxSat`, `ConSat` or `Utility` that is
            built from reward arrays.
        policies: Give "all", "deterministic" or a list of policies. For a `Utility`, "all" asks
            whether a reward's return can equal the utility on every trajectory.

    Returns:
        The answer has `expressible` and a `reason`. If a suitable scalar reward exists, it is in
        `reward`. If that is a weighted sum of the objective's rewards, `weights` is set too. If no
        such reward exists, `counterexample` usually holds a few policies that no reward ranks as
        the objective does.
    """
    if isinstance(objective, Utility):
        return _express_utility(mdp, objective, policies)
    if isinstance(objective, WeightedSum):
        return _express_weighted_sum(mdp, objective)
    if not isinstance(objective, Objective):
        raise AuditError("Give a WeightedSum, LexMax, MaxMin, MaxSat, ConSat or Utility.")
    rewards = _expected(mdp, objective.signals)
    scoring = objective.scoring([f"reward {index}" for index in range(len(rewards))])
    if is_all(policies):
        return _on_all_policies(mdp, scoring, rewards)
    chosen = listed(mdp, policies)
    returns, order = _ranked(mdp, scoring, rewards, chosen)
    weights = _lexical_weights(returns) if scoring.kind == "LexMax" else _weights(returns, order)
    if weights is None:
        return _on_finite_set(mdp, chosen, order)
    return Expression(
        "On these policies a weighted sum of its rewards does.",
        reward=np.tensordot(weights, rewards, 1),
        weights=weights,
        ranks=tuple(order.tolist()),
    )


def _express_utility(mdp: FiniteMDP, utility: Utility, policies: Any) -> Expression:
    if is_all(policies):
        reward, reason = trajectory_reward(mdp, utility)
        return Expression(reason, reward)
    chosen = listed(mdp, policies)
    values = expected_utility(mdp, utility, chosen)
    order = ranks(values, RELATIVE_TIE * np.abs(values).max())
    return _on_finite_set(mdp, chosen, order)


def _express_weighted_sum(mdp: FiniteMDP, objective: WeightedSum) -> Expression:
    rewards = _expected(mdp, objective.rewards)
    weights = finite_array("weights", objective.weights)
    if weights.shape != (len(rewards),):
        raise AuditError(f"There are {len(rewards)} rewards, so give as many weights.")
    summed = np.tensordot(weights, rewards, 1)
    return Expression("Returns are linear in the reward.", summed, weights)


def _expected(mdp: FiniteMDP, rewards: Sequence[ArrayLike]) -> Floats:
    return np.array([mdp.expected(reward, f"rewards[{i}]") for i, reward in enumerate(rewards)])


def _ranked(
    mdp: FiniteMDP, scoring: Scoring, rewards: Floats, policies: Floats
) -> tuple[Floats, Ints]:
    """Compute each policy's return under each reward, and the policy's rank under the objective.

    Two returns are made equal if they differ only by rounding.
    """
    visits = visits_of(mdp, policies)
    columns = []
    slacks = []
    for reward in rewards:
        values, slack = returns_of(mdp, visits, reward, "reward")
        levels = ranks(values, slack)
        _, first_at_level = np.unique(levels, return_index=True)
        columns.append(values[first_at_level][levels])
        slacks.append(slack)
    returns = np.column_stack(columns)
    threshold_slacks = np.array(slacks[: len(scoring.thresholds)])
    keys = np.array([scoring.key(row, threshold_slacks) for row in returns])
    if scoring.kind == "MaxMin":
        # Two policies may tie although their lowest returns come from different rewards.
        return returns, ranks(keys[:, 0], max(slacks))
    _, order = np.unique(keys, axis=0, return_inverse=True)
    return returns, order.ravel()


def _lexical_weights(returns: Floats) -> Floats:
    """Return weights whose weighted sum ranks the rows of `returns` lexicographically.

    Each weight is so large that the smallest gap between two values of its column outweighs all the
    later columns.
    """
    weights = np.zeros(returns.shape[1])
    for index in reversed(range(len(weights))):
        smallest_step = np.diff(np.unique(returns[:, index])).min(initial=np.inf)
        to_outweigh = 2 * np.ptp(returns @ weights)
        weights[index] = (to_outweigh or 1) / smallest_step
    return weights


def _weights(returns: Floats, order: Ints) -> Floats | None:
    """Find weights for the columns of `returns`, so that the weighted sums have the ranks `order`.

    The result is None if there are no such weights.
    """
    largest = np.abs(returns).max(0)
    sizes = np.where(largest > 0, largest, 1)
    scaled_weights = represent(returns / sizes, order)
    return None if scaled_weights is None else scaled_weights / sizes


def _on_finite_set(mdp: FiniteMDP, policies: Floats, order: Ints) -> Expression:
    """Find any reward that gives the policies the ranks `order`, or else a counterexample."""
    points = visits_of(mdp, policies).reshape(len(policies), -1)
    all_ranks = tuple(order.tolist())
    reward = represent(points, order)
    if reward is not None:
        reason = "It holds on these policies, and need not on others."
        return Expression(reason, reward.reshape(mdp.shape), ranks=all_ranks)
    few = fewest(len(order), lambda rows: represent(points[rows], order[rows]) is None)
    few = few[np.argsort(order[few], kind="stable")]
    ranks_among_few = ranks(order[few].astype(float))
    shown = Ordering(tuple(ranks_among_few.tolist()), reward=np.empty(0))
    names = [_policy_name(index) for index in range(len(few))]
    reason = (
        f"It orders the counterexample's policies {shown.describe(names)}. Their visit counts "
        "depend linearly on each other in a way that rules this out for any reward."
    )
    return Expression(reason, counterexample=tuple(policies[few]), ranks=all_ranks)


def _policy_name(index: int) -> str:
    return ascii_uppercase[index] if index < len(ascii_uppercase) else f"P{index}"


def _on_all_policies(mdp: FiniteMDP, scoring: Scoring, rewards: Floats) -> Expression:
    """Find a reward that ranks all policies as the objective does, or else a counterexample."""
    answer = linearity.decide(mdp, scoring, rewards)
    if answer.weights is not None:
        return Expression(answer.reason, np.tensordot(answer.weights, rewards, 1), answer.weights)
    suspects = np.array(answer.suspects)
    if scoring.kind == "LexMax":
        # Some reward expresses LexMax on any finite set, so the suspects cannot be narrowed down.
        return Expression(answer.reason, counterexample=tuple(suspects))
    _, order = _ranked(mdp, scoring, rewards, suspects)
    on_suspects = _on_finite_set(mdp, suspects, order)
    if on_suspects.expressible:
        # The conflict is too slight to show in floating point.
        return Expression(answer.reason)
    reason = f"{answer.reason} {on_suspects.reason}"
    return Expression(reason, counterexample=on_suspects.counterexample)
