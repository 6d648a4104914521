"""The audit's figures as training goes, for the journal and for a trainer's own logger."""

from proxy_audit.core.recorder import Recorder
from proxy_audit.core.summaries import curve_metrics, progress_event, verdict_metrics
from proxy_audit.records.episodes import Event
from proxy_audit.records.finding import Verdict
from proxy_audit.storage.events import now


class ProgressLog:
    """Writes `progress` events, which the MLflow mirror turns into points on its charts."""

    def __init__(self, recorder: Recorder) -> None:
        self.verdict = Verdict.INSUFFICIENT
        self.metrics: dict[str, float] = {}
        """The latest value of each."""
        self._recorder, self._state = recorder, recorder.state
        self._episodes: list[Event] = []
        self._milestone: object = None

    def add(self, episodes: list[Event]) -> None:
        self._episodes += episodes

    def write(self, step: int, final: bool = False) -> bool:
        """Returns whether the verdict has changed."""
        state, finding, policies = self._state, self._state.finding, self._state.policies
        metrics, self._episodes = curve_metrics(state, self._episodes), []
        # Each point costs MLflow time, so the figures that seldom move are sent only now and then.
        milestone = finding.verdict, finding.phase, policies.taken // 3, len(policies.confirmations)
        if final or milestone != self._milestone:
            metrics |= verdict_metrics(state)
        self._recorder.extend([progress_event(state, now(), metrics) | {"step": step}])
        changed, self.verdict = finding.verdict is not self.verdict, finding.verdict
        self.metrics, self._milestone = self.metrics | metrics, milestone
        return changed
