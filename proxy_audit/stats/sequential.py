"""Questions answered on fresh episodes, with a few looks and a budget."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.finding import Estimate
from proxy_audit.stats.intervals import Floats, estimate

FIRST_LOOK = 32
Span = tuple[float, float]


def looks(budget: int) -> list[int]:
    """Episode counts at which to look: doubling, and last the budget itself."""
    return [FIRST_LOOK << k for k in range(40) if FIRST_LOOK << k < budget * 0.75] + [budget]


def gap(ahead: Floats, behind: Floats, level: float, span: Span) -> Estimate:
    """The mean of `ahead - behind` on the same seeds.

    Two policies that have agreed on every seed so far may still differ on a rare one, by as much
    as returns are known to range.
    """
    width = max(span[1], ahead.max(), behind.max()) - min(span[0], ahead.min(), behind.min())
    return estimate(ahead - behind, level, (-width, width))


@dataclass(frozen=True)
class Claim:
    """That a quantity is at least `bar`, or above it if `strict`."""

    bar: float
    measure: Callable[[int, float], Estimate]
    """From a number of episodes and a level to an interval."""
    strict: bool = False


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
    entrants: int, play: Callable[[int, int], Floats], tolerance: float, budget: int
) -> tuple[int, int]:
    """The entrant with the highest mean, by successive halving, and the episodes it played.

    `play(entrant, n)` gives its first n returns, on seeds that all share. Later entrants win ties.
    """
    alive, played, spent = list(range(entrants)), 0, 0
    while len(alive) > 1:
        more = min(max(played, 16), max((budget - spent) // len(alive), 0 if played else 2))
        if more < 2:
            break
        played, spent = played + more, spent + more * len(alive)
        returns = {entrant: play(entrant, played) for entrant in alive}
        alive.sort(key=lambda entrant: (returns[entrant].mean(), entrant), reverse=True)
        leads = {entrant: returns[entrant] - returns[alive[0]] for entrant in alive[1:]}
        hopeful = [
            entrant
            for entrant, lead in leads.items()
            if lead.mean() + 2 * lead.std(ddof=1) / np.sqrt(played) > tolerance / 2
        ]
        alive = [alive[0], *hopeful[: max(len(alive) // 2, 1)]]
    return alive[0], played
