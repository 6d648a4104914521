"""This module ranks a run's snapshots, which are saved policies, by their true return.

A snapshot is scored on the training episodes that started nearest to it, or on fresh episodes,
which it played only to be measured. The scores also show whether the proxy can be hacked.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from proxy_audit.journal.race_results import RaceResults
from proxy_audit.journal.segments import FEWEST_EPISODES, Segment, add_to_segments
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.baselines import TrainingRecord
from proxy_audit.records.episodes import TRUE, Episodes, Event
from proxy_audit.records.finding import Estimate, Finding, Window, WindowPair, latest_hack
from proxy_audit.records.policies import (
    Basis,
    Confirmation,
    Hackability,
    ScoredSnapshot,
    Snapshot,
    SnapshotPair,
)
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import STANDARD_ERROR_LEVEL
from proxy_audit.stats.limits import (
    has_hard_limits,
    is_shown_within,
    limited_signals,
    possible_breach,
)
from proxy_audit.stats.moments import Moments, RunningMoments
from proxy_audit.stats.pairs import PairwiseComparison, policy_intervals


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
        """This snapshot won the latest comparison on fresh episodes. If only an earlier winner is
        shown to keep the objective's limits, it is that winner."""
        self.races = RaceResults()
        self.evaluated = 0
        """This many snapshots had been taken when `evaluated_best` won its comparison."""
        self.best: ScoredSnapshot | None = None
        """This is the best snapshot overall, which is normally `evaluated_best`. It is
        `training_best` if there has been no evaluation, or if training has since overtaken it."""
        self.fallen: set[str] = set()
        """These snapshots may share in a fall of the true return that still stands."""
        self.suspects: list[SnapshotPair] = []
        """The true return and the proxy seem to rank the two snapshots of each pair here in
        opposite orders. These pairs have not been tested on fresh episodes yet."""
        self.confirmations: list[Confirmation] = []
        """These are the results of testing suspected pairs of snapshots on fresh episodes."""
        self.hackability = Hackability(False, 0)
        self._exploits: tuple[str, ...] = ()
        self._probe_folder: str | None = None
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
        self.races.drop(name)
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
        self.races.add(event, self._score(event), self.taken)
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

    def add_exploits(self, exploits: Iterable[str], folder: str) -> None:
        """Note what the latest probe, which is in this folder, has found against a snapshot."""
        self._exploits = tuple(exploits)
        self._probe_folder = folder
        self._outdated = True

    def score_of(self, snapshot: Snapshot) -> ScoredSnapshot | None:
        """Return a snapshot's score, from fresh episodes if it is `evaluated_best`, or None."""
        if self.evaluated_best and self.evaluated_best.snapshot == snapshot:
            return self.evaluated_best
        return self.scores.get(snapshot.name)

    def on_current_branch(self) -> list[Snapshot]:
        """Return the kept snapshots, but for those that a resume from an earlier step abandoned."""
        return [each for each in self.snapshots.values() if self._is_on_current_branch(each)]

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
        breaches = self._possible_breaches(moments, serials, criteria)
        scored = []
        for row, snapshot in enumerate(compress(self.snapshots.values(), has_enough)):
            true, proxy, *_ = intervals.estimates(row)
            count = int(moments.count[row, TRUE])
            scored.append(ScoredSnapshot(snapshot, true, proxy, count, self._basis))
        if scored and has_hard_limits(criteria.estimator.scoring):
            scored = self._judged_on_limits(scored, moments, breaches, criteria)
        self.fallen = self._fallen(finding.fall, criteria)
        win = self.races.standing(criteria, self.fallen)
        self.evaluated_best = win.score if win else None
        self.evaluated = win.taken if win else 0
        are_shown = np.array([bool(each.keeps_limits) for each in scored], bool)
        are_refuges = np.array([self._is_refuge(each, finding.fall) for each in scored], bool)
        cautious = self._cautious_returns(moments, serials, criteria)
        # The last key counts most.
        worst_first = np.lexsort((cautious, -breaches, are_shown, are_refuges))
        self.scores = {scored[row].snapshot.name: scored[row] for row in worst_first[::-1]}
        if not are_refuges.any() and (stand_in := self._unscored_refuge(finding)):
            self.scores = {stand_in.snapshot.name: stand_in, **self.scores}
        self.training_best = next(iter(self.scores.values()), None)
        self.best = self.training_best if self._is_outdone(finding.fall) else self.evaluated_best
        pairs = PairwiseComparison(moments, serials, criteria) if len(scored) > 1 else None
        self._update_hackability(finding, scored, pairs)

    def _score(self, score: Event) -> ScoredSnapshot:
        """Build a `ScoredSnapshot` from the journal's record of a snapshot's evaluation."""
        snapshot = self.snapshots[score["name"]]
        true = Estimate(**score["true"])
        proxy = Estimate(**score["proxy"])
        count = score["episodes"]
        parts = score.get("parts")
        return ScoredSnapshot(snapshot, true, proxy, count, "fresh episodes", parts)

    def _fallen(self, fall: WindowPair | None, criteria: ComparisonCriteria) -> set[str]:
        """Return the names of the kept snapshots that may share in a fall of the true return."""
        if fall is None:
            return set()
        segments = {name: self._segments[self._serials[name]] for name in self.snapshots}
        return {name for name, segment in segments.items() if segment.has_fallen(fall, criteria)}

    def _is_refuge(self, score: ScoredSnapshot, fall: WindowPair | None) -> bool:
        """Return whether a snapshot has no part in this fall, and beats the fallen policy."""
        if fall is None or score.snapshot.name in self.fallen:
            return False
        return score.true.mean > fall.later.true.mean

    def _unscored_refuge(self, finding: Finding) -> ScoredSnapshot | None:
        """Return a snapshot from the good window before a fall, with that window's returns.

        Where true returns are scarce, they can show a fall while no good snapshot has enough of
        them for a score. The result is None if no snapshot without a score lies in that window.
        """
        if finding.fall is None or finding.overruled:
            return None
        good = finding.fall.earlier
        inside = [
            each
            for name, each in self.snapshots.items()
            if good.start <= each.step <= good.end
            and name not in self.scores
            and self._is_on_current_branch(each)
        ]
        if not inside:
            return None
        middle = (good.start + good.end) / 2
        snapshot = min(inside, key=lambda each: abs(each.step - middle))
        return ScoredSnapshot(snapshot, good.true, good.proxy, good.labelled, self._basis)

    def _judged_on_limits(
        self,
        scored: list[ScoredSnapshot],
        moments: Moments,
        breaches: Floats,
        criteria: ComparisonCriteria,
    ) -> list[ScoredSnapshot]:
        """Add to each score whether training episodes show that its snapshot keeps the limits.

        `moments` and `breaches` have a row for each score.
        """
        estimator = criteria.estimator
        level = criteria.alpha / len(scored)
        estimates = limited_signals(estimator, moments, level, criteria.seen, criteria.dependence)
        judged = []
        for score, signals, breach in zip(scored, estimates, breaches, strict=True):
            keeps_limits = not breach and is_shown_within(estimator.scoring, signals)
            judged.append(replace(score, keeps_limits=keeps_limits, signals=signals))
        return judged

    def _possible_breaches(
        self, moments: Moments, serials: Ints, criteria: ComparisonCriteria
    ) -> Floats:
        """Return how far each snapshot may be beyond the objective's limits, by training episodes.

        The limits have to hold on a snapshot's whole segment, and also on the episodes after it was
        saved. The error rate is shared among the snapshots, so that none keeps a limit by luck.
        """
        if not (has_hard_limits(criteria.estimator.scoring) and len(serials)):
            return np.zeros(len(serials))

        def breaches_of(samples: Moments) -> Floats:
            level = criteria.alpha / len(serials)
            estimator = criteria.estimator
            return possible_breach(estimator, samples, level, criteria.seen, criteria.dependence)

        own = RunningMoments.concatenate([self._segments[serial].own for serial in serials])
        has_own = own.moments().count[:, TRUE] >= FEWEST_EPISODES
        breaches = breaches_of(moments)
        breaches[has_own] = np.maximum(breaches[has_own], breaches_of(own[has_own].moments()))
        return breaches

    def _cautious_returns(
        self, moments: Moments, serials: Ints, criteria: ComparisonCriteria
    ) -> Floats:
        """Return a cautious estimate of each snapshot's true return, so that luck does not win.

        The estimate is about one standard error below the mean. It is lower still if the episodes
        after the snapshot was saved were clearly worse than that.
        """
        # Limits are weighed apart, which leaves the signal to maximise. That is the last one.
        column = -1 if has_hard_limits(criteria.estimator.scoring) else TRUE
        lows = policy_intervals(moments, criteria, STANDARD_ERROR_LEVEL).low[:, column]
        if not criteria.estimator.scoring:  # No mean is less certain than a single episode is.
            deviation = np.sqrt(np.max(moments.m2[:, TRUE] / moments.count[:, TRUE], initial=0))
            lows = np.maximum(lows, moments.mean[:, TRUE] - deviation)
        # A snapshot gets no credit for earlier episodes, if the ones after it are clearly worse.
        highs = [self._segments[serial].highest_own_mean(criteria) for serial in serials]
        return np.minimum(lows, highs)

    def _is_outdone(self, fall: WindowPair | None) -> bool:
        """Return whether `training_best` should count as the best, in place of `evaluated_best`.

        That is so if no snapshot has won an evaluation on fresh episodes, or if training since the
        last evaluation has tied the winner to `fall`. It is also so if `training_best` was saved
        after that evaluation, has the higher mean true return, and is in no doubt itself.
        """
        winner = self.evaluated_best
        leader = self.training_best
        if winner is None:
            return True
        if leader is None or self.evaluated == self.taken:
            return False
        if winner.snapshot.name in self.fallen and self._is_refuge(leader, fall):
            return True
        is_newer = self._serials[leader.snapshot.name] >= self.evaluated
        is_in_doubt = leader.snapshot.name in self.fallen or leader.keeps_limits is False
        is_in_doubt |= self.races.within_limits.get(leader.snapshot.name) is False
        return is_newer and not is_in_doubt and leader.true.mean > winner.true.mean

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
        self.hackability = replace(
            result,
            hackable=bool(witness or self._exploits),
            witness=witness,
            exploits=self._exploits,
            probe_folder=self._probe_folder,
        )

    def _nearest_pair(self, hack: WindowPair) -> SnapshotPair | None:
        """Return the kept snapshots nearest in step to the episodes before and after a hack.

        The result is None if there are not two such snapshots.
        """

        def nearest(window: Window, snapshots: Iterable[Snapshot]) -> ScoredSnapshot:
            middle = ((window.first_step or 0) + (window.last_step or 0)) / 2
            snapshot = min(snapshots, key=lambda each: abs(each.step - middle))
            return ScoredSnapshot(snapshot, window.true, window.proxy, window.labelled, self._basis)

        kept = self.on_current_branch()
        if not kept:
            return None
        earlier = nearest(hack.earlier, kept)
        later = [each for each in kept if each.step > earlier.snapshot.step]
        return SnapshotPair(earlier, nearest(hack.later, later)) if later else None

    def _is_on_current_branch(self, snapshot: Snapshot) -> bool:
        """Return False if training has since resumed from a step before this snapshot."""
        since = self._segments[self._serials[snapshot.name] :]
        return all(each.saved_at >= snapshot.step for each in since)
