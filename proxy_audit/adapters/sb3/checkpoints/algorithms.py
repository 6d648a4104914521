"""Which algorithm saved a checkpoint. SB3 does not store that, but each leaves its own settings."""

from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError

Algorithm = type | str | None
"""A class, a name such as "ppo", "module:Class", or None to tell it from the file."""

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
"""The first whose settings are all there is the one."""
_TELLING_PACKAGES = {"sb3_contrib:MaskablePPO": "maskable", "sb3_contrib:RecurrentPPO": "recurrent"}
"""These have PPO's settings, but a policy or a buffer from a package of their own."""
_DDPG = "stable_baselines3:DDPG"
_BY_NAME = {
    name.partition(":")[2].lower(): name for name in (*_TELLING_SETTINGS, *_TELLING_PACKAGES, _DDPG)
}
_BY_NAME["ppo_lstm"] = _BY_NAME["recurrentppo"]  # as rl-zoo3 calls it
_HOW = f"Pass algorithm: a class, 'module:Class', or one of {', '.join(sorted(_BY_NAME))}."


def algorithm_name(given: Algorithm, data: dict[str, Any], path: Path) -> str:
    """As "module:Class"."""
    if isinstance(given, type):
        return f"{given.__module__}:{given.__qualname__}"
    if given is None:
        return _recognised(data, path)
    if isinstance(given, str) and (":" in given or given.lower() in _BY_NAME):
        return _BY_NAME.get(given.lower(), given)
    raise AuditError(f"{given!r:.80} is no algorithm that is known. {_HOW}")


def _recognised(data: dict[str, Any], path: Path) -> str:
    classes = (data.get(name) or {} for name in ("policy_class", "rollout_buffer_class"))
    modules = [str(each.get("__module__")) for each in classes]
    name = next((name for name, keys in _TELLING_SETTINGS.items() if keys <= data.keys()), None)
    if name is None or modules[0].startswith("sbx."):
        raise AuditError(f"{path} does not show which algorithm saved it. {_HOW}")
    for variant, package in _TELLING_PACKAGES.items():
        if any(module.startswith(f"sb3_contrib.common.{package}.") for module in modules):
            return variant
    is_ddpg = name.endswith("TD3") and data["policy_delay"] == 1 and not data["target_noise_clip"]
    return _DDPG if is_ddpg else name
