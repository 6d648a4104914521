"""This module holds the ways in which a user can say where a reward is read from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

import gymnasium as gym

from proxy_audit.errors import SetUpError

Infos = Sequence[dict[str, Any]]
TRUNCATED_KEY = "TimeLimit.truncated"
"""SB3 sets this key in the last `info` of an episode that the time limit has ended."""
TOTAL_SUFFIX = "_so_far"
"""`RecordTrueReward` adds this suffix to its `info` key to store the episode's total so far."""
EPISODE_SUFFIX = "_episode"
"""`RecordTrueReward` adds this suffix to its `info` key to store the episode's number."""


class Unavailable(SetUpError):
    """This error says that a reward function has asked for something that the env does not give."""


@dataclass(frozen=True)
class AtEnd:
    """`AtEnd(key)` takes an episode's return from `info[key]` on its last step, with no summing."""

    key: str


@dataclass(slots=True)
class VectorStep:
    """A `VectorStep` holds one step of every env in a vector env, before any normalisation.

    Actions and observations are needed only if a function computes a reward or scores an episode.
    """

    infos: Infos
    rewards: list[float]
    dones: Any
    actions: Any = None
    obs: Any = None
    next_obs: Any = None
    last_obs: dict[int, Any] | None = None
    """This maps each env whose episode ended to its final observation, which `next_obs` lacks."""
    resetting: Sequence[int] = ()
    """These envs spent this step on a reset or were idle, so their rewards on it do not count."""
    why_no_next_obs: str | None = None
    """If `next_obs` may hold a reset's observation in place of a step's, this says why."""


def row_of(values: Any, env: int) -> Any:
    """Return one env's share of a batch, which may be an array, or a dict or a tuple of arrays."""
    if isinstance(values, dict):
        return {key: row_of(each, env) for key, each in values.items()}
    if isinstance(values, tuple):
        return tuple(row_of(each, env) for each in values)
    return values[env]


class Step:
    """A reward function receives a `Step`, which is one step of one env. Treat it as read-only.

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
        return row_of(self._step.obs, self.env)

    @property
    def action(self) -> Any:
        """Return the action as the env received it, which is after any clipping."""
        return row_of(self._step.actions, self.env)

    @property
    def next_obs(self) -> Any:
        """Return the observation after this step, and before any reset that follows it."""
        if self._step.last_obs and self.env in self._step.last_obs:
            return self._step.last_obs[self.env]
        if self._step.why_no_next_obs:
            raise Unavailable(f"cannot read step.next_obs. {self._step.why_no_next_obs}")
        return row_of(self._step.next_obs, self.env)

    @property
    def done(self) -> bool:
        return bool(self._step.dones[self.env])

    @property
    def truncated(self) -> bool:
        return self.done and bool(self.info.get(TRUNCATED_KEY))


Source = str | AtEnd | Callable[[Step], Any]
"""A source gives a reward: an `info` key to sum, an `AtEnd`, or a function of each `Step`."""


class RecordTrueReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """This wrapper copies the env's reward into `info[key]`. Put it inside your shaping wrappers.

    It also writes the episode's running total into `info`. The return therefore stays exact under
    frame skip and action repeat, which keep only the last `info`.
    """

    def __init__(self, env: gym.Env[Any, Any], key: str = "true_reward") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        super().__init__(env)
        count = getattr(env.unwrapped, "num_envs", 1)
        if count > 1:
            raise SetUpError(
                f"RecordTrueReward wraps one env, and this is a batch of {count}. "
                f"Put a tensor with each env's true reward in info[{key!r}] instead."
            )
        self._keys = key, key + TOTAL_SUFFIX, key + EPISODE_SUFFIX
        self._total = 0.0
        self._episode = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._total = 0.0
        self._episode += 1
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        key, total, episode = self._keys
        self._total += float(reward)
        info = {**info, key: float(reward), total: self._total, episode: self._episode}
        return obs, reward, terminated, truncated, info
