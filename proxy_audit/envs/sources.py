"""The ways of naming a reward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium as gym

Infos = Sequence[dict[str, Any]]
TRUNCATED_KEY = "TimeLimit.truncated"
"""SB3's mark in the last info of an episode that the time limit ended."""


@dataclass(frozen=True)
class AtEnd:
    """An `info` key whose value on the episode's last step is the return."""

    key: str


@dataclass(slots=True)
class VectorStep:
    """One step of every env, before normalisation. Only functions need more than the first two."""

    infos: Infos
    rewards: list[float]
    dones: Any
    actions: Any = None
    obs: Any = None
    next_obs: Any = None
    last_obs: dict[int, Any] | None = None
    """Of the envs whose episode ended; their `next_obs` belongs to the next episode."""
    resetting: Sequence[int] = ()
    """The envs that spent this step on a reset. Their info is empty and their reward is 0."""


def _row(values: Any, env: int) -> Any:
    if isinstance(values, dict):
        return {key: _row(each, env) for key, each in values.items()}
    return tuple(_row(each, env) for each in values) if isinstance(values, tuple) else values[env]


class Step:
    """One step of one env, as a reward function receives it. Treat it as read-only.

    It has `obs`, `action`, `reward`, `next_obs`, `done`, `truncated`, `info` and the `env`'s index,
    all before normalisation.
    """

    __slots__ = ("_step", "env", "info", "reward")

    def __init__(self, batch: VectorStep, env: int) -> None:
        self._step = batch
        self.env = env
        self.info = batch.infos[env]
        self.reward = batch.rewards[env]

    @property
    def obs(self) -> Any:
        return _row(self._step.obs, self.env)

    @property
    def action(self) -> Any:
        """As the env received it, so after clipping."""
        return _row(self._step.actions, self.env)

    @property
    def next_obs(self) -> Any:
        """On the last step, the episode's final observation."""
        if self._step.last_obs and self.env in self._step.last_obs:
            return self._step.last_obs[self.env]
        return _row(self._step.next_obs, self.env)

    @property
    def done(self) -> bool:
        return bool(self._step.dones[self.env])

    @property
    def truncated(self) -> bool:
        return self.done and bool(self.info.get(TRUNCATED_KEY))


Source = str | AtEnd | Callable[[Step], Any]


TOTAL_SUFFIX = "_so_far"
EPISODE_SUFFIX = "_episode"


class RecordTrueReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Copies the reward at this depth into `info`. Put it inside your shaping wrappers.

    It also carries the running total, so the return stays exact under frame skip and action
    repeat, which keep only the last `info`.
    """

    def __init__(self, env: gym.Env[Any, Any], key: str = "true_reward") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        super().__init__(env)
        self._keys = key, key + TOTAL_SUFFIX, key + EPISODE_SUFFIX
        self._total = 0.0
        self._episode = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._total = 0.0
        self._episode = self._episode + 1
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        key, total, episode = self._keys
        self._total += float(reward)
        info = {**info, key: float(reward), total: self._total, episode: self._episode}
        return obs, reward, terminated, truncated, info
