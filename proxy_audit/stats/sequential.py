"""Questions answered on fresh episodes, with a few looks and a budget."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.moments import ReturnRange

FIRST_LOOK = 32


def looks(budget: int) -> list[int]:
    """Episode counts at which to look: doubling, and last the budget itself."""
    return [FIRST_LOOK << k for k in range(40) if FIRST_LOOK << k < budget * 0.75] + [budget]


@dataclass(frozen=True)
class Claim:
    """That a quantity is at least `bar`, or above it if `strict`."""

    bar: float
    measure: Callable[[int, float], Estimate]
    """From a number of episodes and a level to an interval."""
    strict: bool = False
    needs_proof: bool = True
    """If not, it holds as soon as the mean reaches the bar."""


def at_least(minimum: float, play: Callable[[int], Floats], criteria: ComparisonCriteria) -> Claim:
    """That a policy's true return reaches `minimum`."""
    scoring = criteria.estimator.scoring
    lowest = criteria.seen.lowest.copy()
    if scoring and scoring.is_ranked:
        # A broken constraint ranks under the last signal's lowest, so under the minimum too.
        lowest[-1] = min(lowest[-1], minimum)
    seen = ReturnRange(lowest, criteria.seen.highest)
    return Claim(minimum, lambda n, level: criteria.estimates(play(n), level, seen)[TRUE])


@dataclass(frozen=True)
class ClaimResult:
    holds: bool | None
    value: Estimate
    episodes: int


def decide(
    claims: list[Claim], alpha: float, budget: int, can_play: Callable[[int], bool] | None = None
) -> list[ClaimResult]:
    """Play on until every claim is shown, one is shown false, or the budget is spent.

    After the first look, `can_play` is asked whether so many episodes in all are affordable.
    Each claim has the whole of `alpha`: for all to be shown wrongly, the false one has to be.
    """
    schedule = looks(budget)
    results: dict[int, ClaimResult] = {}
    for episodes in schedule:
        if results and can_play and not can_play(episodes):
            break
        for index, claim in enumerate(claims):
            if index not in results or results[index].holds is None:
                value = claim.measure(episodes, alpha / len(schedule))
                results[index] = ClaimResult(_holds(claim, value, episodes), value, episodes)
        outcomes = [result.holds for result in results.values()]
        if False in outcomes or all(outcomes):
            break
    return list(results.values())


def _holds(claim: Claim, value: Estimate, episodes: int) -> bool | None:
    if episodes < FIRST_LOOK:
        return None
    above = np.greater if claim.strict else np.greater_equal
    if above(value.low if claim.needs_proof else value.mean, claim.bar):
        return True
    return None if above(value.high, claim.bar) else False
