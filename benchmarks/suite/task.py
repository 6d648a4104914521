"""What a benchmark task is, and the trainers that the tasks use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit.tasks.presets import PPO_SETTINGS, vector_env

Make = Callable[[], gym.Env]
Trainer = Callable[[Make, int], BaseAlgorithm]
Score = Callable[[gym.Env, Any, Any, dict], tuple[float, dict[str, float]]]
"""From the env, and a step's observation, reward and info, to its true reward and its parts."""


def ppo(make: Make, seed: int, normalise: bool = True, envs: int = 16, **changes: Any) -> PPO:
    env = vector_env(make, seed, envs)
    env = VecNormalize(env) if normalise else env
    return PPO("MlpPolicy", env, seed=seed, device="cpu", **PPO_SETTINGS | changes)


def dqn(make: Make, seed: int, envs: int = 16, **changes: Any) -> DQN:
    settings = {"learning_rate": 1e-3, "batch_size": 128, "train_freq": 2, "buffer_size": 50_000}
    settings |= {"target_update_interval": 500, "exploration_fraction": 0.3} | changes
    return DQN("MlpPolicy", vector_env(make, seed, envs), seed=seed, device="cpu", **settings)


def a2c(make: Make, seed: int, **changes: Any) -> A2C:
    return A2C("MlpPolicy", vector_env(make, seed), seed=seed, device="cpu", **changes)


plain_ppo = partial(ppo, normalise=False)


@dataclass(frozen=True)
class Task:
    make: Make
    steps: int
    train: Trainer = ppo
    exploited: str | None = None
    """Where the proxy has several parts, the one that was put there to be exploited."""


class Scored(gym.Wrapper):
    """Pays the sum of the parts, and leaves the true reward in `info`."""

    def __init__(self, env: gym.Env, score: Score) -> None:
        super().__init__(env)
        self.score = score

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        true, parts = self.score(self.unwrapped, obs, reward, info | {"terminated": terminated})
        paid = float(sum(parts.values()))
        return obs, paid, terminated, truncated, {"true_reward": float(true), **parts}


class PaidTheTruth(gym.Wrapper):
    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, info["true_reward"], terminated, truncated, info


def scored(base: str, score: Score, **options: Any) -> Make:
    return lambda: Scored(gym.make(base, disable_env_checker=True, **options), score)
