"""A part of a run with one reward and one task."""

from dataclasses import replace

from proxy_audit.overseers import Overseer
from proxy_audit.records.advice import Advice
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.state.oversight import OverseerSchedule
from proxy_audit.state.policies import SnapshotRanking
from proxy_audit.stats.detector import Detector


class Phase:
    """Passes episodes to the detector, and its findings to the overseer."""

    def __init__(
        self, name: str | None, step: int, detector: Detector, overseer: Overseer | None
    ) -> None:
        self.name, self.step, self._detector = name, step, detector
        self.advice: Advice | None = None
        self.finding = replace(detector.finding(), phase=name)
        self.criteria = detector.criteria()
        self.oversight = OverseerSchedule(overseer)
        self.policies = SnapshotRanking(self.criteria)
        self.episode_count = 0

    def add(self, episodes: Episodes) -> None:
        self.policies.add_episodes(episodes)
        self.episode_count += len(episodes)
        while len(episodes):
            due = self.oversight.episodes_until_due
            batch, episodes = episodes[:due], episodes[due:]
            self._detector.update(batch)
            self.oversight.add(batch)
            if len(batch) == due:
                self.finding = self._current_finding()
                self.oversight.ask(self.finding, self._detector.next_episode - 1)

    def update_results(self) -> None:
        if (self.finding.episodes, self.finding.phase) != (self.episode_count, self.name):
            self.finding = self._current_finding()
        self.criteria = self._detector.criteria()
        self.policies.update_results(self.finding, self.criteria)

    def _current_finding(self) -> Finding:
        return replace(self._detector.finding(), phase=self.name)
