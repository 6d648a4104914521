"""This module builds PPO with the settings under which it hacks the bundled tasks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

PPO_SETTINGS: Any = {"n_steps": 128, "batch_size": 512, "n_epochs": 6, "learning_rate": 1.5e-3}


def vector_env(env: str | Callable[[], gym.Env[Any, Any]], seed: int, envs: int = 16) -> VecEnv:
    """Return an SB3 vector env, given a Gymnasium id or a function that makes one env."""
    make = partial(gym.make, env) if isinstance(env, str) else env
    return make_vec_env(make, envs, seed)


def ppo(
    env: str | Callable[[], gym.Env[Any, Any]], seed: int, normalise: bool, **changes: Any
) -> PPO:
    """Return an untrained PPO model on 16 copies of the env. `changes` override PPO settings."""
    vector = vector_env(env, seed)
    if normalise:
        vector = VecNormalize(vector)
    settings = PPO_SETTINGS | changes
    return PPO("MlpPolicy", vector, seed=seed, device="cpu", **settings)
