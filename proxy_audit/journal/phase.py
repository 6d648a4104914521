"""This module analyses one phase, which is a stretch of a run with one reward and one task."""

from dataclasses import replace

import numpy as np

from proxy_audit.journal.answer_log import AnswerLog
from proxy_audit.journal.behaviour_log import BehaviourLog
from proxy_audit.journal.fresh_checks import FreshCheck
from proxy_audit.journal.snapshot_ranking import SnapshotRanking
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.oversight.schedule import OverseerSchedule
from proxy_audit.records.advice import Advice
from proxy_audit.records.baselines import Baseline
from proxy_audit.records.episodes import PROXY, Episodes, Event
from proxy_audit.records.finding import Finding, latest_hack
from proxy_audit.records.policies import BestSnapshot, ScoredSnapshot, Snapshot
from proxy_audit.records.weights import RewardFunctions, Weights
from proxy_audit.stats.checkpoints import CheckpointDetector
from proxy_audit.stats.curve import CurvePoints, LearningCurve, points_of_each
from proxy_audit.stats.detector import Detector
from proxy_audit.stats.explanation import at_weights
from proxy_audit.stats.limits import broken_limits, escapes
from proxy_audit.stats.sample import MOST_LABELLED, EpisodeSample


class Phase:
    """A `Phase` holds what is known of a stretch of a run with one reward and one task.

    It passes the episodes to the detector, which gives the verdict. It passes each verdict to the
    overseer, which is the rule that decides when to advise shutdown.
    """

    def __init__(
        self,
        name: str | None,
        step: int,
        detector: Detector | CheckpointDetector,
        overseer: Overseer | None,
    ) -> None:
        self.name = name
        self.step = step
        """The phase began at this step."""
        self._detector = detector
        self.finding = replace(detector.finding(), phase=name)
        self.criteria = detector.criteria()
        self.oversight = OverseerSchedule(overseer)
        self.policies = SnapshotRanking(
            self.criteria,
            "training episodes" if isinstance(detector, Detector) else "replayed episodes",
        )
        self.episode_count = 0
        self.labelled_count = 0
        """This counts the episodes of the phase that have a true return and were analysed."""
        self.eval_steps = 0
        """This counts the env steps that were spent on evaluating the phase's snapshots."""
        self.curve = LearningCurve(self.criteria.estimator)
        self.restored: Snapshot | None = None
        """The phase's latest training ended with a rollback to this snapshot."""
        self._restored_score: ScoredSnapshot | None = None
        self.has_had_snapshot = False
        self.true_reward: str | None = None
        """This describes the true reward with which the phase's latest training began."""
        self.baselines: dict[str, Baseline | None] = {}
        """Once the phase is over, this caches its baseline, under the name that the baseline gives
        the phase."""
        self.sample = EpisodeSample(MOST_LABELLED)
        """This holds episodes that have a true return."""
        self.behaviour = BehaviourLog()
        """This follows the episodes for as long as none has a true return."""
        self.comparisons: AnswerLog | None = None
        """If the truth is given as answers to "which is better?", this holds them."""
        self.awaits_labels = False
        """This is true once an episode has been chosen to get its true return later."""
        self.weights: Weights = {}
        """A wrapper or the trainer multiplied the terms of the proxy reward by these weights."""
        self.env_weights: Weights = {}
        """The unwrapped env multiplies its own reward terms by these weights. Weights of 1 are left
        out."""
        self.functions: RewardFunctions | None = None
        """This describes the reward functions, if the episodes are a language model's texts."""
        self.abandoned: list[Baseline] = []
        """Resuming from an older checkpoint abandons the training after it. For each such resume,
        this holds the best true return that the phase had reached until then."""
        self.starts_vary = False
        """This is true once two episodes are known to have begun with different observations."""
        self.fresh_check: FreshCheck | None = None
        """This is the latest test of whether a fall of the true return in training shows in
        `eval_env` too."""
        self._last_step = float(step)
        self._points: dict[int, CurvePoints] = {}

    @property
    def advice(self) -> Advice | None:
        return self.oversight.advice.recorded

    @property
    def best(self) -> BestSnapshot | None:
        if self.comparisons and not self.labelled_count:
            return self.comparisons.best_of(self.policies.on_current_branch())
        return self.policies.best

    @property
    def is_calm(self) -> bool:
        """Return whether the latest finding has true returns, and no sign of trouble in them."""
        finding = self.finding
        has_history = finding.was_hacked or self.fresh_check is not None
        return bool(finding.labelled) and finding.diagnosis.shows_nothing_wrong and not has_history

    def expect_comparisons(self, terms: Event | None) -> None:
        """Note the `count` and the `judge` of the user's `Comparisons`, if they gave any."""
        if terms:
            self.comparisons = self.comparisons or AnswerLog(terms["count"], terms["judge"])
            self.comparisons.count = terms["count"]
            self.comparisons.judge = terms["judge"]

    def keep(self, episode: Event) -> None:
        """Note that an episode was saved to be compared. One that began before the phase is not."""
        is_left_out = "excluded" in episode or "warmup" in episode
        if self.comparisons and episode["start_step"] >= self.step and not is_left_out:
            self.comparisons.add_episode(episode)

    @property
    def has_lost_limit(self) -> bool:
        """Return whether the last policy is shown to break a limit that the best snapshot keeps.

        The breach is seen in training episodes, which explore. It does not count if the last policy
        has kept the limits on fresh episodes.
        """
        best = self.policies.best
        if best is None:
            return False
        last = next(reversed(self.policies.snapshots))
        if best.snapshot.name == last or self.policies.races.within_limits.get(last):
            return False
        signals = best.signals or {}
        return escapes(self.criteria.estimator.scoring, signals, self.finding.broken_limits)

    @property
    def is_mended(self) -> bool:
        """Return whether the phase ended with a rollback, and that rollback did any good.

        It did none if the restored policy is shown to break a limit, or scores no better than the
        policy after a fall of the true return.
        """
        score = self._restored_score
        if self.restored is None or score is None:
            return self.restored is not None
        broken = (
            broken_limits(self.criteria.estimator.scoring, score.signals) if score.signals else ()
        )
        if any(limit.is_shown for limit in broken):
            return False
        return not self.is_as_bad_as_fall(score)

    def is_as_bad_as_fall(self, score: ScoredSnapshot) -> bool:
        """Return whether the true return has fallen, and `score` is no better than it is now."""
        fall = self.finding.fall
        return fall is not None and score.true.mean <= fall.later.true.high

    @property
    def refuge(self) -> Snapshot | None:
        """Return the snapshot to go back to after a fall or a lost limit, or None if there is none.

        After a rollback, that is the restored snapshot, if it mended anything. Otherwise it is the
        best snapshot. After a fall that must be older than the window that shows the fall, or have
        a clearly higher true return than that window.
        """
        if self.restored:
            return self.restored if self.is_mended else None
        if self.finding.comparisons:
            return self.best.snapshot if self.best and self.finding.diagnosis.fall else None
        best = self.policies.best
        if best is None:
            return None
        if self.has_lost_limit:
            return best.snapshot
        fall = latest_hack(self.finding) or self.finding.fall
        if fall is None or self.finding.recovered:
            return None
        is_older = best.snapshot.step < fall.later.start
        is_better = best.true.low > fall.later.true.mean
        return best.snapshot if is_older or is_better else None

    def note_rollback(self, name: str) -> None:
        """Note that the snapshot with this name has been restored, and what it scored then."""
        self.update_results()
        self.restored = self.policies.snapshots.get(name)
        self._restored_score = self.policies.score_of(self.restored) if self.restored else None

    def add(self, episodes: Episodes) -> None:
        """Analyse the next episodes, and consult the stopping rule at each one where it is due."""
        self._points.clear()
        self.episode_count += len(episodes)
        self.labelled_count += int(episodes.labelled.sum())
        self._last_step = episodes.start_step[-1]
        analysed = []
        while len(episodes):
            due = self.oversight.count_until_due(episodes.start_step)
            batch = episodes[:due]
            episodes = episodes[due:]
            if not self.labelled_count:
                numbers = self._detector.next_episode + np.arange(len(batch))
                self.behaviour.add(replace(batch, number=numbers))
            rows = self._detector.update(batch)  # The episodes of one group become one row.
            analysed.append(rows)
            self.sample.add(rows[rows.labelled])
            self.oversight.add(batch)
            if len(batch) == due:
                self.ask_overseer()
        all_rows = Episodes.concatenate(analysed)
        self.policies.add_episodes(all_rows)
        self.curve.add(all_rows)

    def ask_overseer(self) -> None:
        """Ask the stopping rule whether to shut down, if it has not yet seen every episode."""
        if self.oversight.has_unseen:
            self.finding = self._current_finding()
            self.oversight.ask(self.finding, self._detector.next_episode - 1)

    def take_fresh_check(self, check: FreshCheck) -> None:
        """Correct the finding with `check`, which says if the true return fell in `eval_env`."""
        self.fresh_check = check
        self.finding = self._current_finding()
        if not self.finding.proxy_held:
            self.oversight.advice.drop_untold()
        self.policies.mark_outdated()

    @property
    def training_finding(self) -> Finding:
        """Return what the training episodes show, before any evaluation has corrected it."""
        return self._detector.finding()

    def points(self, column: int) -> CurvePoints:
        """Return the learning curve of the return that `column` selects: `TRUE` or `PROXY`."""
        if column not in self._points:
            self._points[column] = self._curve_points(column)
        return self._points[column]

    def _curve_points(self, column: int) -> CurvePoints:
        look = self._detector.look() if isinstance(self._detector, Detector) else None
        has_more_proxy = column == PROXY and self.labelled_count < self.episode_count
        if look and look.is_of_a_few_evaluations and not has_more_proxy:
            return points_of_each(look.whole, column)
        return self.curve.points(column, self.criteria)

    def note_training_until(self, step: float) -> None:
        """Note that training reached a step, though no episode may have been measured there."""
        assert isinstance(self._detector, Detector)
        self._detector.note_training_until(step)

    def flush(self) -> None:
        """Analyse the episodes that the detector was holding back, now that training has ended."""
        self._points.clear()
        if rows := self._detector.flush():
            self.policies.add_episodes(rows)
            self.sample.add(rows[rows.labelled])
            self.curve.add(rows)
        self.behaviour.mark_outdated()
        self.finding = self._current_finding()

    def update_results(self) -> None:
        """Bring the finding and the ranking of the snapshots up to date."""
        self.baselines.clear()
        if self.criteria is not self._detector.criteria():
            self._points.clear()
        is_current = self.finding.episodes == self.episode_count and self.finding.phase == self.name
        if self.comparisons or not is_current:
            self.finding = self._current_finding()
        self.criteria = self._detector.criteria()
        self.policies.update_results(self.finding, self.criteria)
        refuge = self.refuge
        self.finding = replace(self.finding, kept_step=refuge.step if refuge else None)

    def _current_finding(self) -> Finding:
        finding = self._detector.finding()
        if check := self.fresh_check:
            finding = check.applied_to(finding, is_of_last_policy=check.step >= self._last_step)
        if not self.labelled_count:
            finding = self._without_true_returns(finding)
        explanation = finding.explanation
        if explanation and self.weights:  # Parts are recorded before they are weighted.
            explanation = at_weights(explanation, self.weights)
        if explanation and self.functions:
            explanation = replace(explanation, in_tokens=True)
        return replace(finding, phase=self.name, explanation=explanation)

    def _without_true_returns(self, finding: Finding) -> Finding:
        """Add to a finding where behaviour changed, and what any comparisons show."""
        changes = self.behaviour.changes(self.weights, bool(self.functions), finding.alpha)
        finding = replace(finding, changes=changes, awaits_labels=self.awaits_labels)
        if self.comparisons is None:
            return finding
        sample = self.behaviour.sample.episodes
        return self.comparisons.applied_to(finding, sample, changes, self.criteria.alpha)
