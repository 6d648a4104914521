"""This module ranks a run's snapshots, which are saved policies, by their true return.

A snapshot is scored on the training episodes that started nearest to it, or on fresh episodes,
which it played only to be measured. The scores also show whether the proxy can be hacked.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.baselines import TrainingRecord
from proxy_audit.records.episodes import PROXY, TRUE, Episodes, Event
from proxy_audit.records.finding import Estimate, Finding, Window, WindowPair, latest_hack
from proxy_audit.records.policies import (
    Basis,
    Confirmation,
    Hackability,
    ScoredSnapshot,
    Snapshot,
    SnapshotPair,
)
from proxy_audit.stats.constants import UNSEEN
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import DISPLAY_LEVEL, STANDARD_ERROR_LEVEL
from proxy_audit.stats.moments import Moments, ReturnRange, RunningMoments
from proxy_audit.stats.pairs import PairwiseComparison, policy_intervals

FEWEST_EPISODES = 4
"""A snapshot gets a score once this many training episodes near it have a true return."""


@dataclass
class Segment:
    """A `Segment` sums up the training episodes that started nearest to one snapshot.

    The snapshot's own episodes are those of the segment that started after it was saved.
    """

    first_step: int
    moments: RunningMoments
    """These are the running count, mean and variance of the returns of all the segment's
    episodes."""
    own: RunningMoments
    """These are the running count, mean and variance of the returns of only those episodes that
    started after the snapshot was saved."""
    seen: ReturnRange
    saved_at: float = np.inf
    """The snapshot was saved at this step. The value is infinity until the snapshot is saved."""
    changes: int = 0
    """This counts how often the true return differed from one episode to the next, among the
    episodes that started after the snapshot was saved."""
    last_return: float | None = None
    _record: TrainingRecord | None = None

    @classmethod
    def starting_at(cls, step: int, columns: int) -> "Segment":
        empty = RunningMoments.empty(columns)
        return cls(step, empty, empty, ReturnRange.empty(columns))

    def add(self, returns: Floats, start_steps: Floats) -> None:
        self._record = None
        self.moments = self.moments.plus(returns)
        self.seen = self.seen.including(returns)
        own = returns[start_steps >= self.saved_at]
        if len(own):
            before = own[0, TRUE] if self.last_return is None else self.last_return
            self.changes += int(np.count_nonzero(np.diff(own[:, TRUE], prepend=before)))
            self.own = self.own.plus(own)
            self.last_return = own[-1, TRUE]

    def record(self, criteria: ComparisonCriteria) -> TrainingRecord | None:
        """Return a summary of the segment's returns, or None if it has too few episodes.

        The means use only the episodes after the snapshot was saved, if there are enough of those.
        """
        # An objective's value changes with the range of the whole phase, so it cannot be cached.
        if self._record is None or criteria.estimator.scoring:
            self._record = self._summary(criteria)
        return self._record

    def highest_own_mean(self, criteria: ComparisonCriteria) -> float:
        """Return an upper confidence bound on the mean true return after the snapshot was saved.

        The result is infinity if too few episodes have started since then.
        """
        record = self.record(criteria)
        return record.true.high if record and record.own_episodes else np.inf

    def _summary(self, criteria: ComparisonCriteria) -> TrainingRecord | None:
        own_episodes = int(self.own.moments().count[0, TRUE])
        has_enough_own = own_episodes >= FEWEST_EPISODES
        moments = (self.own if has_enough_own else self.moments).moments()
        count = moments.count[0, TRUE]
        if count < FEWEST_EPISODES:
            return None
        # An objective's value depends on the whole phase's range. A plain mean should not.
        seen = criteria.seen if criteria.estimator.scoring else self.seen
        intervals = criteria.estimator.intervals(moments, DISPLAY_LEVEL, seen, UNSEEN)
        return TrainingRecord(
            own_episodes=own_episodes if has_enough_own else 0,
            true=intervals.estimates(0)[TRUE],
            proxy=float(moments.mean[0, PROXY]),
            deviation=float(np.sqrt(moments.m2[0, TRUE] / count)),
            changes=self.changes,
            lowest=self.seen.lowest.tolist(),
            highest=self.seen.highest.tolist(),
        )


def add_to_segments(segments: list[Segment], episodes: Episodes) -> None:
    """Add each episode that has a true return to the segment whose steps include its start."""
    labelled = episodes[episodes.labelled]
    starts = labelled.start_step
    returns = labelled.returns
    # After a resume the step may go back, and later segments then take over from earlier ones.
    first_steps = np.minimum.accumulate([each.first_step for each in reversed(segments)])[::-1]
    serials = np.searchsorted(first_steps, starts, "right") - 1
    for serial in set(serials.tolist()) - {-1}:
        is_inside = serials == serial
        segments[serial].add(returns[is_inside], starts[is_inside])


class SnapshotRanking:
    """This class holds the snapshots of one phase of a run, and knows which of them is best.

    Each snapshot is scored on its segment, which is the training episodes that started nearest to
    it. Results on fresh episodes, which are played only to measure a policy, take precedence.
    """

    def __init__(self, criteria: ComparisonCriteria, basis: Basis) -> None:
        self.snapshots: dict[str, Snapshot] = {}
        """This holds the snapshots that are still kept, by name, with the oldest first."""
        self.taken = 0
        """This counts the phase's snapshots, including any that are gone or could not be saved."""
        self.scores: dict[str, ScoredSnapshot] = {}
        """This holds each snapshot's score on training episodes, by name, with the best first."""
        self.training_best: ScoredSnapshot | None = None
        """This snapshot scores best on training episodes."""
        self.evaluated_best: ScoredSnapshot | None = None
        """This snapshot won the latest comparison on fresh episodes."""
        self.evaluated = 0
        """This many snapshots had been taken when the best was last chosen on fresh episodes."""
        self.best: ScoredSnapshot | None = None
        """This is the best snapshot overall, which is normally `evaluated_best`. It is
        `training_best` if there has been no evaluation, or if `training_best` was saved after the
        last evaluation and has the higher mean true return."""
        self.suspects: list[SnapshotPair] = []
        """The true return and the proxy seem to rank the two snapshots of each pair here in
        opposite orders. These pairs have not been tested on fresh episodes yet."""
        self.confirmations: list[Confirmation] = []
        """These are the results of testing suspected pairs of snapshots on fresh episodes."""
        self.hackability = Hackability(False, 0)
        self._basis = basis
        self._columns = criteria.estimator.columns
        self._segments: list[Segment] = []
        self._serials: dict[str, int] = {}
        """This maps each snapshot's name to the index of its segment in `_segments`."""
        self._outdated = False

    def open_segment(self, step: int) -> None:
        """Let the episodes that start from `step` on count towards the next snapshot's score."""
        self._segments[self.taken :] = [Segment.starting_at(step, self._columns)]

    def add(self, snapshot: Snapshot) -> None:
        self.snapshots[snapshot.name] = snapshot
        self._serials[snapshot.name] = self.taken
        self.count_snapshot(snapshot.step)

    def count_snapshot(self, step: int) -> None:
        """Note that a snapshot was due at `step`, whether or not it could be saved.

        A snapshot that was not saved still gets a `Segment`, so that the training episodes near it
        do not count towards another snapshot's score.
        """
        if len(self._segments) == self.taken:
            self.open_segment(step)
        self._segments[self.taken].saved_at = step
        self.taken += 1
        self._outdated = True

    def drop(self, name: str) -> None:
        """Forget a snapshot that has been deleted. A name from another phase is ignored."""
        snapshot = self.snapshots.pop(name, None)
        if snapshot is None:
            return
        self._outdated = True
        if self.evaluated_best and self.evaluated_best.snapshot == snapshot:
            self.evaluated_best = None
            self.evaluated = 0
        if not self.snapshots:
            self.best = None
            self.training_best = None
            self.scores = {}
            self.suspects = []

    def add_episodes(self, episodes: Episodes) -> None:
        self._outdated = True
        if self._segments:
            add_to_segments(self._segments, episodes)

    def add_evaluated_best(self, event: Event) -> None:
        """Note from a `best` event which snapshot has won a comparison on fresh episodes."""
        self.evaluated_best = self._score(event)
        self.evaluated = self.taken
        self._outdated = True

    def add_confirmation(self, event: Event) -> None:
        """Store a `confirmation` event, the result of testing two snapshots for a hack."""
        better = self._score(event["truth_prefers"])
        worse = self._score(event["proxy_prefers"])
        true_gap = Estimate(**event["true_gap"])
        proxy_gap = Estimate(**event["proxy_gap"])
        seeds = tuple(range(event["first_seed"], event["first_seed"] + better.episodes))
        pair = SnapshotPair(better, worse)
        confirmation = Confirmation(event["outcome"], pair, true_gap, proxy_gap, seeds, False)
        self.confirmations.append(confirmation)
        self._outdated = True

    def mark_outdated(self) -> None:
        """Make the next `update_results` recompute the scores, even without new episodes."""
        self._outdated = True

    def all_records(self, criteria: ComparisonCriteria) -> list[TrainingRecord]:
        """Return a summary of the training episodes near each snapshot, even if it was deleted.

        A snapshot with too few such episodes is left out.
        """
        records = [segment.record(criteria) for segment in self._segments]
        return [record for record in records if record]

    def kept_records(self, criteria: ComparisonCriteria) -> dict[str, TrainingRecord]:
        """Return a summary of the training episodes near each snapshot that has not been deleted.

        The keys are the snapshots' names, oldest first. One with too few such episodes is left out.
        """
        records = {}
        for name in self.snapshots:
            if record := self._segments[self._serials[name]].record(criteria):
                records[name] = record
        return records

    def update_results(self, finding: Finding, criteria: ComparisonCriteria) -> None:
        """Recompute the snapshots' scores, the best snapshot, and whether the proxy is hackable."""
        if not (self._outdated and self.snapshots):
            return
        self._outdated = False
        all_serials = np.array([self._serials[name] for name in self.snapshots])
        segments = RunningMoments.concatenate([self._segments[n].moments for n in all_serials])
        has_enough = segments.moments().count[:, TRUE] >= FEWEST_EPISODES
        serials = all_serials[has_enough]
        moments = segments[has_enough].moments()
        intervals = criteria.estimator.for_display(moments, criteria.seen, criteria.dependence)
        scored = []
        for row, snapshot in enumerate(compress(self.snapshots.values(), has_enough)):
            true, proxy, *_ = intervals.estimates(row)
            count = int(moments.count[row, TRUE])
            scored.append(ScoredSnapshot(snapshot, true, proxy, count, self._basis))
        worst_first = np.argsort(self._cautious_returns(moments, serials, criteria), kind="stable")
        self.scores = {scored[row].snapshot.name: scored[row] for row in worst_first[::-1]}
        self.training_best = next(iter(self.scores.values()), None)
        self.best = self.training_best if self._is_outdone() else self.evaluated_best
        pairs = PairwiseComparison(moments, serials, criteria) if len(scored) > 1 else None
        self._update_hackability(finding, scored, pairs)

    def _score(self, score: Event) -> ScoredSnapshot:
        """Build a `ScoredSnapshot` from the journal's record of a snapshot's evaluation."""
        snapshot = self.snapshots[score["name"]]
        true = Estimate(**score["true"])
        proxy = Estimate(**score["proxy"])
        count = score["episodes"]
        return ScoredSnapshot(snapshot, true, proxy, count, "fresh episodes", score.get("parts"))

    def _cautious_returns(
        self, moments: Moments, serials: Ints, criteria: ComparisonCriteria
    ) -> Floats:
        """Return a cautious estimate of each snapshot's true return, so that luck does not win.

        The estimate is about one standard error below the mean. It is lower still if the episodes
        after the snapshot was saved were clearly worse than that.
        """
        lows = policy_intervals(moments, criteria, STANDARD_ERROR_LEVEL).low[:, TRUE]
        if not criteria.estimator.scoring:  # No mean is less certain than a single episode is.
            deviation = np.sqrt(np.max(moments.m2[:, TRUE] / moments.count[:, TRUE], initial=0))
            lows = np.maximum(lows, moments.mean[:, TRUE] - deviation)
        # A snapshot gets no credit for earlier episodes, if the ones after it are clearly worse.
        highs = [self._segments[serial].highest_own_mean(criteria) for serial in serials]
        return np.minimum(lows, highs)

    def _is_outdone(self) -> bool:
        """Return whether `training_best` should count as the best, in place of `evaluated_best`.

        That is so if no snapshot has won an evaluation on fresh episodes. It is also so if
        `training_best` was saved after the last evaluation, and has the higher mean true return.
        """
        if self.evaluated_best is None:
            return True
        leader = self.training_best
        if leader is None or self._serials[leader.snapshot.name] < self.evaluated:
            return False
        return leader.true.mean > self.evaluated_best.true.mean

    def _update_hackability(
        self, finding: Finding, scored: list[ScoredSnapshot], pairs: PairwiseComparison | None
    ) -> None:
        """Look for two snapshots that the true return and the proxy rank in opposite orders.

        This updates `hackability`, and lists in `suspects` the pairs that are still to be tested.
        """
        confirmation = self.confirmations[-1] if self.confirmations else None
        result = Hackability(False, len(scored), confirmation=confirmation, scored_on=self._basis)
        shown: list[SnapshotPair] = []
        suspected: list[SnapshotPair] = []
        if pairs:
            names = [each.snapshot.name for each in scored]
            result = replace(
                result,
                misordered=pairs.misordered(),
                true_return_lost=pairs.true_return_lost(),
                conflated=tuple((names[i], names[j]) for i, j in pairs.conflated()),
            )
            for i, j in pairs.suspects():
                pair = SnapshotPair(scored[i], scored[j])
                # Where training's conditions changed, its episodes can only raise a suspicion.
                if pairs.shown[i, j] and not finding.overruled:
                    shown.append(pair)
                else:
                    suspected.append(pair)
        hack = latest_hack(finding)
        around_hack = self._nearest_pair(hack) if hack else None
        if around_hack:
            shown.append(around_hack)
        tested = {each.pair.names: each.outcome for each in self.confirmations}
        witness = next((pair for pair in shown if tested.get(pair.names) != "refuted"), None)
        self.suspects = [pair for pair in shown + suspected if pair.names not in tested]
        if confirmation and confirmation.outcome == "confirmed":
            witness = confirmation.pair
            self.suspects = []
        self.hackability = replace(result, hackable=witness is not None, witness=witness)

    def _nearest_pair(self, hack: WindowPair) -> SnapshotPair | None:
        """Return the kept snapshots nearest in step to the episodes before and after a hack.

        The result is None if there are not two such snapshots.
        """

        def nearest(window: Window, snapshots: Iterable[Snapshot]) -> ScoredSnapshot:
            middle = ((window.first_step or 0) + (window.last_step or 0)) / 2
            snapshot = min(snapshots, key=lambda each: abs(each.step - middle))
            return ScoredSnapshot(snapshot, window.true, window.proxy, window.labelled, self._basis)

        kept = [each for each in self.snapshots.values() if self._is_on_current_branch(each)]
        if not kept:
            return None
        earlier = nearest(hack.earlier, kept)
        later = [each for each in kept if each.step > earlier.snapshot.step]
        return SnapshotPair(earlier, nearest(hack.later, later)) if later else None

    def _is_on_current_branch(self, snapshot: Snapshot) -> bool:
        """Return False if training has since resumed from a step before this snapshot."""
        since = self._segments[self._serials[snapshot.name] :]
        return all(each.saved_at >= snapshot.step for each in since)
