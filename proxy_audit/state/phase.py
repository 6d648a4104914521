"""One phase of a run: episodes go to the monitor, and its findings to the overseer."""

import math

from proxy_audit.overseers.patient import Overseer
from proxy_audit.records.advice import Advice, Values
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.settings import Settings
from proxy_audit.stats.detector import Monitor


class Watch:
    """The overseer is asked at fixed counts of episodes, so a replay advises where the run did."""

    def __init__(
        self, settings: Settings, overseer: Overseer | None, phase: int = 0, first_episode: int = 0
    ) -> None:
        self._monitor = Monitor(settings, phase, first_episode)
        self.reviewed = self._monitor.finding()
        """The finding as of the last review, which costs nothing to ask for."""
        self.overseer = overseer
        self.values: Values | None = None
        self.advice: Advice | None = None
        """The first advice given."""
        self.unheard: Advice | None = None
        self._may_advise = True
        self.fault: str | None = None
        self._finding: Finding | None = None
        self._unweighed: list[Episodes] = []
        self._unreviewed: list[Episodes] = []
        self._seen, self._next_review = 0, 16
        if overseer:
            overseer.reset()

    @property
    def monitor(self) -> Monitor:
        if self._unweighed:
            waiting, self._unweighed = self._unweighed, []
            self._monitor.update(Episodes.joined(waiting))
        return self._monitor

    @property
    def finding(self) -> Finding:
        self._finding = self._finding or self.monitor.finding()
        return self._finding

    @property
    def episodes_to_review(self) -> int:
        return self._next_review - self._seen if self.overseer else 0

    def hear_again(self) -> None:
        """Whoever trains on has overruled the advice, so the overseer starts afresh."""
        self._may_advise = True
        if self.overseer:
            self.overseer.reset()

    def feed(self, episodes: Episodes) -> None:
        if self.overseer is None:
            self._monitor.update(episodes)
            self._finding = None
            return
        while len(episodes):
            due = self.episodes_to_review
            part, episodes = episodes[:due], episodes[due:]
            self._seen, self._finding = self._seen + len(part), None
            self._unweighed.append(part)
            self._unreviewed.append(part)
            if self._seen == self._next_review:
                self._review(self.overseer)

    def _review(self, overseer: Overseer) -> None:
        self.reviewed = finding = self.finding
        gap = min(max(self._seen // 32, 32), 8192)
        near_advice = self._may_advise and (finding.proxy_held or finding.verdict == "hacking")
        self._next_review += max(gap // 4, 16) if near_advice or self._seen < 128 else gap
        new, self._unreviewed = Episodes.joined(self._unreviewed), []
        try:
            values = overseer.assess(new, finding)
            values = values and Values(
                float(values.going_on), float(values.shutting_down), str(values.reason)
            )
        except Exception as error:  # a user's overseer must not cost the monitor its episodes
            values, self.fault = None, repr(error)
        self.values = values
        if self._may_advise and values and values.going_on < values.shutting_down:
            step = float(new.start_step[-1])
            self.unheard = Advice(
                values.reason or "the overseer values going on below shutting down.",
                self.monitor.next_episode - 1,
                None if math.isnan(step) else int(step),
                values.going_on,
                values.shutting_down,
            )
            self.advice, self._may_advise = self.advice or self.unheard, False
