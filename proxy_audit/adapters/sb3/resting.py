"""Sparing the steps of those envs in a batch that have no episode left to play."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsFloat

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


class _MayRest(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], index: int, resting: set[int]) -> None:
        super().__init__(env)
        self._index = index
        self._resting = resting

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._first_obs, info = self.env.reset(**kwargs)
        return self._first_obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._index in self._resting:  # it has just been reset, by us or at its episode's end
            return self._first_obs, 0.0, False, False, {}
        return self.env.step(action)


def can_rest(env: VecEnv) -> bool:
    """Any other kind of vector env steps all of its envs together."""
    return type(env.unwrapped) is DummyVecEnv


@contextmanager
def resting_envs(env: VecEnv) -> Iterator[set[int]]:
    """Where that is possible, an env is not stepped while its index is in the set."""
    base: Any = env.unwrapped
    resting = set[int]()
    if not can_rest(env):
        yield resting
        return
    envs = base.envs
    base.envs = [_MayRest(each, index, resting) for index, each in enumerate(envs)]
    try:
        yield resting
    finally:
        base.envs = envs
