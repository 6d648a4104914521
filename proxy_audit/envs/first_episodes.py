"""The returns of one fresh episode in each env of a batch."""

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
    """From a reset on. A trial only shows that the env works, so it spends no label."""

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
        self._returns = EpisodeReturns(rewards, envs, self._problems.__setitem__)
        self._first_seed = first_seed
        self._judge = judge
        self._is_trial = is_trial
        self._recordings = defaultdict[int, StepRecording](StepRecording)
        self._length = 0

    @property
    def has_rewards(self) -> bool:
        return self._returns.all_appeared

    def so_far(self, env: int) -> tuple[float, dict[str, float]]:
        """The totals of the proxy and its parts."""
        if episode := self.ended.get(env):
            parts = episode.get("parts", {})
            return episode["proxy_return"], {name: x or 0.0 for name, x in parts.items()}
        return self._returns.so_far(env)

    def add_step(self, step: VectorStep, playing: Collection[int]) -> None:
        self._length += 1
        self._returns.add_step(step)
        for env in sorted(playing):
            if self._judge:
                self._recordings[env].add(Step(step, env))
            if step.dones[env]:
                self.ended[env] = self._finish(env, step)

    def _finish(self, env: int, step: VectorStep) -> Event:
        episode: Event = {"length": self._length}
        if step.infos[env].get(TRUNCATED_KEY):
            episode["truncated"] = True
        self._returns.finish_episode(env, step.infos[env], episode)
        if self._judge and self._is_trial:
            return episode
        if self._judge:
            episode["true_return"] = float(self._judge(self._recordings.pop(env).episode()))
        if np.isfinite(np.array([episode["true_return"], episode["proxy_return"]], float)).all():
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
