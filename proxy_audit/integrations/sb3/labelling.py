"""Recording the steps of those episodes that are chosen for a label."""

from functools import partial
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from proxy_audit.core.labels.collector import LabelCollector
from proxy_audit.core.recorder import Recorder
from proxy_audit.integrations.gymnasium.recording import StepRecording
from proxy_audit.integrations.gymnasium.sources import Step, VectorStep
from proxy_audit.records.episodes import Event
from proxy_audit.storage.episodes import Film


def render(env: VecEnv, index: int) -> Any:
    return env.env_method("render", indices=[index])[0]


class ChosenEpisodes:
    """The episodes under way that are to get a label. Those for people are also filmed."""

    def __init__(self, env: VecEnv, labels: LabelCollector, recorder: Recorder) -> None:
        self._env, self._labels, self._recorder = env, labels, recorder
        self._films = labels.by_people and env.render_mode == "rgb_array"
        self._chosen: dict[int, tuple[float, StepRecording, Film | None]] = {}

    def on_episode_start(self, env: int, step: int) -> None:
        self._chosen.pop(env, None)
        if rate := self._labels.choose(step):
            self._chosen[env] = rate, StepRecording(), Film() if self._films else None

    def on_step(self, step: VectorStep, ended: list[Event]) -> None:
        with self._recorder.warn_on_failure("Recording an episode"):
            for env, (_, steps, film) in self._chosen.items():
                steps.add(Step(step, env))
                if film and not step.dones[env]:  # else the env shows the next episode
                    film.add_step(partial(render, self._env, env))
        for episode in ended:
            self._labels.see(episode)
            if episode["env"] in self._chosen and "partial" not in episode:
                episode["label_rate"], steps, film = self._chosen[episode["env"]]
                with self._recorder.warn_on_failure("Keeping an episode for its label"):
                    self._labels.submit(episode, steps.episode(), film)
        for episode in ended:
            self.on_episode_start(episode["env"], episode["step"])
