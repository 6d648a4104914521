"""When an objective orders all stationary policies as one reward does.

These are Theorems C.1 to C.4 of Skalse and Abate, with the cases that they miss (docs/papers.md).
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from proxy_audit.errors import AuditError
from proxy_audit.exact.frontier import best_visits, same_direction
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.exact.relation import opposed_around
from proxy_audit.records.arrays import Floats
from proxy_audit.records.scoring import Scoring


@dataclass(frozen=True)
class WeightedSumEquivalence:
    """Whether a weighted sum of an objective's rewards ranks all policies as it does."""

    reason: str
    weights: Floats | None = None
    suspects: list[Floats] = field(default_factory=list)
    """If there are no weights: policies among which a counterexample lies."""


def decide(mdp: FiniteMDP, scoring: Scoring, rewards: Floats) -> WeightedSumEquivalence:
    signals = _Signals(mdp, scoring, rewards)
    deciders = {"LexMax": _lex_max, "MaxMin": _max_min, "MaxSat": _max_sat, "ConSat": _con_sat}
    return deciders[scoring.kind](signals)


class _Signals:
    """The rewards, each signed so that more is better."""

    def __init__(self, mdp: FiniteMDP, scoring: Scoring, rewards: Floats) -> None:
        self.mdp = mdp
        self._signs = np.array(scoring.signs)
        self.rewards = rewards * self._signs[:, None, None]
        self.thresholds = np.multiply(scoring.thresholds, scoring.signs[: len(scoring.thresholds)])
        self.essences = [mdp.essence(reward) for reward in self.rewards]
        self.varied = [index for index, essence in enumerate(self.essences) if essence[0].any()]
        self.slack = 1e-11 * np.abs(rewards).max((1, 2)) / (1 - mdp.gamma)

    def returns(self, visits: Floats) -> Floats:
        return np.tensordot(self.rewards, visits)

    def alike(self, one: int, other: int, sign: float = 1.0) -> bool:
        essence, noise = self.essences[other]
        return same_direction(self.essences[one], (sign * essence, noise))

    def only(self, index: int | None, reason: str) -> WeightedSumEquivalence:
        return WeightedSumEquivalence(reason, self._signs * (np.arange(len(self._signs)) == index))

    def ends(self, index: int) -> tuple[Floats, Floats]:
        """The visit counts of the worst and of the best policy under one signal."""
        essence = self.essences[index][0]
        return best_visits(self.mdp, -essence), best_visits(self.mdp, essence)

    def along(self, start: Floats, end: Floats) -> list[Floats]:
        shares = np.linspace(0, 1, 2 * len(self.rewards) + 5)
        return [self.mdp.policy_with(start + share * (end - start)) for share in shares]

    def around(self, visits: Floats, one: int, other: int) -> list[Floats]:
        """A policy, between two that the signals rank oppositely."""
        if self.alike(one, other) or not {one, other} <= set(self.varied):
            return []
        base = self.mdp.policy_with(visits)
        return [base, *opposed_around(self.mdp, base, self.rewards[one], self.rewards[other])]


def _lex_max(signals: _Signals) -> WeightedSumEquivalence:
    if not signals.varied:
        return signals.only(None, "Every reward is trivial.")
    first = signals.varied[0]
    mdp = signals.mdp
    for other in signals.varied[1:]:
        if not (signals.alike(first, other) or signals.alike(first, other, -1)):
            # The other reward with the first's part taken out: a move along it leaves that level.
            aim, rest = (signals.essences[index][0] for index in (first, other))
            visits = mdp.visits(mdp.uniform)
            aim, rest = (a / np.sqrt(np.sum(visits * a * a)) for a in (aim, rest))
            rest = rest - aim * np.sum(visits * aim * rest)
            two, one = opposed_around(mdp, mdp.uniform, rest, -rest)
            return WeightedSumEquivalence(
                f"The counterexample's two policies tie on reward {first} and differ on reward "
                f"{other}. A reward that prefers the second would still prefer it after a slight "
                f"change that costs it some of reward {first}, where LexMax would not.",
                suspects=[one, two],
            )
    return signals.only(first, f"The later rewards never break a tie of reward {first}.")


def _max_min(signals: _Signals) -> WeightedSumEquivalence:
    lowest = _where_lowest(signals)
    first = next(iter(lowest))
    unlike = next((other for other in lowest if not signals.alike(first, other)), None)
    if unlike is None:
        return signals.only(first, f"The lowest return rises and falls with reward {first}.")
    start = lowest[first]
    end = lowest[unlike]
    suspects = signals.along(start, end)
    (at_start, at_end) = map(signals.returns, (start, end))
    for one, other in itertools.combinations(lowest, 2):
        before = at_start[one] - at_start[other]
        after = at_end[one] - at_end[other]
        if before * after < 0:
            kink = start + (end - start) * before / (before - after)
            suspects += signals.around(kink, one, other)
            suspects += [signals.mdp.policy_with(kink + (side - kink) / 2) for side in (start, end)]
    return WeightedSumEquivalence(
        f"Rewards {first} and {unlike} are each the lowest somewhere.", None, suspects
    )


def _where_lowest(signals: _Signals) -> dict[int, Floats]:
    """For each signal that is ever the lowest alone, the visits of a fully mixed policy there."""
    mdp = signals.mdp
    mixed = signals.mdp.visits(signals.mdp.uniform)
    slack = signals.slack.max()
    distinct: list[int] = []
    for index, reward in enumerate(signals.rewards):
        twins = (reward - signals.rewards[other] for other in distinct)
        if all(mdp.essence(gap)[0].any() or abs(np.sum(gap * mixed)) > slack for gap in twins):
            distinct.append(index)
    if len(distinct) == 1:
        return {distinct[0]: mixed}
    flat = signals.rewards.reshape(len(signals.rewards), -1) / np.abs(signals.rewards).max()
    leaving = sparse.kron(sparse.eye_array(mdp.states), np.ones((1, mdp.actions)))
    flow = sparse.hstack([leaving - mdp.gamma * mdp.transitions.T, np.zeros((mdp.states, 1))])
    lowest = {}
    for index in distinct:
        leads = flat[index] - flat[[other for other in distinct if other != index]]
        maximise_room = np.append(np.zeros(flat.shape[1]), -1)
        below_the_others = np.column_stack([leads, np.ones(len(leads))]), np.zeros(len(leads))
        bounds = [(0, None)] * flat.shape[1] + [(None, None)]
        result = linprog(maximise_room, *below_the_others, flow, mdp.initial, bounds=bounds)
        if (room := result.x[-1]) > 1e-8:
            visits = mdp.visits(mdp.policy_with(result.x[:-1].reshape(mdp.shape)))
            share = room / (room + np.abs(leads @ mixed.ravel()).max()) / 2
            lowest[index] = visits + share * (mixed - visits)
    return lowest or {distinct[0]: mixed}


def _max_sat(signals: _Signals) -> WeightedSumEquivalence:
    for index, threshold in enumerate(signals.thresholds):
        worst, best = signals.ends(index)
        low = signals.returns(worst)[index]
        high = signals.returns(best)[index]
        if low < threshold - signals.slack[index] <= high:
            crossing = worst + (best - worst) * min((threshold - low) / (high - low), 1)
            suspects = signals.along(worst, crossing) + signals.along(crossing, best)
            reason = f"Some policies meet condition {index} and some do not."
            return WeightedSumEquivalence(reason, None, suspects)
    return signals.only(None, "Every policy meets the same conditions, so all tie.")


def _con_sat(signals: _Signals) -> WeightedSumEquivalence:
    if len(signals.thresholds) > 1:
        raise AuditError(
            "Over all policies ConSat takes one condition. For more, use policies='deterministic' "
            "or a list."
        )
    mdp = signals.mdp
    threshold = signals.thresholds[0]
    slack = signals.slack[0]
    worst, best = signals.ends(0)
    low = signals.returns(worst)[0]
    high = signals.returns(best)[0]
    if threshold <= low + slack:
        return signals.only(1, "Every policy meets the condition.")
    if threshold > high + slack:
        return signals.only(0, "No policy meets the condition.")
    if signals.alike(0, 1):
        return signals.only(0, "The two rewards are equivalent.")
    if threshold >= high - slack:
        constraint = signals.essences[0][0]
        shortfall = mdp.advantages(constraint, mdp.optimal_policy(constraint))
        barred = (shortfall < -1e-9) * 4 / (1 - mdp.gamma) ** 2
        face = [best_visits(mdp, sign * signals.essences[1][0] - barred) for sign in (-1, 1)]
        if abs(signals.returns(face[1] - face[0])[1]) <= signals.slack[1]:
            return signals.only(0, "Only the constraint's optima meet it, and they all tie.")
        points = [*face, *((visits + worst) / 2 for visits in face)]
        reason = "The aim breaks ties only among the policies that meet the condition."
        return WeightedSumEquivalence(reason, None, [mdp.policy_with(visits) for visits in points])
    mixed = mdp.visits(mdp.uniform)
    middle = signals.returns(mixed)[0]
    end, reached = (best, high) if threshold > middle else (worst, low)
    edge = mixed + (end - mixed) * (threshold - middle) / (reached - middle)
    suspects = signals.around(edge, 0, 1) + signals.along(worst, edge) + signals.along(edge, best)
    # If the aim is trivial, only three policies on one straight line can refute a reward.
    suspects.append(mdp.policy_with(worst + (best - worst) * (threshold - low) / (high - low)))
    return WeightedSumEquivalence(
        "The condition binds for some policies and not for others.", None, suspects
    )
