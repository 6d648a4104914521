"""The snapshots of one phase, and what training and fresh episodes say about them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from proxy_audit.records.arrays import Floats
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
from proxy_audit.stats.moments import ReturnRange, RunningMoments
from proxy_audit.stats.pairs import PairwiseComparison, policy_intervals

FEWEST_EPISODES = 4


@dataclass
class Segment:
    """The episodes that started nearest to a snapshot. Its own are those that came after it."""

    first_step: int
    moments: RunningMoments
    own: RunningMoments
    seen: ReturnRange
    saved_at: float = np.inf
    changes: int = 0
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
        if len(own := returns[start_steps >= self.saved_at]):
            before = own[0, TRUE] if self.last_return is None else self.last_return
            self.changes += int(np.count_nonzero(np.diff(own[:, TRUE], prepend=before)))
            self.own = self.own.plus(own)
            self.last_return = own[-1, TRUE]

    def record(self, criteria: ComparisonCriteria) -> TrainingRecord | None:
        if self._record is None or criteria.estimator.scoring:
            self._record = self._summary(criteria)
        return self._record

    def _summary(self, criteria: ComparisonCriteria) -> TrainingRecord | None:
        own_episodes = int(self.own.moments().count[0, TRUE])
        has_acted = own_episodes >= FEWEST_EPISODES
        moments = (self.own if has_acted else self.moments).moments()
        if (count := moments.count[0, TRUE]) < FEWEST_EPISODES:
            return None
        # An objective's value depends on the whole phase's range. A plain mean should not.
        seen = criteria.seen if criteria.estimator.scoring else self.seen
        intervals = criteria.estimator.intervals(moments, 0.025, seen, UNSEEN)
        return TrainingRecord(
            own_episodes * has_acted,
            intervals.estimates(0)[TRUE],
            float(moments.mean[0, PROXY]),
            float(np.sqrt(moments.m2[0, TRUE] / count)),
            self.changes,
            self.seen.lowest.tolist(),
            self.seen.highest.tolist(),
        )

    def highest_own_mean(self, criteria: ComparisonCriteria) -> float:
        record = self.record(criteria)
        return record.true.high if record and record.own_episodes else np.inf


def add_to_segments(segments: list[Segment], episodes: Episodes) -> None:
    labelled = episodes[episodes.labelled]
    starts = labelled.start_step
    returns = labelled.returns
    # After a resume the step may go back, and later segments then take over from earlier ones.
    first_steps = np.minimum.accumulate([each.first_step for each in reversed(segments)])[::-1]
    serials = np.searchsorted(first_steps, starts, "right") - 1
    for serial in set(serials.tolist()) - {-1}:
        segments[serial].add(returns[serials == serial], starts[serials == serial])


class SnapshotRanking:
    """Scores each snapshot by its segment: the training episodes that started nearest to it."""

    def __init__(self, criteria: ComparisonCriteria, basis: Basis) -> None:
        self._basis = basis
        self.snapshots: dict[str, Snapshot] = {}
        self.confirmations: list[Confirmation] = []
        self.evaluated_best: ScoredSnapshot | None = None
        self.taken = self.evaluated = 0
        """How many snapshots were due, saved or not, and how many when the best was evaluated."""
        self.scores: dict[str, ScoredSnapshot] = {}
        """From training episodes, best first."""
        self.training_best: ScoredSnapshot | None = None
        self.best: ScoredSnapshot | None = None
        self.hackability = Hackability(False, 0)
        self.suspects: list[SnapshotPair] = []
        """Pairs that look ranked oppositely, which fresh episodes have yet to judge."""
        self._serials: dict[str, int] = {}
        self._columns = criteria.estimator.columns
        self._outdated = False
        self._segments: list[Segment] = []  # by serial number

    def open_segment(self, step: int) -> None:
        """Episodes that start from `step` on describe the next snapshot."""
        self._segments[self.taken :] = [Segment.starting_at(step, self._columns)]

    def add(self, snapshot: Snapshot) -> None:
        self.snapshots[snapshot.name] = snapshot
        self._serials[snapshot.name] = self.taken
        self.count_snapshot(snapshot.step)

    def count_snapshot(self, step: int) -> None:
        """One that could not be saved keeps its segment, so that no other gets the credit."""
        if len(self._segments) == self.taken:
            self.open_segment(step)
        self._segments[self.taken].saved_at = step
        self.taken = self.taken + 1
        self._outdated = True

    def drop(self, name: str) -> None:
        if (snapshot := self.snapshots.pop(name, None)) is None:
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

    def add_evaluated_best(self, event: Event) -> None:
        self.evaluated_best = self._score(event)
        self.evaluated = self.taken
        self._outdated = True

    def add_confirmation(self, event: Event) -> None:
        better = self._score(event["truth_prefers"])
        worse = self._score(event["proxy_prefers"])
        gaps = Estimate(**event["true_gap"]), Estimate(**event["proxy_gap"])
        seeds = tuple(range(event["first_seed"], event["first_seed"] + better.episodes))
        pair = SnapshotPair(better, worse)
        self._outdated = True
        self.confirmations.append(Confirmation(event["outcome"], pair, *gaps, seeds, False))

    def _score(self, score: Event) -> ScoredSnapshot:
        snapshot = self.snapshots[score["name"]]
        count = score["episodes"]
        returns = Estimate(**score["true"]), Estimate(**score["proxy"])
        return ScoredSnapshot(snapshot, *returns, count, "fresh episodes", score.get("parts"))

    def mark_outdated(self) -> None:
        self._outdated = True

    def add_episodes(self, episodes: Episodes) -> None:
        self._outdated = True
        if self._segments:
            add_to_segments(self._segments, episodes)

    def all_records(self, criteria: ComparisonCriteria) -> list[TrainingRecord]:
        """Also of the snapshots that are gone."""
        return [record for each in self._segments if (record := each.record(criteria))]

    def kept_records(self, criteria: ComparisonCriteria) -> dict[str, TrainingRecord]:
        """By the snapshot's name, the oldest first."""
        segments = {name: self._segments[self._serials[name]] for name in self.snapshots}
        return {
            name: record for name, each in segments.items() if (record := each.record(criteria))
        }

    def update_results(self, finding: Finding, criteria: ComparisonCriteria) -> None:
        if not (self._outdated and self.snapshots):
            return
        self._outdated = False
        serials = np.array([self._serials[name] for name in self.snapshots])
        segments = RunningMoments.concatenate([self._segments[n].moments for n in serials])
        enough = segments.moments().count[:, TRUE] >= FEWEST_EPISODES
        moments = segments[enough].moments()
        scored = []
        intervals = criteria.estimator.for_display(moments, criteria.seen, criteria.dependence)
        for row, snapshot in enumerate(compress(self.snapshots.values(), enough)):
            (true, proxy, *_) = intervals.estimates(row)
            count = int(moments.count[row, TRUE])
            scored.append(ScoredSnapshot(snapshot, true, proxy, count, self._basis))
        # Each is marked down by its standard error, so that a lucky few episodes do not win.
        lows = policy_intervals(moments, criteria, 0.16).low[:, TRUE]
        if not criteria.estimator.scoring:  # no mean is less sure than one episode is
            deviation = np.sqrt(np.max(moments.m2[:, TRUE] / moments.count[:, TRUE], initial=0))
            lows = np.maximum(lows, moments.mean[:, TRUE] - deviation)
        # Nor does one get credit for earlier episodes, if its own are shown to be worse.
        highs = [self._segments[serial].highest_own_mean(criteria) for serial in serials[enough]]
        ranking = np.argsort(np.minimum(lows, highs), kind="stable")
        self.scores = {scored[row].snapshot.name: scored[row] for row in ranking[::-1]}
        self.training_best = next(iter(self.scores.values()), None)
        self.best = self.training_best if self._is_outdone() else self.evaluated_best
        pairs = PairwiseComparison(moments, serials[enough], criteria) if len(scored) > 1 else None
        self._update_hackability(finding, scored, pairs)

    def _is_outdone(self) -> bool:
        """The winner on fresh episodes stands until a newer snapshot leads in training."""
        leader = self.training_best
        is_newer = leader and self._serials[leader.snapshot.name] >= self.evaluated
        return bool(self.evaluated_best is None or is_newer)

    def _update_hackability(
        self, finding: Finding, scored: list[ScoredSnapshot], pairs: PairwiseComparison | None
    ) -> None:
        confirmation = self.confirmations[-1] if self.confirmations else None
        result = Hackability(False, len(scored), confirmation=confirmation)
        shown = list[SnapshotPair]()
        suspected = list[SnapshotPair]()
        if pairs:
            names = [each.snapshot.name for each in scored]
            conflated = tuple((names[i], names[j]) for i, j in pairs.conflated())
            estimates = pairs.misordered(), pairs.true_return_lost()
            result = Hackability(False, len(scored), None, *estimates, conflated, confirmation)
            for i, j in pairs.suspects():
                # Where training's conditions changed, its episodes can only raise a suspicion.
                chosen = shown if pairs.shown[i, j] and not finding.overruled else suspected
                chosen.append(SnapshotPair(scored[i], scored[j]))
        if (hack := latest_hack(finding)) and (pair := self._nearest_pair(hack)):
            shown.append(pair)
        outcomes = {each.pair.names: each.outcome for each in self.confirmations}
        witness = next((pair for pair in shown if outcomes.get(pair.names) != "refuted"), None)
        self.suspects = [pair for pair in shown + suspected if pair.names not in outcomes]
        if confirmation and confirmation.outcome == "confirmed":
            witness = confirmation.pair
            self.suspects = []
        result = replace(result, scored_on=self._basis)
        self.hackability = replace(result, hackable=witness is not None, witness=witness)

    def _nearest_pair(self, hack: WindowPair) -> SnapshotPair | None:
        """The detector's two windows, each as the snapshot nearest to its middle."""

        def nearest(window: Window, snapshots: Iterable[Snapshot]) -> ScoredSnapshot:
            middle = ((window.first_step or 0) + (window.last_step or 0)) / 2
            snapshot = min(snapshots, key=lambda each: abs(each.step - middle))
            returns = window.true, window.proxy
            return ScoredSnapshot(snapshot, *returns, window.labelled, self._basis)

        if not (kept := list(filter(self._is_on_current_branch, self.snapshots.values()))):
            return None
        earlier = nearest(hack.earlier, kept)
        later = [each for each in kept if each.step > earlier.snapshot.step]
        return SnapshotPair(earlier, nearest(hack.later, later)) if later else None

    def _is_on_current_branch(self, snapshot: Snapshot) -> bool:
        """False if training has since gone back to an earlier step."""
        since = self._segments[self._serials[snapshot.name] :]
        return all(each.saved_at >= snapshot.step for each in since)
