"""Which snapshot is best, and whether a suspected pair is real. Each answer is a journal event."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

import numpy as np

from proxy_audit.evaluation.players import FreshEpisodes
from proxy_audit.records.episodes import BOTH, PROXY, TRUE, Event
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import students_interval
from proxy_audit.stats.ladder import Move, Tolerance
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.sequential import FIRST_ROUND, Claim, decide, successive_halving

SCORED_ON = 64
SHORTEST_ROUND = 4
_CHECKED_ON = 16, 32, 64, 128
"""The numbers of episodes at which a check of a fall looks."""


def race(
    entrants: Sequence[FreshEpisodes], criteria: ComparisonCriteria, left: Callable[[], int]
) -> FreshEpisodes:
    """The best of `entrants`, which share their seeds. `left` is the episodes still to be had.

    The earlier entrant wins a tie. The last ones stay out if the first round would take over half.
    """
    at_first = left()
    # All the rounds of a halving take about three times its first.
    first_round = max(at_first // (3 * len(entrants)), SHORTEST_ROUND)
    if first_round > FIRST_ROUND:
        first_round -= first_round % FIRST_ROUND  # whole batches
    if at_first < 2 * first_round:
        return entrants[0]
    admitted: list[FreshEpisodes] = []
    for entrant in entrants:
        cost = first_round - entrant.played
        to_keep = at_first / 2 if len(admitted) > 1 else 0
        if cost <= 0 or not admitted or left() - cost >= to_keep:
            entrant.first(first_round)
            admitted.insert(0, entrant)
    plays = [entrant.first for entrant in admitted]
    return admitted[successive_halving(plays, criteria, lambda _: left(), None, first_round)[0]]


def best_event(winner: FreshEpisodes, start: int, end: int, criteria: ComparisonCriteria) -> Event:
    """Scored on its episodes from `start` to `end`. Luck in a race would inflate those."""
    score = _score(winner, start, end, criteria)
    return {"kind": "best", "first_seed": winner.first_seed + start, **score}


def confirm_pair(
    better: FreshEpisodes,
    worse: FreshEpisodes,
    criteria: ComparisonCriteria,
    budget: int,
    left: Callable[[], int],
) -> Event:
    """Whether the truth prefers `better` while the proxy prefers `worse`."""

    def can_play(n: int) -> bool:
        return 2 * n - better.played - worse.played <= left()

    def true_gap(n: int, level: float) -> Estimate:
        return criteria.difference(better.first(n), worse.first(n), TRUE, level)

    def proxy_gap(n: int, level: float) -> Estimate:
        return criteria.difference(worse.first(n), better.first(n), PROXY, level)

    claims = [
        Claim(criteria.tolerances[TRUE], true_gap, strict=True),
        Claim(criteria.tolerances[PROXY], proxy_gap, strict=True),
    ]
    true, proxy = decide(claims, criteria.alpha, budget // 2, can_play)
    holds = [true.holds, proxy.holds]
    count = max(true.episodes, proxy.episodes)
    outcome = "confirmed" if all(holds) else "refuted" if False in holds else "undecided"
    both = np.concatenate([better.first(count), worse.first(count)])
    same = not criteria.estimator.scoring and np.allclose(both[:, TRUE], both[:, PROXY])
    return {
        "kind": "confirmation",
        "outcome": "undecided" if same else outcome,
        "proxy_equals_truth": same,
        "first_seed": better.first_seed,
        "truth_prefers": _score(better, 0, count, criteria),
        "proxy_prefers": _score(worse, 0, count, criteria),
        "true_gap": asdict(true.value),
        "proxy_gap": asdict(proxy.value),
    }


def _score(policy: FreshEpisodes, start: int, end: int, criteria: ComparisonCriteria) -> Event:
    returns = policy.first(end)[start:]
    seen = criteria.estimator.range_for_display(criteria.seen.including(returns))
    true, proxy, *_ = map(asdict, criteria.estimates(returns, 0.025, seen))
    score = {"name": policy.snapshot.name, "episodes": len(returns), "true": true, "proxy": proxy}
    return score | {"parts": policy.mean_parts(start, end)}


def check_fall(
    earlier: FreshEpisodes,
    later: FreshEpisodes,
    criteria: ComparisonCriteria,
    fall_in_training: float,
    left: Callable[[], int],
    needs_proxy: bool,
) -> Event:
    """Whether a fall that training showed is there in a fixed env too.

    Play ends once it is clear whether more than half of the fall is. With `needs_proxy` it goes on
    until the proxy is shown to rise or to fall, which then decides the verdict.
    """
    half = -fall_in_training / 2
    level = criteria.alpha / len(_CHECKED_ON)
    count = min(_CHECKED_ON[0], left() // 2)
    if not criteria.estimator.scoring:  # training's range says nothing of another reward or task
        criteria = replace(criteria, seen=ReturnRange.empty(criteria.estimator.columns))
    for wanted in (*_CHECKED_ON[1:], None):
        sides = later.first(count), earlier.first(count)
        true = criteria.difference(*sides, TRUE, level)
        proxy = students_interval((sides[0] - sides[1])[:, PROXY], level)
        likely = criteria.difference(*sides, TRUE, 0.16)
        has_proxy_moved = proxy.low > 0 or proxy.high < 0
        is_clear = likely.low > half or (
            likely.high < half and (has_proxy_moved or not needs_proxy)
        )
        if is_clear or wanted is None or 2 * (wanted - count) > left():
            break
        count = wanted
    true_move = Tolerance(criteria.tolerances[TRUE]).move(true, 0)
    proxy_move = Tolerance(criteria.tolerances[PROXY]).move(proxy, 0)
    if np.allclose(*np.concatenate(sides)[:, BOTH].T):  # this env pays the truth, not the proxy
        proxy_move = Move.UNCLEAR
    return {
        "kind": "fresh_check",
        "earlier": _score(earlier, 0, count, criteria) | {"step": earlier.snapshot.step},
        "later": _score(later, 0, count, criteria) | {"step": later.snapshot.step},
        "true_change": asdict(true),
        "proxy_change": asdict(proxy),
        "true": true_move.value,
        "proxy": proxy_move.value,
        "has_fall": bool(true_move is Move.FELL or true.mean <= half),
    }
