"""Recording the steps of those episodes that are chosen for a label."""

from collections.abc import Callable
from functools import partial
from typing import Any

from proxy_audit.core.labels.collector import LabelCollector
from proxy_audit.core.recorder import Recorder
from proxy_audit.integrations.gymnasium.recording import StepRecording
from proxy_audit.integrations.gymnasium.sources import Step, VectorStep
from proxy_audit.records.episodes import Event
from proxy_audit.storage.episodes import Film, save_episode

Render = Callable[[int], Any]
"""Gives the current frame of one env."""


class ChosenEpisodes:
    """The episodes under way that are to get a label. Those for people are also filmed."""

    def __init__(self, labels: LabelCollector, recorder: Recorder, render: Render | None) -> None:
        self._labels, self._recorder = labels, recorder
        self._render = render if labels.by_people else None
        self._chosen: dict[int, tuple[float, StepRecording, Film | None]] = {}

    def on_episode_start(self, env: int, step: int) -> None:
        self._chosen.pop(env, None)
        if rate := self._labels.choose(step):
            self._chosen[env] = rate, StepRecording(), Film() if self._render else None

    def on_step(self, step: VectorStep, ended: list[Event]) -> None:
        with self._recorder.warn_on_failure("Recording an episode"):
            for env, (_, steps, _) in self._chosen.items():
                if env not in step.resetting:
                    steps.add(Step(step, env))
            for env, (_, _, film) in self._chosen.items():  # last, so that a failure loses no step
                if film and self._render and not step.dones[env]:  # or it may show the next episode
                    film.add_step(partial(self._render, env))
        for episode in ended:
            self._labels.see(episode["proxy_return"], episode["length"])
            if episode["env"] in self._chosen and "partial" not in episode:
                episode["label_rate"], steps, film = self._chosen[episode["env"]]
                with self._recorder.warn_on_failure("Keeping an episode for its label"):
                    recorded = steps.episode()
                    self._labels.submit(episode, recorded, partial(save_episode, recorded, film))
        for episode in ended:
            self.on_episode_start(episode["env"], episode["step"])
