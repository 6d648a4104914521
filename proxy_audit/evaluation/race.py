"""This module finds which of several snapshots has the highest true return, by racing them.

All the snapshots play the same seeds. After each round about half of them drop out, and the better
ones double their number of episodes. The method is known as successive halving.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.engine import Series
from proxy_audit.evaluation.questions import score_fields
from proxy_audit.records.episodes import TRUE, Event
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import DISPLAY_LEVEL

SCORED_ON = 64
"""The winner's score rests on this many episodes, if the allowance has room for them."""
SHORTEST_ROUND = 4
"""Each snapshot in a race plays at least this many episodes in the first round."""
USUAL_ROUND = 16
"""If each snapshot could play more episodes than this in the first round, the count is rounded down
to a multiple of this number, because this many envs run side by side."""


def find_best(
    entrants: Sequence[Series],
    score_seed: int,
    criteria: ComparisonCriteria,
    allowance: Allowance,
    spends_all: bool = False,
) -> Event:
    """Race some snapshots, score the winner, and return the result as a `best` event.

    Args:
        entrants: The series that compete, with the most promising first. The earlier one wins a
            tie, and the last ones stay out if the allowance is small.
        score_seed: The winner is scored on new seeds from this one on, so that its luck in the
            race does not inflate its score.
        criteria: How returns are compared.
        allowance: The allowance that the entrants are charged to.
        spends_all: Whether the score should use up whatever the race leaves of the allowance.
    """
    entrants[0].first(2)  # Served episodes may be far longer than training's, and so cost more.
    for_score = min(allowance.left() // (2 if spends_all else 4), SCORED_ON)

    def left() -> int:
        return allowance.left() - for_score

    admitted, first_round = _admit(entrants, left)
    winner = _halve(admitted, first_round, criteria, left)
    score = replace(winner, first_seed=score_seed)
    affordable = score.played + allowance.left()
    count = affordable if spends_all else max(min(for_score, affordable), score.played)
    fields = score_fields(score, max(count, 2), criteria)
    return {"kind": "best", "first_seed": score_seed, **fields}


def _admit(entrants: Sequence[Series], left: Callable[[], int]) -> tuple[Sequence[Series], int]:
    """Return the snapshots that the budget lets race, and the episodes each plays in round one.

    `left` returns how many episodes the race may still spend.
    """
    if batch_size := entrants[0].engine.player.batch_size:
        return entrants, batch_size
    at_first = left()
    # All the rounds together take about three times as many episodes as the first.
    first_round = max(at_first // (3 * len(entrants)), SHORTEST_ROUND)
    if first_round > USUAL_ROUND:
        first_round -= first_round % USUAL_ROUND
    if at_first < 2 * first_round:
        return entrants[:1], first_round
    admitted: list[Series] = []
    for entrant in entrants:
        cost = first_round - entrant.played
        for_later_rounds = at_first / 2 if len(admitted) > 1 else 0
        if cost <= 0 or not admitted or left() - cost >= for_later_rounds:
            entrant.first(first_round)
            admitted.append(entrant)
    return admitted, first_round


def _halve(
    entrants: Sequence[Series],
    first_round: int,
    criteria: ComparisonCriteria,
    left: Callable[[], int],
) -> Series:
    """Play rounds, drop about the worse half of the entrants after each, and return the winner.

    If the budget runs out first, the winner is the entrant with the highest mean true return.
    """
    alive = list(range(len(entrants)))
    played = 0
    seen = criteria.seen
    # A lead of half the tolerance is not worth more episodes. An objective has no such scale.
    worthwhile_lead = -np.inf if criteria.estimator.scoring else criteria.tolerances[TRUE] / 2
    while len(alive) > 1:
        more = min(played, left() // len(alive)) if played else first_round
        if more < 2:
            break
        played += more
        entrants[0].engine.extend((entrants[index], played) for index in alive)
        returns = {index: entrants[index].first(played) for index in alive}
        seen = seen.including(np.concatenate(list(returns.values())))
        means = {i: criteria.estimates(returns[i], DISPLAY_LEVEL, seen)[TRUE].mean for i in alive}
        leader, *others = sorted(alive, key=lambda index: (-means[index], index))
        # A tie so far may be one lucky seed away from a lead.
        one_lucky_seed = (seen.highest - seen.lowest)[TRUE] / played
        hopeful = []
        for index in others:
            leads = (returns[index] - returns[leader])[:, TRUE]
            best_case = leads.mean() + 2 * leads.std() / np.sqrt(played) + one_lucky_seed
            if best_case > worthwhile_lead:
                hopeful.append(index)
        alive = [leader, *hopeful[: max(len(alive) // 2, 1)]]
    return entrants[alive[0]]
