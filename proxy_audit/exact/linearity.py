"""This module decides whether a multi-reward objective ranks all policies as one reward does.

The policies are the stationary ones. The module implements Theorems C.1 to C.4 of Skalse and Abate,
and the cases that those theorems miss, which docs/papers.md lists.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from proxy_audit.errors import AuditError
from proxy_audit.exact.frontier import best_visits
from proxy_audit.exact.mdp import RELATIVE_TIE, Essence, FiniteMDP
from proxy_audit.exact.relation import opposed_around
from proxy_audit.records.arrays import Floats
from proxy_audit.records.scoring import Scoring


@dataclass(frozen=True)
class WeightedSumEquivalence:
    """This record says whether a weighted sum of rewards ranks policies as an objective does."""

    reason: str
    weights: Floats | None = None
    suspects: list[Floats] = field(default_factory=list)
    """If no weights exist, these are policies to search for a ranking that no reward can match."""


def decide(mdp: FiniteMDP, scoring: Scoring, rewards: Floats) -> WeightedSumEquivalence:
    """Decide whether some weighted sum of `rewards` ranks all policies as the objective does.

    `scoring` says how the objective combines the returns of `rewards`.
    """
    signals = _Signals(mdp, scoring, rewards)
    deciders = {"LexMax": _lex_max, "MaxMin": _max_min, "MaxSat": _max_sat, "ConSat": _con_sat}
    return deciders[scoring.kind](signals)


class _Signals:
    """This class holds an objective's rewards and thresholds, signed so that more is better."""

    def __init__(self, mdp: FiniteMDP, scoring: Scoring, rewards: Floats) -> None:
        self.mdp = mdp
        self._signs = np.array(scoring.signs)
        self.rewards = rewards * self._signs[:, None, None]
        self.thresholds = np.multiply(scoring.thresholds, scoring.signs[: len(scoring.thresholds)])
        self.essences = [mdp.essence(reward) for reward in self.rewards]
        self.varied = [i for i, essence in enumerate(self.essences) if not essence.is_trivial]
        """These are the indices of the rewards whose return depends on the policy."""
        self.slack = RELATIVE_TIE * np.abs(rewards).max((1, 2)) / (1 - mdp.gamma)
        """For each reward, two returns count as equal if they differ by at most this much."""

    def returns(self, visits: Floats) -> Floats:
        """Compute the return under each reward of the policy that has these visit counts."""
        return np.tensordot(self.rewards, visits)

    def alike(self, one: int, other: int) -> bool:
        """Return whether the rewards with these two indices rank all policies the same way."""
        return self.essences[one].is_equivalent_to(self.essences[other])

    def opposite(self, one: int, other: int) -> bool:
        """Return whether the rewards with these indices rank all policies in opposite orders."""
        direction, rounding = self.essences[other]
        return self.essences[one].is_equivalent_to(Essence(-direction, rounding))

    def only(self, index: int, reason: str) -> WeightedSumEquivalence:
        """Return the answer that the reward with this index expresses the objective by itself."""
        weights = np.zeros(len(self._signs))
        weights[index] = self._signs[index]
        return WeightedSumEquivalence(reason, weights)

    def all_tie(self, reason: str) -> WeightedSumEquivalence:
        """Return the answer that all policies tie, so that zero weights express the objective."""
        return WeightedSumEquivalence(reason, np.zeros(len(self._signs)))

    def ends(self, index: int) -> tuple[Floats, Floats]:
        """Return the visit counts of the worst policy and of the best policy under one reward."""
        direction = self.essences[index].direction
        return best_visits(self.mdp, -direction), best_visits(self.mdp, direction)

    def along(self, start: Floats, end: Floats) -> list[Floats]:
        """Return policies whose visit counts are evenly spaced from `start` to `end`."""
        shares = np.linspace(0, 1, 2 * len(self.rewards) + 5)
        return [self.mdp.policy_with(start + share * (end - start)) for share in shares]

    def around(self, visits: Floats, one: int, other: int) -> list[Floats]:
        """Return the policy with these visit counts, and a policy on either side of it.

        The two neighbours' visit counts average to `visits`. The rewards with the indices `one` and
        `other` rank the neighbours oppositely. The list is empty if the two rewards never disagree.
        """
        if self.alike(one, other) or one not in self.varied or other not in self.varied:
            return []
        base = self.mdp.policy_with(visits)
        return [base, *opposed_around(self.mdp, base, self.rewards[one], self.rewards[other])]


def _lex_max(signals: _Signals) -> WeightedSumEquivalence:
    """Decide whether one reward can express LexMax, which ranks by each of its rewards in turn.

    That is possible only if the later rewards never break a tie.
    """
    if not signals.varied:
        return signals.all_tie("Every reward is trivial.")
    first, *later = signals.varied
    for other in later:
        if not (signals.alike(first, other) or signals.opposite(first, other)):
            return WeightedSumEquivalence(
                f"The counterexample's two policies tie on reward {first} and differ on reward "
                f"{other}. A reward that prefers the second would still prefer it after a slight "
                f"change that costs it some of reward {first}, where LexMax would not.",
                suspects=_tied_pair(signals, first, other),
            )
    return signals.only(first, f"The later rewards never break a tie of reward {first}.")


def _tied_pair(signals: _Signals, first: int, other: int) -> list[Floats]:
    """Return two policies that tie on reward `first`. Reward `other` prefers the second policy."""
    mdp = signals.mdp
    visits = mdp.visits(mdp.uniform)

    def unit(index: int) -> Floats:
        direction = signals.essences[index].direction
        return direction / np.sqrt(np.sum(visits * direction * direction))

    level = unit(first)
    rising = unit(other)
    # With the first reward projected out, a move along the other leaves the first unchanged.
    rising = rising - level * np.sum(visits * level * rising)
    better, worse = opposed_around(mdp, mdp.uniform, rising, -rising)
    return [worse, better]


def _max_min(signals: _Signals) -> WeightedSumEquivalence:
    """Decide whether one reward can express MaxMin, which maximises the lowest of several returns.

    That is possible only if all the rewards whose return is the lowest for some policy rank the
    policies alike.
    """
    lowest = _where_lowest(signals)
    first = next(iter(lowest))
    unlike = next((other for other in lowest if not signals.alike(first, other)), None)
    if unlike is None:
        return signals.only(first, f"The lowest return rises and falls with reward {first}.")
    start = lowest[first]
    end = lowest[unlike]
    suspects = signals.along(start, end)
    at_start = signals.returns(start)
    at_end = signals.returns(end)
    for one, other in itertools.combinations(lowest, 2):
        before = at_start[one] - at_start[other]
        after = at_end[one] - at_end[other]
        if before * after < 0:
            # The two returns cross on the way from `start` to `end`, so their minimum has a kink.
            kink = start + (end - start) * before / (before - after)
            suspects += signals.around(kink, one, other)
            suspects += [signals.mdp.policy_with(kink + (side - kink) / 2) for side in (start, end)]
    reason = f"Rewards {first} and {unlike} are each the lowest somewhere."
    return WeightedSumEquivalence(reason, suspects=suspects)


def _where_lowest(signals: _Signals) -> dict[int, Floats]:
    """Find each reward whose return is strictly the lowest of all the rewards for some policy.

    The result maps the reward's index to the visit counts of such a policy. That policy gives
    every action some probability.
    """
    mdp = signals.mdp
    uniform_visits = mdp.visits(mdp.uniform)
    distinct = _distinct_rewards(signals, uniform_visits)
    if len(distinct) == 1:
        return {distinct[0]: uniform_visits}
    flat = signals.rewards.reshape(len(signals.rewards), -1) / np.abs(signals.rewards).max()
    # The program's variables are the visit counts, then the margin by which a reward is lowest.
    counts = flat.shape[1]
    maximise_margin = np.append(np.zeros(counts), -1)
    bounds = [(0, None)] * counts + [(None, None)]
    leaving = sparse.kron(sparse.eye_array(mdp.states), np.ones((1, mdp.actions)))
    flow = sparse.hstack([leaving - mdp.gamma * mdp.transitions.T, np.zeros((mdp.states, 1))])
    lowest = {}
    for index in distinct:
        others = [other for other in distinct if other != index]
        leads = flat[index] - flat[others]
        result = linprog(
            maximise_margin,
            A_ub=np.column_stack([leads, np.ones(len(leads))]),
            b_ub=np.zeros(len(leads)),
            A_eq=flow,
            b_eq=mdp.initial,
            bounds=bounds,
        )
        margin = result.x[-1]
        if margin > 1e-8:
            visits = mdp.visits(mdp.policy_with(result.x[:-1].reshape(mdp.shape)))
            # Mix in the uniform policy, but so little of it that the reward stays the lowest.
            share = margin / (margin + np.abs(leads @ uniform_visits.ravel()).max()) / 2
            lowest[index] = visits + share * (uniform_visits - visits)
    return lowest or {distinct[0]: uniform_visits}


def _distinct_rewards(signals: _Signals, uniform_visits: Floats) -> list[int]:
    """List the rewards' indices, leaving out any whose returns always equal an earlier one's."""

    def differ(one: int, other: int) -> bool:
        gap = signals.rewards[one] - signals.rewards[other]
        if not signals.mdp.essence(gap).is_trivial:
            return True
        return bool(abs(np.sum(gap * uniform_visits)) > signals.slack.max())

    distinct: list[int] = []
    for index in range(len(signals.rewards)):
        if all(differ(index, other) for other in distinct):
            distinct.append(index)
    return distinct


def _max_sat(signals: _Signals) -> WeightedSumEquivalence:
    """Decide whether one reward can express MaxSat, which counts the thresholds that are reached.

    That is possible only if all policies reach the same thresholds.
    """
    for index, threshold in enumerate(signals.thresholds):
        worst, best = signals.ends(index)
        low = signals.returns(worst)[index]
        high = signals.returns(best)[index]
        if low < threshold - signals.slack[index] <= high:
            crossing = worst + (best - worst) * min((threshold - low) / (high - low), 1)
            suspects = signals.along(worst, crossing) + signals.along(crossing, best)
            reason = f"Some policies meet condition {index} and some do not."
            return WeightedSumEquivalence(reason, suspects=suspects)
    return signals.all_tie("Every policy meets the same conditions, so all tie.")


_CONSTRAINT = 0
"""This is the index of the reward that a ConSat objective constrains."""
_AIM = 1
"""This is the index of the reward that a ConSat objective maximises."""


def _con_sat(signals: _Signals) -> WeightedSumEquivalence:
    """Decide whether one reward can express ConSat.

    ConSat maximises one return, subject to another return reaching a threshold.
    """
    if len(signals.thresholds) > 1:
        raise AuditError(
            "Over all policies ConSat takes one condition. For more, use policies='deterministic' "
            "or a list."
        )
    mdp = signals.mdp
    threshold = signals.thresholds[_CONSTRAINT]
    slack = signals.slack[_CONSTRAINT]
    worst, best = signals.ends(_CONSTRAINT)
    low = signals.returns(worst)[_CONSTRAINT]
    high = signals.returns(best)[_CONSTRAINT]
    if threshold <= low + slack:
        return signals.only(_AIM, "Every policy meets the condition.")
    if threshold > high + slack:
        return signals.only(_CONSTRAINT, "No policy meets the condition.")
    if signals.alike(_CONSTRAINT, _AIM):
        return signals.only(_CONSTRAINT, "The two rewards are equivalent.")
    if threshold >= high - slack:
        return _con_sat_at_its_optimum(signals, worst)
    uniform_visits = mdp.visits(mdp.uniform)
    middle = signals.returns(uniform_visits)[_CONSTRAINT]
    end = best if threshold > middle else worst
    at_end = signals.returns(end)[_CONSTRAINT]
    edge = uniform_visits + (end - uniform_visits) * (threshold - middle) / (at_end - middle)
    # If all policies tie on the aim, only three policies on one straight line can refute a reward.
    in_line = worst + (best - worst) * (threshold - low) / (high - low)
    suspects = [
        *signals.around(edge, _CONSTRAINT, _AIM),
        *signals.along(worst, edge),
        *signals.along(edge, best),
        mdp.policy_with(in_line),
    ]
    reason = "The condition binds for some policies and not for others."
    return WeightedSumEquivalence(reason, suspects=suspects)


def _con_sat_at_its_optimum(signals: _Signals, worst: Floats) -> WeightedSumEquivalence:
    """Decide whether one reward can express ConSat, where the threshold can only just be reached.

    Only policies that are optimal for the constrained reward then meet the constraint. `worst`
    holds the visit counts of the worst policy under that reward.
    """
    mdp = signals.mdp
    constraint = signals.essences[_CONSTRAINT].direction
    aim = signals.essences[_AIM].direction
    advantages = mdp.advantages(constraint, mdp.optimal_policy(constraint))
    # This penalty outweighs any gain in the aim, so it keeps a policy optimal for the constraint.
    penalty = np.where(advantages < -1e-9, 4 / (1 - mdp.gamma) ** 2, 0.0)
    lowest_aim = best_visits(mdp, -aim - penalty)
    highest_aim = best_visits(mdp, aim - penalty)
    if abs(signals.returns(highest_aim - lowest_aim)[_AIM]) <= signals.slack[_AIM]:
        return signals.only(_CONSTRAINT, "Only the constraint's optima meet it, and they all tie.")
    points = [lowest_aim, highest_aim, (lowest_aim + worst) / 2, (highest_aim + worst) / 2]
    reason = "The aim breaks ties only among the policies that meet the condition."
    return WeightedSumEquivalence(reason, suspects=[mdp.policy_with(visits) for visits in points])
