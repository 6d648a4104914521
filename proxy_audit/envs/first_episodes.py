"""This module sums the returns of evaluation episodes. Each env of a vector env plays just one."""

from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np

from proxy_audit.envs.recording import StepRecording
from proxy_audit.envs.returns import EpisodeReturns, MissingSource
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.sources import TRUNCATED_KEY, Step, VectorStep
from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import Event
from proxy_audit.records.labels import RecordedEpisode


class FirstEpisodes:
    """This class follows the first episode that each env of a vector env plays after a reset.

    Args:
        rewards: Where the proxy and the true reward are read from.
        envs: The number of envs.
        first_seed: The seed of the first env. Each further env has the next seed.
        judge: A costly function that gives a whole episode's true return, if there is one.
        is_trial: Whether the episodes only test that the env works. The judge is then not called.

    Attributes:
        ended: The episodes that have ended, by the index of their env.
        part_names: The names of the proxy's parts, which follow as more are found.
    """

    def __init__(
        self,
        rewards: RewardSources,
        envs: int,
        first_seed: int,
        judge: Callable[[RecordedEpisode], float] | None,
        is_trial: bool,
    ) -> None:
        self.ended: dict[int, Event] = {}
        self._problems: dict[int, str] = {}
        self._returns = EpisodeReturns(rewards, envs, self._note_problem)
        self.part_names = self._returns.part_names
        self._needed = ["proxy_return"] + ["true_return"] * rewards.has_true_returns
        self._first_seed = first_seed
        self._judge = judge
        self._is_trial = is_trial
        self._recordings = defaultdict[int, StepRecording](StepRecording)
        self._length = 0

    @property
    def has_rewards(self) -> bool:
        """Return whether the envs have given the proxy and the true reward at least once."""
        return self._returns.all_appeared

    def so_far(self, env: int) -> tuple[float, dict[str, float]]:
        """Return the proxy reward of one env's episode so far: its total, and its parts by name."""
        if episode := self.ended.get(env):
            parts = episode.get("parts", {})
            return episode["proxy_return"], {name: x or 0.0 for name, x in parts.items()}
        return self._returns.so_far(env)

    def add_step(self, step: VectorStep, playing: Collection[int]) -> None:
        """Add one step of all the envs. `playing` lists the envs still in their first episode."""
        self._length += 1
        self._returns.add_step(step)
        for env in sorted(playing):
            if self._judge:
                self._recordings[env].add(Step(step, env))
            if step.dones[env]:
                self.ended[env] = self._finish(env, step)

    def _note_problem(self, argument: str, env: int, problem: str) -> None:
        self._problems[env] = problem

    def _finish(self, env: int, step: VectorStep) -> Event:
        """Return the episode that just ended in `env`. Raise if it has no proxy or true return.

        A trial that would need the judge is returned without that check.
        """
        episode: Event = {"length": self._length}
        if step.infos[env].get(TRUNCATED_KEY):
            episode["truncated"] = True
        self._returns.finish_episode(env, step.infos[env], episode)
        if self._judge and self._is_trial:
            return episode
        if self._judge:
            recorded = self._recordings.pop(env).episode()
            episode["true_return"] = float(self._judge(recorded))
        returns = np.array([episode[name] for name in self._needed], float)
        if np.isfinite(returns).all():
            return episode
        try:
            self._returns.require_sources()
        except MissingSource as error:
            raise MissingSource(f"In eval_env, {error}") from None
        raise AuditError(
            f"The fresh episode with seed {self._first_seed + env} has no usable return: "
            f"{self._problems.get(env, 'none was given')}. Fresh episodes need both returns "
            "every time. If the env cannot give them, pass eval_budget=0."
        )
