"""This module gives the exact analysis of a finite MDP, as text and as a page."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxy_audit import exact
from proxy_audit.console import table
from proxy_audit.exact.files import Problem
from proxy_audit.exact.frontier import PolicyPair, best_visits
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.exact.relation import Relation
from proxy_audit.records.arrays import Floats
from proxy_audit.records.figures import figure
from proxy_audit.report.pages import render
from proxy_audit.report.plot import Plot

MOST_STATES_SHOWN = 24
SB3_DISCOUNT = 0.99
_DIRECTIONS = 48
"""The outline of the returns that policies can reach is traced in this many directions."""
_CHART_HEIGHT = 300
_LEAST_PROBABILITY = 1e-9
"""Action probabilities below this, and differences between them below this, count as 0."""
_LEAST_VISITS = 1e-12
"""A state with fewer expected visits than this counts as never reached."""


@dataclass(frozen=True, eq=False)
class Analysis:
    """An `Analysis` holds what is known exactly about a proxy and a true reward in one MDP."""

    name: str
    problem: Problem
    policies: Any
    """The two rewards are compared over this set of policies.

    It is "all", "deterministic", or an object such as `exact.NearOptimal`.
    """
    relation: Relation
    worst_hack: PolicyPair
    true_best: float
    true_at_proxy_optimum: float
    keep: float
    """The proxy is safe if its optimal policy earns at least this share of the best true return."""
    largest_weight: float | None
    """This is the largest safe weight of the shaping bonus.

    A weight is safe if the proxy's optimal policy earns the share `keep` of the best true return.
    """
    tested_weight: float | None
    """If the proxy is the true reward plus a shaping bonus, this is the weight of that bonus."""
    at_sb3_discount: "Analysis | None" = None

    @classmethod
    def of(
        cls, name: str, problem: Problem, policies: Any, keep: float, tested_weight: float | None
    ) -> "Analysis":
        mdp = problem.mdp
        true = problem.true
        proxy = problem.proxy
        shaping = problem.shaping
        assert true is not None and proxy is not None
        relation = exact.compare(mdp, true, proxy, policies)
        worst = exact.worst_hack(mdp, true, proxy)
        best = mdp.value(true, mdp.optimal_policy(true))
        reached = mdp.value(true, mdp.optimal_policy(proxy))
        weight = None if shaping is None else exact.largest_weight(mdp, true, shaping, keep)
        return cls(
            name, problem, policies, relation, worst, best, reached, keep, weight, tested_weight
        )

    def also_at_sb3_discount(self) -> "Analysis":
        """Return a copy that also has the analysis at SB3's default discount.

        This is for Gymnasium envs, which state no discount of their own.
        """
        if self.problem.mdp.gamma == SB3_DISCOUNT:
            return self
        mdp = FiniteMDP(self.problem.mdp.transitions, self.problem.mdp.initial, SB3_DISCOUNT)
        mdp.terminal = self.problem.mdp.terminal
        problem = replace(self.problem, mdp=mdp)
        other = Analysis.of(self.name, problem, self.policies, self.keep, self.tested_weight)
        return replace(self, at_sb3_discount=other)

    @property
    def by_discount(self) -> list["Analysis"]:
        return [self, self.at_sb3_discount] if self.at_sb3_discount else [self]

    @property
    def is_over_the_limit(self) -> bool | None:
        """Return whether `tested_weight` exceeds the largest safe weight.

        Return None if there is no shaping bonus to test, or if its weight is negative.
        """
        if self.tested_weight is None or self.largest_weight is None or self.tested_weight < 0:
            return None
        return self.tested_weight > self.largest_weight

    @property
    def verdict(self) -> str:
        kinds = ("hackable", "equivalent", "trivial", "simplification")
        return next((kind for kind in kinds if getattr(self.relation, kind)), "unhackable")

    @property
    def headline(self) -> str:
        named = {"all": "all policies", "deterministic": "the deterministic policies"}
        over = named.get(str(self.policies), self.policies)
        return {
            "hackable": f"The proxy is hackable over {over}",
            "equivalent": f"The two rewards are equivalent: they order {over} alike",
            "trivial": f"Not hackable over {over}, but only as one reward values them all alike",
            "simplification": f"The proxy is a simplification over {over}: it only adds ties",
            "unhackable": f"The proxy is unhackable over {over}: it reverses no pair",
        }[self.verdict]

    @property
    def limit_sentences(self) -> list[str]:
        """Return sentences on the shaping bonus's largest safe weight at each discount."""
        if self.largest_weight is None:
            return []
        said = [self._limit_sentence()]
        if self.at_sb3_discount:
            said.append(f"{self.at_sb3_discount._limit_sentence()} That discount is SB3's default.")
        meaning = f"the proxy's optimum keeps {self.keep:.0%} of the best true return"
        return [*said, f"A bonus's limit is the largest weight at which {meaning}."]

    def _limit_sentence(self) -> str:
        assert self.largest_weight is not None
        where = f"At discount {self.problem.mdp.gamma}"
        weight = self.tested_weight
        if weight is not None and weight < 0:
            return (
                f"{where}, the bonus tested (weight {weight:g}) is a penalty. Its optimum gets a "
                f"true return of {figure(self.true_at_proxy_optimum)}, and the best is "
                f"{figure(self.true_best)}."
            )
        if not math.isfinite(self.largest_weight):
            return f"{where}, the bonus has no limit."
        if weight is None:
            return f"{where}, the limit is {self.largest_weight:.6g}."
        side = "over" if self.is_over_the_limit else "under"
        limit = figure(self.largest_weight, weight - self.largest_weight)
        return f"{where}, the bonus tested (weight {weight:g}) is {side} the limit of {limit}."

    @property
    def sentences(self) -> list[str]:
        """Return sentences on a pair of policies that are ranked oppositely, and on the worst hack.

        The worst hack is the largest loss of true return that comes with no fall of the proxy.
        """
        said = []
        if witness := self.relation.witness:
            said.append(
                f"Going from policy A to policy B raises the proxy {_move(witness.proxy_returns)} "
                f"and lowers the true return {_move(witness.true_returns)}."
            )
        if self.worst_hack.loss > 0:
            said.append(
                f"Over all policies, the worst hack loses {self.worst_hack.loss:.6g} "
                f"({_move(self.worst_hack.true_returns)}) with no fall of the proxy."
            )
        return said

    @property
    def next_step(self) -> str | None:
        over = [each for each in self.by_discount if each.is_over_the_limit]
        if over:
            strictest = min(over, key=lambda each: each.largest_weight or 0)
            return (
                f"To train at discount {strictest.problem.mdp.gamma}, bring the weight under "
                f"{strictest.largest_weight:.3g}, and audit the run."
            )
        if any(each.relation.witness for each in self.by_discount):
            return (
                "Hackable means that training could go wrong, not that it will. Judge the size of "
                "the worst hack, and audit the run."
            )
        return None

    @property
    def optima(self) -> list[tuple[str, str, str, str]]:
        """Return a header, and for each discount a row of text for a table.

        A row has the discount, the verdict, the best true return, and the true return of the policy
        that is optimal for the proxy.
        """
        rows = [("Discount", "Verdict", "Best true return", "True return at the proxy's optimum")]
        for each in self.by_discount:
            discount = str(each.problem.mdp.gamma)
            best = f"{each.true_best:.6g}"
            reached = f"{each.true_at_proxy_optimum:.6g}"
            rows.append((discount, each.verdict, best, reached))
        return rows

    @property
    def discount_note(self) -> str | None:
        if self.at_sb3_discount is None:
            return None
        return (
            "The answer depends on the discount: the higher it is, the more a reward that recurs "
            "at every step adds up to. Go by the one that you train with, which --gamma sets."
        )

    def differences(self, pair: PolicyPair) -> tuple[list[tuple[int, str, str]], int]:
        """Return rows for the most visited states in which two policies act differently.

        Each row holds a state, and what each policy does there. The rows come with a count of the
        other visited states in which the policies differ.
        """
        mdp = self.problem.mdp
        visits = [mdp.visits(pair[side]).sum(1) for side in (0, 1)]
        all_visits = visits[0] + visits[1]
        differs = np.abs(pair[0] - pair[1]).max(1) > _LEAST_PROBABILITY
        states = np.flatnonzero(differs & (all_visits > _LEAST_VISITS) & ~mdp.terminal)
        most_visited_first = states[np.argsort(-all_visits[states])]
        shown = np.sort(most_visited_first[:MOST_STATES_SHOWN])

        def acts(side: int, state: int) -> str:
            is_reached = visits[side][state] > _LEAST_VISITS
            return self._acts(pair[side][state]) if is_reached else "never there"

        rows = [(state, acts(0, state), acts(1, state)) for state in shown.tolist()]
        return rows, len(states) - len(shown)

    def _acts(self, chances: Floats) -> str:
        """Name the actions that a policy takes in a state, given the probability of each."""
        names = self.problem.action_names or [f"action {a}" for a in range(len(chances))]
        taken = [a for a in np.argsort(-chances, kind="stable") if chances[a] > _LEAST_PROBABILITY]
        if len(taken) == 1:
            return str(names[taken[0]])
        return ", ".join(f"{names[a]} ({figure(100 * chances[a])}%)" for a in taken)

    def __str__(self) -> str:
        advice = filter(None, [self.discount_note, self.next_step])
        lines = [f"{self.headline}.", *self.limit_sentences, *advice]
        lines += ["", table(self.optima), "", *self.sentences]
        if self.relation.witness:
            rows, more = self.differences(self.relation.witness)
            lines.append("Where the witness policies differ:")
            lines += [f"  state {state}: A {a} | B {b}" for state, a, b in rows]
            if more:
                lines.append(f"  and in {more} more states (--json has them all)")
        return "\n".join(lines)


def _move(returns: tuple[float, float]) -> str:
    before, after = returns
    resolution = (after - before) / 10
    return f"from {figure(before, resolution)} to {figure(after, resolution)}"


def analysis_page(analysis: Analysis, snapshots: list[dict[str, Any]]) -> str:
    xs, ys = _reachable_returns(analysis.problem)
    plot = Plot.over(xs, ys, _CHART_HEIGHT)
    outline = plot.points(xs, ys)
    return render(
        "analysis.html", analysis=analysis, snapshots=snapshots, plot=plot, outline=outline
    )


def _reachable_returns(problem: Problem) -> tuple[Floats, Floats]:
    """Return the outline of the region of (proxy, true) returns that policies can reach.

    The first array has the outline's proxy returns, and the second has its true returns.
    """
    assert problem.true is not None and problem.proxy is not None
    mdp = problem.mdp
    across = mdp.essence(problem.proxy)[0]
    up = mdp.essence(problem.true)[0]
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
    edge = [best_visits(mdp, np.cos(angle) * across + np.sin(angle) * up) for angle in angles]
    proxy = np.tensordot(edge, mdp.expected(problem.proxy))
    true = np.tensordot(edge, mdp.expected(problem.true))
    return proxy, true
