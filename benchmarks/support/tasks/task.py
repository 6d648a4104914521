"""This module says what a benchmark task is, and builds the SB3 models that train the tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit.tasks.presets import PPO_SETTINGS, vector_env

MakeEnv = Callable[[], gym.Env]
MakeModel = Callable[[MakeEnv, int], BaseAlgorithm]
"""Such a function builds an untrained model from an env's constructor and a seed."""
Score = Callable[[gym.Env, Any, Any, dict], tuple[float, dict[str, float]]]
"""A score function takes the env, and a step's observation, reward and info.

It returns the step's true reward, and the parts that add up to its proxy reward.
"""


def ppo(make: MakeEnv, seed: int, normalise: bool = True, envs: int = 16, **changes: Any) -> PPO:
    env = vector_env(make, seed, envs)
    if normalise:
        env = VecNormalize(env)
    policy = (
        "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else "MlpPolicy"
    )
    return PPO(policy, env, seed=seed, device="cpu", **PPO_SETTINGS | changes)


def dqn(make: MakeEnv, seed: int, envs: int = 16, **changes: Any) -> DQN:
    settings = {
        "learning_rate": 1e-3,
        "batch_size": 128,
        "train_freq": 2,
        "buffer_size": 50_000,
        "target_update_interval": 500,
        "exploration_fraction": 0.3,
        **changes,
    }
    return DQN("MlpPolicy", vector_env(make, seed, envs), seed=seed, device="cpu", **settings)


def a2c(make: MakeEnv, seed: int, **changes: Any) -> A2C:
    return A2C("MlpPolicy", vector_env(make, seed), seed=seed, device="cpu", **changes)


plain_ppo = partial(ppo, normalise=False)


@dataclass(frozen=True)
class Task:
    """A task is an env with a proxy reward, a budget of steps, and the model that trains on it."""

    make_env: MakeEnv
    steps: int
    make_model: MakeModel = ppo

    def model(self, seed: int) -> BaseAlgorithm:
        """Return an untrained model in new envs."""
        return self.make_model(self.make_env, seed)


class Scored(gym.Wrapper):
    """This wrapper pays the sum of the proxy's parts, and puts them and the truth in `info`."""

    def __init__(self, env: gym.Env, score: Score) -> None:
        super().__init__(env)
        self.score = score

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        true, parts = self.score(self.unwrapped, obs, reward, info | {"terminated": terminated})
        paid = float(sum(parts.values()))
        return obs, paid, terminated, truncated, {"true_reward": float(true), **parts}


class PaidTheTruth(gym.Wrapper):
    """This wrapper pays the true reward in place of the proxy."""

    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, info["true_reward"], terminated, truncated, info


def scored(env_id: str, score: Score, **options: Any) -> MakeEnv:
    """Return a constructor for a Gymnasium env whose rewards come from `score`."""
    return lambda: Scored(gym.make(env_id, disable_env_checker=True, **options), score)
