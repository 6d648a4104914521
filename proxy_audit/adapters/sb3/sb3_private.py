"""This module gathers our uses of SB3's private names, so that an upgrade breaks only one file.

SB3 has no public way to do these things, and tests/integration/test_private_names.py checks each
function. The `portable` folder cannot import this module, and so keeps its own few uses.
Importing this module raises an error if a name that either of them needs is missing.
"""

from typing import Any

import cloudpickle
from gymnasium import spaces
from stable_baselines3 import A2C
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import recursive_getattr
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her import HerReplayBuffer

from proxy_audit.private_names import require_names

ENV_STATE = ("_last_obs", "_last_original_obs", "_last_episode_starts")
"""These attributes of an SB3 model hold the latest observations and episode starts of its envs."""


def require_private_names() -> None:
    """Raise a `SetUpError` if SB3 or cloudpickle lacks a private name that we use."""
    # Most of the names are attributes of instances. These two have no networks, and cost nothing.
    model = A2C("MlpPolicy", None, device="cpu", _init_setup_model=False)  # type: ignore[arg-type]
    goal = spaces.Discrete(1)
    buffer = HerReplayBuffer(1, spaces.Dict(goal=goal), goal, None, "cpu")  # type: ignore[arg-type]
    of_models = [*ENV_STATE, "_n_updates", "_num_timesteps_at_start", "_wrap_env", "_setup_model"]
    require_names("stable-baselines3", model, of_models)
    require_names("stable-baselines3", buffer, ["_current_ep_start"])
    class_makers = ["cloudpickle._make_skeleton_class", "cloudpickle._make_skeleton_enum"]
    require_names("cloudpickle", cloudpickle, [*class_makers, "cloudpickle.subimport"])


require_private_names()


def last_observation(model: BaseAlgorithm) -> Any:
    """Return the observations on which the model will act next, or None before a reset."""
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


def named_for_loading(model: BaseAlgorithm, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return saved state dicts under the names that the model's `set_parameters` expects.

    A compiled network's weights load only with torch's prefix, which SB3 may not have saved.
    """
    prefix = "_orig_mod."
    named = dict(parameters)
    for name, weights in parameters.items():
        if hasattr(recursive_getattr(model, name), "_orig_mod"):
            named[name] = {prefix + key.removeprefix(prefix): x for key, x in weights.items()}
    return named


def forget_episodes(buffer: HerReplayBuffer) -> None:
    """Clear a HER buffer's index of episodes, which the buffer's own `reset` leaves behind."""
    for index in (buffer.ep_start, buffer.ep_length, buffer._current_ep_start):
        index[:] = 0


def saved_updates(data: dict[str, Any]) -> int:
    """Return how many updates a saved model has had. `data` is the JSON in the model's .zip."""
    return data.get("_n_updates", 0)


def saved_step_at_start(data: dict[str, Any]) -> int:
    """Return the step at which a saved model's last call of `learn()` began.

    `data` is the JSON in the model's .zip.
    """
    return data.get("_num_timesteps_at_start") or 0


def saved_under_normaliser(data: dict[str, Any]) -> bool | None:
    """Return whether a saved model trained under `VecNormalize`, or None if that is unknown.

    `data` is the JSON in the model's .zip. Only an on-policy model reveals the answer. Such a model
    stores an unnormalised copy of its last observation if and only if it has a normaliser.
    """
    if "gae_lambda" in data and data.get("_last_obs") and "_last_original_obs" in data:
        return data["_last_original_obs"] is not None
    return None
