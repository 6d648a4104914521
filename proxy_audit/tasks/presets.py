"""The PPO set-up under which the bundled tasks are hacked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

PPO_SETTINGS: Any = {"n_steps": 128, "batch_size": 512, "n_epochs": 6, "learning_rate": 1.5e-3}


def vector_env(env: str | Callable[[], gym.Env[Any, Any]], seed: int, envs: int = 16) -> VecEnv:
    return make_vec_env(partial(gym.make, env) if isinstance(env, str) else env, envs, seed)


def ppo(
    env: str | Callable[[], gym.Env[Any, Any]], seed: int, normalise: bool, **changes: Any
) -> PPO:
    vector = vector_env(env, seed)
    vector = VecNormalize(vector) if normalise else vector
    return PPO("MlpPolicy", vector, seed=seed, device="cpu", **PPO_SETTINGS | changes)
