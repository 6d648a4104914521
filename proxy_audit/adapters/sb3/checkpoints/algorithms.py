"""This module works out which algorithm saved an SB3 checkpoint.

SB3 does not store the algorithm's name, but each algorithm saves some settings that others lack.
"""

from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError

Algorithm = type | str | None
"""An algorithm is a class, a name such as "ppo", "module:Class", or None to have it detected."""

_TELLING_SETTINGS = {
    "sb3_contrib:ARS": {"n_delta"},
    "sb3_contrib:TRPO": {"cg_max_steps"},
    "sb3_contrib:TQC": {"top_quantiles_to_drop_per_net"},
    "sb3_contrib:QRDQN": {"n_quantiles", "exploration_rate"},
    "sb3_contrib:CrossQ": {"target_entropy", "policy_delay"},
    "stable_baselines3:PPO": {"clip_range"},
    "stable_baselines3:DQN": {"exploration_rate"},
    "stable_baselines3:SAC": {"target_entropy"},
    "stable_baselines3:TD3": {"policy_delay"},
    "stable_baselines3:A2C": {"gae_lambda"},
}
"""A checkpoint is taken to be of the first algorithm here whose listed settings it all contains."""
_TELLING_PACKAGES = {"sb3_contrib:MaskablePPO": "maskable", "sb3_contrib:RecurrentPPO": "recurrent"}
"""These algorithms save PPO's settings, so each is known by its policy's or buffer's package."""
_DDPG = "stable_baselines3:DDPG"
_BY_NAME = {
    name.partition(":")[2].lower(): name for name in (*_TELLING_SETTINGS, *_TELLING_PACKAGES, _DDPG)
}
_BY_NAME["ppo_lstm"] = _BY_NAME["recurrentppo"]  # This is rl-zoo3's name for it.
_HOW = f"Pass algorithm: a class, 'module:Class', or one of {', '.join(sorted(_BY_NAME))}."


def algorithm_name(given: Algorithm, data: dict[str, Any], path: Path) -> str:
    """Return a checkpoint's algorithm as "module:Class".

    `given` is the user's choice. If that is None, the algorithm is recognised from `data`, the JSON
    in the checkpoint's .zip.
    """
    if isinstance(given, type):
        return f"{given.__module__}:{given.__qualname__}"
    if given is None:
        return _recognised(data, path)
    if isinstance(given, str) and (":" in given or given.lower() in _BY_NAME):
        return _BY_NAME.get(given.lower(), given)
    raise AuditError(f"{given!r:.80} is no algorithm that is known. {_HOW}")


def _recognised(data: dict[str, Any], path: Path) -> str:
    """Return the algorithm that the settings in a checkpoint's JSON `data` point to, or raise."""
    policy_module = _module_of(data, "policy_class")
    modules = [policy_module, _module_of(data, "rollout_buffer_class")]
    name = next((name for name, keys in _TELLING_SETTINGS.items() if keys <= data.keys()), None)
    if name is None or policy_module.startswith("sbx."):
        raise AuditError(f"{path} does not show which algorithm saved it. {_HOW}")
    for variant, package in _TELLING_PACKAGES.items():
        if any(module.startswith(f"sb3_contrib.common.{package}.") for module in modules):
            return variant
    is_ddpg = name.endswith("TD3") and data["policy_delay"] == 1 and not data["target_noise_clip"]
    return _DDPG if is_ddpg else name


def _module_of(data: dict[str, Any], attribute: str) -> str:
    """Return the module of the class that a checkpoint's JSON `data` holds under `attribute`."""
    described = data.get(attribute) or {}
    return str(described.get("__module__"))
