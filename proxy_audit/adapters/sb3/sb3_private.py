"""This module holds every private name of SB3 that we use outside a promoted model's own code.

SB3 has no public way to do these things. tests/integration/test_private_names.py checks each.
"""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

ENV_STATE = ("_last_obs", "_last_original_obs", "_last_episode_starts")
"""These attributes of a model hold the state of its envs."""


def last_observation(model: BaseAlgorithm) -> Any:
    return model._last_obs


def forget_last_observation(model: BaseAlgorithm) -> None:
    """Make the next `learn()` reset the envs, even if it does not reset the step count."""
    model._last_obs = None


def all_episodes_start(model: BaseAlgorithm) -> bool:
    """Return whether every env of an on-policy model is at the start of an episode."""
    return model._last_episode_starts is not None and bool(model._last_episode_starts.all())


def wrapped_as_for_training(env: Any, verbose: int = 0) -> VecEnv:
    """Return the env as a model would wrap it: vectorised, and with images channel first."""
    return BaseAlgorithm._wrap_env(env, verbose)


def reinitialise(model: BaseAlgorithm) -> None:
    """Give the model new, untrained networks."""
    model._setup_model()


def forget_episodes(buffer: HerReplayBuffer) -> None:
    """Clear the index of episodes, which the buffer's own `reset` leaves behind."""
    for index in (buffer.ep_start, buffer.ep_length, buffer._current_ep_start):
        index[:] = 0


# The `data` of a saved model is a dict of its attributes.


def saved_updates(data: dict[str, Any]) -> int:
    return data.get("_n_updates", 0)


def saved_step_at_start(data: dict[str, Any]) -> int:
    """Return the step at which the call of `learn()` that saved the model began."""
    return data.get("_num_timesteps_at_start") or 0


def saved_under_normaliser(data: dict[str, Any]) -> bool | None:
    """Return whether an on-policy model trained under VecNormalize, or None if nothing tells.

    Such a model keeps an unnormalised observation only if it has a normaliser.
    """
    if "gae_lambda" in data and data.get("_last_obs") and "_last_original_obs" in data:
        return data["_last_original_obs"] is not None
    return None
