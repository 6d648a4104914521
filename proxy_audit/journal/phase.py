"""A part of a run with one reward and one task."""

from dataclasses import replace

from proxy_audit.journal.fresh_checks import FreshCheck
from proxy_audit.journal.snapshot_ranking import SnapshotRanking
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.oversight.schedule import OverseerSchedule
from proxy_audit.records.advice import Advice
from proxy_audit.records.baselines import Baseline
from proxy_audit.records.episodes import PROXY, Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.weights import RewardFunctions, Weights
from proxy_audit.stats.checkpoints import CheckpointDetector
from proxy_audit.stats.curve import CurvePoints, LearningCurve, points_of_each
from proxy_audit.stats.detector import Detector
from proxy_audit.stats.explanation import at_weights
from proxy_audit.stats.sample import LabelledSample


class Phase:
    """Passes episodes to the detector, and its findings to the overseer."""

    def __init__(
        self,
        name: str | None,
        step: int,
        detector: Detector | CheckpointDetector,
        overseer: Overseer | None,
    ) -> None:
        self.name = name
        self.step = step
        self._detector = detector
        self.finding = replace(detector.finding(), phase=name)
        self.criteria = detector.criteria()
        self.oversight = OverseerSchedule(overseer)
        self.policies = SnapshotRanking(
            self.criteria,
            "training episodes" if isinstance(detector, Detector) else "replayed episodes",
        )
        self.episode_count = self.labelled_count = self.eval_steps = 0
        self.curve = LearningCurve(self.criteria.estimator)
        self.restored: Snapshot | None = None
        """The snapshot of the phase's latest rollback."""
        self.sample = LabelledSample()
        self.weights: Weights = {}
        """Those that a wrapper paid the parts at, if there was one."""
        self.env_weights: Weights = {}
        """Those of the env beneath that wrapper, where they are not 1."""
        self.functions: RewardFunctions | None = None
        """If the episodes are a language model's completions."""
        self.abandoned: list[Baseline] = []
        """Of the branches that a resume gave up."""
        self.starts_vary = False
        """Whether two episodes are known to have begun with different observations."""
        self.fresh_check: FreshCheck | None = None
        """The latest test of a fall in training."""
        self.schedules: tuple[str, ...] = ()
        """A log's columns that look like a curriculum or an annealed weight."""
        self._last_step = float(step)

    @property
    def advice(self) -> Advice | None:
        return self.oversight.advice.recorded

    def add(self, episodes: Episodes) -> None:
        self.episode_count += len(episodes)
        self.labelled_count += int(episodes.labelled.sum())
        self._last_step = episodes.start_step[-1]
        analysed = []
        while len(episodes):
            due = self.oversight.count_until_due(episodes.start_step)
            batch = episodes[:due]
            episodes = episodes[due:]
            analysed.append(self._detector.update(batch))
            self.sample.add(analysed[-1])
            self.oversight.add(batch)
            if len(batch) == due:
                self.ask_overseer()
        self.policies.add_episodes(rows := Episodes.concatenate(analysed))  # a group is one row
        self.curve.add(rows)

    def ask_overseer(self) -> None:
        if self.oversight.has_unseen:
            self.finding = self._current_finding()
            self.oversight.ask(self.finding, self._detector.next_episode - 1)

    def take_fresh_check(self, check: FreshCheck) -> None:
        self.fresh_check = check
        self.finding = self._current_finding()
        if not self.finding.proxy_held:
            self.oversight.advice.drop_untold()
        self.policies.mark_outdated()

    @property
    def training_finding(self) -> Finding:
        """What the training episodes show by themselves."""
        return self._detector.finding()

    def points(self, column: int) -> CurvePoints:
        """One of the two returns along the phase, for a chart."""
        look = self._detector.look() if isinstance(self._detector, Detector) else None
        has_more_proxy = column == PROXY and self.labelled_count < self.episode_count
        if look and look.is_of_a_few_evaluations and not has_more_proxy:
            return points_of_each(look.whole, column)
        return self.curve.points(column, self.criteria)

    def flush(self) -> None:
        """Training has ended, so the detector gives up the rows that it was holding back."""
        if rows := self._detector.flush():
            self.policies.add_episodes(rows)
            self.sample.add(rows)
            self.curve.add(rows)
        self.finding = self._current_finding()

    def update_results(self) -> None:
        if (self.finding.episodes, self.finding.phase) != (self.episode_count, self.name):
            self.finding = self._current_finding()
        self.criteria = self._detector.criteria()
        self.policies.update_results(self.finding, self.criteria)

    def _current_finding(self) -> Finding:
        finding = self._detector.finding()
        if check := self.fresh_check:
            finding = check.applied_to(finding, is_of_last_policy=check.step >= self._last_step)
        if finding.fall:
            finding = replace(finding, schedules=self.schedules)
        explanation = finding.explanation
        if explanation and self.weights:  # parts are recorded before they are weighted
            explanation = at_weights(explanation, self.weights)
        if explanation and self.functions:
            explanation = replace(explanation, in_tokens=True)
        return replace(finding, phase=self.name, explanation=explanation)
