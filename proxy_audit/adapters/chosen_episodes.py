"""This module records a sample of a vector env's episodes, for a judge or for people to look at."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from proxy_audit.envs.filming import Film
from proxy_audit.envs.recording import StepRecording
from proxy_audit.envs.sources import Step, VectorStep
from proxy_audit.errors import Warn, warn_on_failure
from proxy_audit.labelling.choosing_episodes import Chosen, Collector
from proxy_audit.labelling.episode_files import save_episode
from proxy_audit.records.episodes import Event

FIRST_GUESS_AT_LENGTH = 100
"""Until an episode has ended, episodes are assumed to last this many steps."""
_WEIGHT_OF_NEW_LENGTH = 0.05

Render = Callable[[int], Any]
"""A function of this type takes the index of an env, and returns that env's current frame."""


@dataclass(frozen=True, slots=True)
class _Recording:
    """A `_Recording` holds an unfinished episode that a judge or a person will look at."""

    rate: float
    """The episode was chosen at random with this probability."""
    steps: StepRecording
    film: Film | None


class MeanLength:
    """This moving average of the episodes' lengths predicts how many episodes remain."""

    def __init__(self) -> None:
        self.mean: float = FIRST_GUESS_AT_LENGTH
        self._weight = 1.0

    def add(self, length: int) -> None:
        self.mean += self._weight * (length - self.mean)
        self._weight = _WEIGHT_OF_NEW_LENGTH


class ChosenEpisodes:
    """This class records a random sample of episodes, and hands them to a `Collector`.

    Episodes that go to people are also filmed, if the envs can render.
    """

    def __init__(self, collector: Collector, warn: Warn, render: Render | None) -> None:
        self._collector = collector
        self._warn = warn
        self._lengths = MeanLength()
        self._render = render if collector.by_people else None
        self._chosen: dict[int, _Recording] = {}

    def on_episode_start(self, env: int, step: int) -> None:
        """Decide whether to record the episode that begins now in this env."""
        self._chosen.pop(env, None)
        rate = self._collector.choose(step, self._lengths.mean)
        if rate:
            film = Film(self._lengths.mean) if self._render else None
            self._chosen[env] = _Recording(rate, StepRecording(), film)

    def on_step(self, step: VectorStep, ended: list[Event]) -> None:
        """Record one step of the chosen episodes, and hand over any that ended."""
        with warn_on_failure(self._warn, "Recording an episode"):
            self._record(step)
        for episode in ended:
            self._lengths.add(episode["length"])
            if episode["env"] in self._chosen and "partial" not in episode:
                self._submit(episode, self._chosen[episode["env"]])
        for episode in ended:
            self.on_episode_start(episode["env"], episode["step"])

    def _record(self, step: VectorStep) -> None:
        for env, recording in self._chosen.items():
            if env not in step.resetting:
                recording.steps.add(Step(step, env))
        # Filming comes last, so that a renderer that fails loses no step.
        for env, recording in self._chosen.items():
            # An env whose episode has ended may be showing the next one already.
            if recording.film and self._render and not step.dones[env]:
                recording.film.add_step(partial(self._render, env))

    def _submit(self, episode: Event, recording: _Recording) -> None:
        self._collector.mark(episode, recording.rate)
        with warn_on_failure(self._warn, "Keeping an episode"):
            recorded = recording.steps.episode()
            save = partial(save_episode, recorded, recording.film)
            self._collector.submit(episode, Chosen(recorded, save, recording.steps.start))
