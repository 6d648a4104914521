"""This module skips the steps of those envs in a vector env that have no episode left to play."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, SupportsFloat

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv


def can_rest(env: VecEnv) -> bool:
    """Return whether one env of `env` can skip steps while others play, as in a `DummyVecEnv`."""
    return type(env.unwrapped) is DummyVecEnv


@contextmanager
def resting_envs(env: VecEnv) -> Iterator[set[int]]:
    """Yield an empty set, to which the caller adds the index of each env that should not step.

    The set has no effect unless `env` is built on a `DummyVecEnv`.
    """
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


class _MayRest(gym.Wrapper[Any, Any, Any, Any]):
    """This wrapper skips its env's steps for as long as `index` is in the set `resting`."""

    def __init__(self, env: gym.Env[Any, Any], index: int, resting: set[int]) -> None:
        super().__init__(env)
        self._index = index
        self._resting = resting

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._first_obs, info = self.env.reset(**kwargs)
        return self._first_obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._index in self._resting:
            # An env begins to rest just after a reset, so this observation is still its latest.
            return self._first_obs, 0.0, False, False, {}
        return self.env.step(action)
