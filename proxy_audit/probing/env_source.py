"""This module makes the envs for a probe, from any form that `eval_env` may take."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from proxy_audit.adapters.sb3.eval_env import EvalEnv, env_name, made_by_user
from proxy_audit.envs.sources import TRUNCATED_KEY, row_of
from proxy_audit.envs.vec_layers import copy_over, layers
from proxy_audit.probing.policy_kinds import Env


@dataclass(frozen=True)
class EnvSource:
    """An `EnvSource` gives a probe its envs.

    Copies are made only if the user gave an id or a function, since a simulator may hold a port or
    a licence.
    """

    make: Callable[[], Env]
    makes_copies: bool
    name: str
    registration: EnvSpec | None = None
    """Another process registers this first, as it may not import the module that did."""

    @classmethod
    def of(cls, given: EvalEnv) -> "EnvSource":
        make, first = made_by_user(given, "env")
        if isinstance(first, VecEnv):
            only = _one_of(first)
            return cls(lambda: only, False, env_name(first) or "env")
        spec = first.unwrapped.spec
        name = spec.id if spec else type(first.unwrapped).__name__
        second = make() if make else first
        if make is None or second.unwrapped is first.unwrapped:
            return cls(lambda: first, False, name)
        first.close()
        second.close()
        return cls(make, True, name, gym.registry.get(name))

    @contextmanager
    def borrowed(self) -> Iterator[Env]:
        """Yield an env for a `with` block, and close it afterwards unless it is the user's own."""
        env = self.new()
        try:
            yield env
        finally:
            if self.makes_copies:
                env.close()

    def new(self) -> Env:
        if self.registration:
            gym.registry.setdefault(self.registration.id, self.registration)
        return self.make()


def _one_of(vector: VecEnv) -> Env:
    """Return the first env of a vector env, with raw observations and rewards."""
    wrappers = [each for each in layers(vector) if not isinstance(each, VecNormalize)]
    raw = vector.unwrapped
    if isinstance(raw, DummyVecEnv) and not wrappers:
        return raw.envs[0]
    for wrapper in wrappers:
        raw = copy_over(raw, wrapper)
    return _FirstOfVector(raw)


class _FirstOfVector(gym.Env[Any, Any]):
    """This env shows the first env of a vector env. The others take the same actions unseen."""

    def __init__(self, vector: VecEnv) -> None:
        self._vector = vector
        self.observation_space = vector.observation_space
        self.action_space = vector.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._vector.seed(seed)
        return row_of(self._vector.reset(), 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        all_obs, rewards, dones, infos = self._vector.step(
            np.array([action] * self._vector.num_envs)
        )
        info = infos[0]
        truncated = bool(dones[0] and info.get(TRUNCATED_KEY))
        obs = info["terminal_observation"] if dones[0] else row_of(all_obs, 0)
        return obs, float(rewards[0]), bool(dones[0]) and not truncated, truncated, info
