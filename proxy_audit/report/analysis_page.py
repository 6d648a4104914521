"""An exact analysis in words, and as a page."""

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


@dataclass(frozen=True, eq=False)
class Analysis:
    name: str
    problem: Problem
    policies: Any
    relation: Relation
    worst_hack: PolicyPair
    true_best: float
    true_at_proxy_optimum: float
    keep: float
    largest_weight: float | None
    tested_weight: float | None
    """The weight of the shaping in the proxy, if the proxy was made from it."""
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
        best, reached = (mdp.value(true, mdp.optimal_policy(reward)) for reward in (true, proxy))
        weight = None if shaping is None else exact.largest_weight(mdp, true, shaping, keep)
        return cls(
            name, problem, policies, relation, worst, best, reached, keep, weight, tested_weight
        )

    def also_at_sb3_discount(self) -> "Analysis":
        """An env states no discount, and the user may well train with another than was assumed."""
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
        """How large the bonus may be, at each discount."""
        if self.largest_weight is None:
            return []
        said = [each._limit_sentence() for each in self.by_discount]
        said[1:] = [f"{each} That discount is SB3's default." for each in said[1:]]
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
        """A header, and a row for each discount."""
        header = "Discount", "Verdict", "Best true return", "True return at the proxy's optimum"
        return [header] + [
            (
                str(each.problem.mdp.gamma),
                each.verdict,
                f"{each.true_best:.6g}",
                f"{each.true_at_proxy_optimum:.6g}",
            )
            for each in self.by_discount
        ]

    @property
    def discount_note(self) -> str | None:
        if self.at_sb3_discount is None:
            return None
        return (
            "The answer depends on the discount: the higher it is, the more a reward that recurs "
            "at every step adds up to. Go by the one that you train with, which --gamma sets."
        )

    def differences(self, pair: PolicyPair) -> tuple[list[tuple[int, str, str]], int]:
        """The most visited states in which two policies differ, and how many more there are."""
        mdp = self.problem.mdp
        visits = [mdp.visits(pair[side]).sum(1) for side in (0, 1)]
        differs = (np.abs(pair[0] - pair[1]).max(1) > 1e-9) & (visits[0] + visits[1] > 1e-12)
        states = np.flatnonzero(differs & ~mdp.terminal)
        shown = np.sort(states[np.argsort(-(visits[0] + visits[1])[states])[:MOST_STATES_SHOWN]])

        def acts(side: int, state: int) -> str:
            return self._acts(pair[side][state]) if visits[side][state] > 1e-12 else "never there"

        rows = [(state, acts(0, state), acts(1, state)) for state in shown.tolist()]
        return rows, len(states) - len(shown)

    def _acts(self, chances: Floats) -> str:
        names = self.problem.action_names or [f"action {a}" for a in range(len(chances))]
        taken = [a for a in np.argsort(-chances, kind="stable") if chances[a] > 1e-9]
        if len(taken) == 1:
            return str(names[taken[0]])
        return ", ".join(f"{names[a]} {figure(100 * chances[a])}%" for a in taken)

    def __str__(self) -> str:
        advice = filter(None, [self.discount_note, self.next_step])
        lines = [f"{self.headline}.", *self.limit_sentences, *advice]
        lines += ["", table(self.optima), "", *self.sentences]
        if self.relation.witness:
            rows, more = self.differences(self.relation.witness)
            lines.append("Where the witness policies differ:")
            lines += [f"  state {state}: A {a} | B {b}" for state, a, b in rows]
            lines += [f"  and in {more} more states (--json has them all)"] * bool(more)
        return "\n".join(lines)


def _move(returns: tuple[float, float]) -> str:
    change = (returns[1] - returns[0]) / 10
    return f"from {figure(returns[0], change)} to {figure(returns[1], change)}"


def analysis_page(analysis: Analysis, snapshots: list[dict[str, Any]]) -> str:
    problem = analysis.problem
    assert problem.true is not None and problem.proxy is not None
    mdp = problem.mdp
    rewards = (problem.proxy, problem.true)
    across, up = (mdp.essence(reward)[0] for reward in rewards)
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
    edge = [best_visits(mdp, np.cos(a) * across + np.sin(a) * up) for a in angles]
    xs, ys = (np.tensordot(edge, mdp.expected(reward)) for reward in rewards)
    plot = Plot.over(xs, ys, 300)
    drawing = {"plot": plot, "outline": plot.points(xs, ys)}
    return render("analysis.html", analysis=analysis, snapshots=snapshots, **drawing)
