"""The gate's questions, put to fresh episodes."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy_audit.play.arena import Arena, seed_from
from proxy_audit.promotion.artifacts import Served
from proxy_audit.records.finding import Estimate, figure
from proxy_audit.stats.intervals import Floats, estimate
from proxy_audit.stats.sequential import Claim, Span, decide, gap
from proxy_audit.stats.windows import TRUE


@dataclass(frozen=True)
class Evidence:
    """One claim about the candidate: that `value` reaches `bar`. `holds` is None if unsettled."""

    claim: str
    holds: bool | None
    value: Estimate
    bar: float
    episodes: int
    first_seed: int

    def __str__(self) -> str:
        status = {True: "Shown", False: "Shown false", None: "Not shown"}[self.holds]
        return (
            f"{status}: {self.claim}. On {self.episodes} fresh episodes the figure is "
            f"{self.value}, against a bar of {figure(self.bar)}."
        )


class Trial:
    """Every policy plays the same seeds, and they follow from the candidate's hash."""

    def __init__(self, arena: Arena, candidate: Served, span: Span) -> None:
        self._arena, self._span = arena, span
        self._seed = seed_from(candidate.identity)
        self._candidate = self._returns(candidate)
        self._claims: dict[str, Claim] = {}

    def _returns(self, policy: Served) -> Callable[[int], Floats]:
        series = self._arena.series(policy.snapshot, policy.deterministic, self._seed)
        return lambda episodes: series(episodes)[:, TRUE]

    def _lead_over(self, rival: Served) -> Callable[[int, float], Estimate]:
        theirs = self._returns(rival)
        return lambda n, level: gap(self._candidate(n), theirs(n), level, self._span)

    def no_worse_than(self, rival: Served, title: str, margin: float) -> None:
        claim = f"the candidate's true return is no worse than that of {title}, within the margin"
        self._claims[claim] = Claim(-margin, self._lead_over(rival))

    def better_than(self, first: Served, tolerance: float) -> None:
        claim = "the true return rose from the run's first policy to the candidate"
        self._claims[claim] = Claim(tolerance, self._lead_over(first), strict=True)

    def at_least(self, minimum: float) -> None:
        self._claims["the candidate's true return meets the minimum"] = Claim(
            minimum, lambda n, level: estimate(self._candidate(n), level, self._span)
        )

    def run(self, alpha: float, budget: int) -> tuple[Evidence, ...]:
        answers = decide(list(self._claims.values()), alpha, budget)
        return tuple(
            Evidence(text, answer.holds, answer.value, claim.bar, answer.episodes, self._seed)
            for (text, claim), answer in zip(self._claims.items(), answers, strict=True)
        )
