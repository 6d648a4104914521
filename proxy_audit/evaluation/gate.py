"""The gate's questions, put to fresh episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from proxy_audit.integrations.mlflow.artifacts import Served
from proxy_audit.integrations.sb3.player import Arena, seed_from
from proxy_audit.records.finding import Estimate, figure
from proxy_audit.records.scoring import Scoring
from proxy_audit.stats.estimator import TRUE, Gauge
from proxy_audit.stats.intervals import Floats
from proxy_audit.stats.sequential import Claim, at_least, decide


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

    def __init__(self, arena: Arena, candidate: Served, gauge: Gauge, extremes: Floats) -> None:
        self._arena, self._gauge, self._extremes = arena, gauge, extremes
        self._seed = seed_from(candidate.identity)
        self._candidate = self._returns(candidate)
        self._claims: dict[str, Claim] = {}

    def _returns(self, policy: Served) -> Callable[[int], Floats]:
        return self._arena.series(policy.snapshot, policy.deterministic, self._seed)

    def _lead_over(self, rival: Served) -> Callable[[int, float], Estimate]:
        ours, theirs = self._candidate, self._returns(rival)
        return lambda n, level: self._gauge.lead(ours(n), theirs(n), TRUE, level, self._extremes)

    def no_worse_than(self, rival: Served, title: str, margin: float) -> None:
        claim = f"the candidate's true return is no worse than that of {title}, within the margin"
        self._claims[claim] = Claim(-margin, self._lead_over(rival))

    def better_than(self, first: Served, tolerance: float) -> None:
        claim = "the true return rose from the run's first policy to the candidate"
        self._claims[claim] = Claim(tolerance, self._lead_over(first), strict=True)

    def at_least(self, minimum: float) -> None:
        claim = at_least(minimum, self._candidate, self._gauge, self._extremes)
        self._claims["the candidate's true return meets the minimum"] = claim

    def within_constraints(self, scoring: Scoring) -> None:
        for index, threshold in enumerate(scoring.thresholds):
            sign = scoring.signs[index]
            limit = f"at {'least' if sign > 0 else 'most'} {threshold:g}"
            claim = f"{scoring.names[index]} is {limit} (the figure is the room to spare)"
            self._claims[claim] = Claim(0.0, partial(self._room, index + 2, sign, threshold))

    def _room(self, column: int, sign: float, threshold: float, n: int, level: float) -> Estimate:
        value = self._gauge.estimates(self._candidate(n), level, self._extremes)[column]
        low, high = sorted(sign * (end - threshold) for end in (value.low, value.high))
        return Estimate(sign * (value.mean - threshold), low, high)

    def run(self, alpha: float, budget: int) -> tuple[Evidence, ...]:
        answers = decide(list(self._claims.values()), alpha, budget)
        return tuple(
            Evidence(text, answer.holds, answer.value, claim.bar, answer.episodes, self._seed)
            for (text, claim), answer in zip(self._claims.items(), answers, strict=True)
        )
