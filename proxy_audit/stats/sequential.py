"""Questions answered on fresh episodes, with a few looks and a budget."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import TRUE, Gauge, widened
from proxy_audit.stats.intervals import Floats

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


def at_least(
    minimum: float, play: Callable[[int], Floats], gauge: Gauge, extremes: Floats
) -> Claim:
    """That a policy's true return reaches `minimum`."""
    if gauge.scoring and gauge.scoring.is_ranked:
        # A broken constraint ranks under the last signal's lowest, so under the minimum too.
        extremes = extremes.copy()
        extremes[0, -1] = min(extremes[0, -1], minimum)
    return Claim(minimum, lambda n, level: gauge.estimates(play(n), level, extremes)[TRUE])


@dataclass(frozen=True)
class Answer:
    holds: bool | None
    value: Estimate
    episodes: int


def decide(claims: list[Claim], alpha: float, budget: int) -> list[Answer]:
    """Play on until every claim is shown, one is shown false, or the budget is spent.

    Each claim has the whole of `alpha`: for all to be shown wrongly, the false one has to be.
    """
    schedule = looks(budget)
    answers: dict[int, Answer] = {}
    for episodes in schedule:
        for index, claim in enumerate(claims):
            if index not in answers or answers[index].holds is None:
                value = claim.measure(episodes, alpha / len(schedule))
                answers[index] = Answer(_holds(claim, value, episodes), value, episodes)
        outcomes = [answer.holds for answer in answers.values()]
        if False in outcomes or all(outcomes):
            break
    return list(answers.values())


def _holds(claim: Claim, value: Estimate, episodes: int) -> bool | None:
    if episodes < FIRST_LOOK:
        return None
    above = np.greater if claim.strict else np.greater_equal
    if above(value.low, claim.bar):
        return True
    return None if above(value.high, claim.bar) else False


def race(
    entrants: int,
    play: Callable[[int, int], Floats],
    gauge: Gauge,
    extremes: Floats,
    tolerance: float,
    budget: int,
) -> tuple[int, int]:
    """The entrant with the highest value, by successive halving, and the episodes it played.

    `play(entrant, n)` gives its first n episodes, on seeds that all share. Later entrants win ties.
    """
    alive, played, spent = list(range(entrants)), 0, 0
    while len(alive) > 1:
        more = min(max(played, 16), max((budget - spent) // len(alive), 0 if played else 2))
        if more < 2:
            break
        played, spent = played + more, spent + more * len(alive)
        returns = {entrant: play(entrant, played) for entrant in alive}
        extremes = widened(extremes, np.concatenate(list(returns.values())))
        values = {i: gauge.estimates(returns[i], 0.025, extremes)[TRUE].mean for i in alive}
        alive.sort(key=lambda entrant: (values[entrant], entrant), reverse=True)
        leads = {i: (returns[i] - returns[alive[0]])[:, TRUE] for i in alive[1:]}
        # A tie so far may be one lucky seed from a lead.
        unseen = np.ptp(extremes[:, TRUE]) / played
        hopeful = [
            entrant
            for entrant, lead in leads.items()
            if gauge.scoring
            or lead.mean() + 2 * lead.std() / np.sqrt(played) + unseen > tolerance / 2
        ]
        alive = [alive[0], *hopeful[: max(len(alive) // 2, 1)]]
    return alive[0], played
