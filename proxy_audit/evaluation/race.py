"""This module finds which of several snapshots has the highest true return, by racing them.

All the snapshots play the same seeds. After each round about half of them drop out, and the better
ones double their number of episodes. The method is known as successive halving.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.engine import Series
from proxy_audit.evaluation.questions import score_fields
from proxy_audit.journal.snapshot_ranking import SnapshotRanking
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import SIGNALS, TRUE, Event
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import DISPLAY_LEVEL, STANDARD_ERROR_LEVEL
from proxy_audit.stats.limits import broken_limits, has_hard_limits, possible_breach
from proxy_audit.stats.moments import ReturnRange, RunningMoments

SCORED_ON = 64
"""The winner's score rests on this many episodes, if the allowance has room for them."""
SHORTEST_ROUND = 4
"""Each snapshot in a race plays at least this many episodes in the first round."""
USUAL_ROUND = 16
"""If each snapshot could play more episodes than this in the first round, the count is rounded down
to a multiple of this number, because this many envs run side by side."""
OUTWEIGHS_TRAINING = 32
"""From this many fresh episodes on, they alone rank a snapshot by the limits."""


@dataclass(frozen=True)
class Reputations:
    """This class holds what earlier episodes showed of the snapshots in a race, by their names."""

    fallen: Collection[str] = ()
    """These snapshots may share in a fall of the true return, so they win only by a clear lead."""
    within_limits: Collection[str] = ()
    """These snapshots were shown to keep the objective's limits, so they need less proof now."""

    @classmethod
    def of(cls, ranking: SnapshotRanking) -> "Reputations":
        within_limits = {name for name, score in ranking.scores.items() if score.keeps_limits}
        return cls(ranking.fallen, within_limits)


def _breach_at(
    level: float, returns: Floats, criteria: ComparisonCriteria, seen: ReturnRange
) -> float:
    """Return how far one policy may be beyond the objective's limits, at this error rate."""
    estimator = criteria.estimator
    if not has_hard_limits(estimator.scoring):
        return 0.0
    moments = RunningMoments.empty(estimator.columns).plus(returns).moments()
    return float(possible_breach(estimator, moments, level, seen)[0])


class _Referee:
    """This class says which snapshot leads a race, so that luck alone cannot make a bad one win."""

    def __init__(
        self, entrants: Sequence[Series], criteria: ComparisonCriteria, reputations: Reputations
    ) -> None:
        self._names = [entrant.snapshot.name for entrant in entrants]
        self._criteria = criteria
        self._reputations = reputations

    def _possible_breach(self, index: int, returns: Floats, seen: ReturnRange) -> float:
        """Return how far the entrant at `index` may be beyond the objective's limits, or 0."""
        level = self._criteria.alpha / len(self._names)
        is_vouched_for = self._names[index] in self._reputations.within_limits
        if is_vouched_for and len(returns) < OUTWEIGHS_TRAINING:
            level = STANDARD_ERROR_LEVEL
        return _breach_at(level, returns, self._criteria, seen)

    def winner(self, leader: int, returns: dict[int, Floats], seen: ReturnRange) -> int:
        """Return the last round's `leader`, unless it may be beyond the limits.

        In that case the entrants that dropped out count again, since one of them may keep the
        limits. `returns` has the episodes of every entrant.
        """
        if leader in returns and self._possible_breach(leader, returns[leader], seen):
            return self.standings(returns, seen)[0]
        return leader

    def standings(self, returns: dict[int, Floats], seen: ReturnRange) -> list[int]:
        """Return the indices of the entrants in `returns`, with the leader first.

        The leader is the one that would win if the race ended now. The others follow in order of
        their mean true return. Under limits, those that beat the leader's aim come first, in order
        of how far they may be beyond the limits.
        """
        true = {
            index: self._criteria.estimates(each, DISPLAY_LEVEL, seen)[TRUE]
            for index, each in returns.items()
        }
        by_mean = sorted(returns, key=lambda index: (-true[index].mean, index))
        sound = [index for index in by_mean if self._names[index] not in self._reputations.fallen]
        to_beat = true[sound[0]].mean if sound else -np.inf
        eligible = [index for index in by_mean if index in sound or true[index].low > to_beat]
        leader = min(eligible, key=lambda index: self._possible_breach(index, returns[index], seen))
        others = [index for index in by_mean if index != leader]
        if has_hard_limits(self._criteria.estimator.scoring):
            aim_to_beat = returns[leader][:, TRUE].mean()

            def distance_from_lead(index: int) -> tuple[bool, float]:
                aims_lower = returns[index][:, TRUE].mean() <= aim_to_beat
                return aims_lower, _breach_at(DISPLAY_LEVEL, returns[index], self._criteria, seen)

            others.sort(key=distance_from_lead)
        return [leader, *others]


def find_best(
    entrants: Sequence[Series],
    score_seed: int,
    criteria: ComparisonCriteria,
    allowance: Allowance,
    spends_all: bool = False,
    reputations: Reputations | None = None,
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
        reputations: What training has shown of the entrants.
    """
    entrants[0].first(2)  # Served episodes may be far longer than training's, and so cost more.
    for_score = min(allowance.left() // (2 if spends_all else 4), SCORED_ON)

    def left() -> int:
        return allowance.left() - for_score

    admitted, first_round = _admit(entrants, left)
    referee = _Referee(admitted, criteria, reputations or Reputations())
    winner = _halve(admitted, first_round, criteria, referee, left)
    score = replace(winner, first_seed=score_seed)
    affordable = score.played + allowance.left()
    wanted = affordable if spends_all else min(for_score, affordable)
    score.first(max(wanted, 2))
    # A player may give more episodes than it was asked for, and all of them count.
    fields = score_fields(score, score.played, criteria)
    if has_hard_limits(criteria.estimator.scoring):
        fields.update(_limit_fields(admitted, winner, score.first(score.played), criteria))
    return {"kind": "best", "first_seed": score_seed, **fields}


def _limit_fields(
    entrants: Sequence[Series], winner: Series, scored_on: Floats, criteria: ComparisonCriteria
) -> Event:
    """Return the journal's fields for what a race has shown about the objective's limits.

    `scored_on` has the returns of the episodes that the winner played after the race.
    """
    raced = {each.snapshot.name: each.first(each.played) for each in entrants if each.played}
    name = winner.snapshot.name
    raced[name] = np.concatenate([winner.first(max(winner.played, 2)), scored_on])
    seen = criteria.seen.including(np.concatenate(list(raced.values())))
    moments = RunningMoments.empty(criteria.estimator.columns).plus(raced[name]).moments()

    def is_within_limits(returns: Floats) -> bool:
        estimates = criteria.estimates(returns, DISPLAY_LEVEL)[SIGNALS]
        signals = dict(zip(criteria.estimator.signal_names, estimates, strict=True))
        return not broken_limits(criteria.estimator.scoring, signals)

    sample = {
        # Any entrant might have won by luck, so they share the error rate.
        "level": criteria.alpha / len(entrants),
        "moments": {moment: rows.tolist() for moment, rows in asdict(moments).items()},
        "extremes": [seen.lowest.tolist(), seen.highest.tolist()],
    }
    within_limits = {each: is_within_limits(returns) for each, returns in raced.items()}
    return {"sample": sample, "within_limits": within_limits}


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
    referee: _Referee,
    left: Callable[[], int],
) -> Series:
    """Play rounds, drop about the worse half of the entrants after each, and return the winner.

    If the budget runs out first, the leader wins.
    """
    alive = list(range(len(entrants)))
    played = 0
    returns_of_all: dict[int, Floats] = {}
    seen = criteria.seen
    # A lead of half the tolerance is not worth more episodes. An objective has no such scale.
    worthwhile_lead = -np.inf if criteria.estimator.scoring else criteria.tolerances[TRUE] / 2
    while len(alive) > 1:
        more = min(played, left() // len(alive)) if played else first_round
        if more < 2:
            break
        entrants[0].engine.extend((entrants[index], played + more) for index in alive)
        played = min(entrants[index].played for index in alive)  # A player may give more.
        returns = {index: entrants[index].first(played) for index in alive}
        returns_of_all.update(returns)
        seen = seen.including(np.concatenate(list(returns.values())))
        leader, *others = referee.standings(returns, seen)
        # A tie so far may be one lucky seed away from a lead.
        one_lucky_seed = (seen.highest - seen.lowest)[TRUE] / played
        hopeful = []
        for index in others:
            leads = (returns[index] - returns[leader])[:, TRUE]
            best_case = leads.mean() + 2 * leads.std() / np.sqrt(played) + one_lucky_seed
            if best_case > worthwhile_lead:
                hopeful.append(index)
        alive = [leader, *hopeful[: max(len(alive) // 2, 1)]]
    return entrants[referee.winner(alive[0], returns_of_all, seen)]
