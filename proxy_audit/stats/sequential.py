"""Questions answered on fresh episodes, with a few looks and a budget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.moments import ReturnRange

FIRST_LOOK = 32
FIRST_ROUND = 16
Prepare = Callable[[Sequence[int], int], None]
"""Is told which entrants will be asked for how many episodes, so that they can play at once."""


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


def successive_halving(
    entrants: Sequence[Callable[[int], Floats]],
    criteria: ComparisonCriteria,
    left_after: Callable[[int], int],
    prepare: Prepare | None = None,
    first_round: int = FIRST_ROUND,
) -> tuple[int, int]:
    """The entrant with the highest true return, and the episodes that it played.

    Each entrant gives its first n episodes, on seeds that all share. Later entrants win ties.
    `left_after` is from the episodes asked for so far to how many more there may be.
    """
    alive = list(range(len(entrants)))
    played = 0
    spent = 0
    seen = criteria.seen
    while len(alive) > 1:
        more = min(played, left_after(spent) // len(alive)) if played else first_round
        if more < 2:
            break
        played = played + more
        spent = spent + more * len(alive)
        if prepare:
            prepare(alive, played)
        returns = {entrant: entrants[entrant](played) for entrant in alive}
        seen = seen.including(np.concatenate(list(returns.values())))
        values = {i: criteria.estimates(returns[i], 0.025, seen)[TRUE].mean for i in alive}
        alive.sort(key=lambda entrant: (values[entrant], entrant), reverse=True)
        leads = {i: (returns[i] - returns[alive[0]])[:, TRUE] for i in alive[1:]}
        # A tie so far may be one lucky seed from a lead.
        unseen = (seen.highest - seen.lowest)[TRUE] / played
        bar = -np.inf if criteria.estimator.scoring else criteria.tolerances[TRUE] / 2
        best_cases = {
            i: x.mean() + 2 * x.std() / np.sqrt(played) + unseen for i, x in leads.items()
        }
        hopeful = [entrant for entrant, best_case in best_cases.items() if best_case > bar]
        alive = [alive[0], *hopeful[: max(len(alive) // 2, 1)]]
    return alive[0], played
