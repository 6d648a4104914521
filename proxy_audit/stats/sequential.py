"""This module tests claims about policies on as few evaluation episodes as it can.

A test checks its results each time the number of episodes has doubled, and stops once the answer is
clear. Each check is called a look. The allowed error rate is split evenly between the looks.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.moments import ReturnRange

FIRST_LOOK = 32
"""No claim is decided on fewer episodes than this."""
_LAST_EARLY_LOOK = 0.75
"""Past this share of its budget of episodes, a test checks its results only at the very end."""


def looks(budget: int) -> list[int]:
    """Return the episode counts at which a test checks its results.

    Each count is twice the one before, except that the last is `budget`.
    """
    counts = []
    count = FIRST_LOOK
    while count < _LAST_EARLY_LOOK * budget:
        counts.append(count)
        count *= 2
    return [*counts, budget]


@dataclass(frozen=True)
class Claim:
    """A `Claim` says that some measured quantity is at least `bar`, or above it if `strict`."""

    bar: float
    measure: Callable[[int, float], Estimate]
    """This function estimates the quantity, with a confidence interval.

    Its arguments are the number of episodes to use, and the chance that one side of the interval is
    wrong.
    """
    strict: bool = False
    needs_proof: bool = True
    """If this is false, the claim holds once the mean reaches the bar, whatever its interval."""


@dataclass(frozen=True)
class ClaimResult:
    """A `ClaimResult` says what a test found about one claim, and on how many episodes."""

    holds: bool | None
    """This says whether the claim holds. It is None if the episodes could not settle that."""
    value: Estimate
    episodes: int


def at_least(minimum: float, play: Callable[[int], Floats], criteria: ComparisonCriteria) -> Claim:
    """Return the claim that a policy's true return reaches `minimum`.

    `play` takes a count, and gives the returns of that many of the policy's episodes.
    """
    scoring = criteria.estimator.scoring
    lowest = criteria.seen.lowest.copy()
    if scoring and scoring.is_ranked:
        # A broken constraint scores below the last signal's lowest value, and must miss `minimum`.
        lowest[-1] = min(lowest[-1], minimum)
    seen = ReturnRange(lowest, criteria.seen.highest)
    return Claim(minimum, lambda count, level: criteria.estimates(play(count), level, seen)[TRUE])


def decide(
    claims: list[Claim], alpha: float, budget: int, can_play: Callable[[int], bool] | None = None
) -> list[ClaimResult]:
    """Play more episodes until every claim is shown, one is shown false, or the budget is spent.

    Args:
        claims: The claims, of which the caller needs all to hold.
        alpha: The allowed chance that all are shown although one is false. Each claim may use the
            whole of it, because that can happen only if the false claim is shown.
        budget: The most episodes on which one claim is measured.
        can_play: A function that says whether a given total of episodes can be afforded.
            It is called before each look but the first, and the test ends if it returns False.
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
        answers = [result.holds for result in results.values()]
        if False in answers or all(answers):
            break
    return list(results.values())


def _holds(claim: Claim, value: Estimate, episodes: int) -> bool | None:
    """Return True or False if an estimate settles a claim, and None if it leaves the claim open."""
    if episodes < FIRST_LOOK:
        return None
    above = np.greater if claim.strict else np.greater_equal
    if above(value.low if claim.needs_proof else value.mean, claim.bar):
        return True
    return None if above(value.high, claim.bar) else False
