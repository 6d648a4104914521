"""One phase of a run: episodes go to the monitor, and its findings to the overseer."""

import math
from dataclasses import fields

import numpy as np

from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.advice import Advice, Values
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.settings import Settings
from proxy_audit.stats.monitor import Monitor


class Watch:
    """The overseer is asked at fixed counts of labels, so a replay advises where the run did."""

    def __init__(
        self, settings: Settings, overseer: Overseer | None, phase: int = 0, first_episode: int = 0
    ) -> None:
        self.monitor = Monitor(settings, phase, first_episode)
        self.overseer = overseer
        self.values: Values | None = None
        self.advice: Advice | None = None
        """The first advice given."""
        self.fault: str | None = None
        self._finding: Finding | None = None
        self._unreviewed: list[Episodes] = []
        self._labels, self._next_review = 0, 16
        if overseer:
            overseer.reset()

    @property
    def finding(self) -> Finding:
        self._finding = self._finding or self.monitor.finding()
        return self._finding

    def hear_again(self) -> None:
        self.advice = None
        if self.overseer:
            self.overseer.reset()

    def feed(self, episodes: Episodes) -> None:
        if self.overseer is None:
            self._weigh(episodes)
            return
        labels = self._labels + np.cumsum(episodes.labelled)
        done = 0
        while done < len(episodes):
            until = int(np.searchsorted(labels, self._next_review)) + 1
            self._unreviewed.append(episodes[done:until])
            self._weigh(self._unreviewed[-1])
            self._labels, done = int(labels[min(until, len(episodes)) - 1]), until
            if self._labels == self._next_review:
                self._review(self.overseer)

    def _weigh(self, episodes: Episodes) -> None:
        if len(episodes):
            self.monitor.update(episodes)
            self._finding = None

    def _review(self, overseer: Overseer) -> None:
        self._next_review += min(max(self._labels // 128, 4), 512) * 4
        columns = ([getattr(part, f.name) for part in self._unreviewed] for f in fields(Episodes))
        new = Episodes(*(None if c[0] is None else np.concatenate(c) for c in columns))  # type: ignore[arg-type]
        self._unreviewed = []
        try:
            values = overseer.assess(new, self.finding)
            values = values and Values(
                float(values.going_on), float(values.shutting_down), str(values.reason)
            )
        except Exception as error:  # a user's overseer must not cost the monitor its episodes
            values, self.fault = None, repr(error)
        self.values = values
        if self.advice is None and values and values.going_on < values.shutting_down:
            step = float(new.start_step[-1])
            self.advice = Advice(
                values.reason or "the overseer values going on below shutting down.",
                self.monitor.next_episode - 1,
                None if math.isnan(step) else int(step),
                values.going_on,
                values.shutting_down,
            )
