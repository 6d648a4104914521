"""This module finds out which library has made the user's envs, without importing any of them."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from proxy_audit.adapters.gymnasium.conventions import (
    Ale,
    AsVectorEnv,
    Conventions,
    EnvPool,
    ManiSkill,
)
from proxy_audit.adapters.gymnasium.isaac_lab import IsaacLab
from proxy_audit.errors import AuditError


def as_vector_env(envs: Any) -> "VectorEnv[Any, Any, Any]":
    """Return the user's envs as a Gymnasium vector env, or raise if they are no batch of envs."""
    if isinstance(envs, VectorEnv):
        return envs
    is_batch = hasattr(getattr(envs, "unwrapped", None), "num_envs")
    if is_batch and isinstance(envs, gym.Env):
        return AsVectorEnv(envs)
    if is_batch and isinstance(envs.unwrapped, gym.Env):
        fix = "That is a trainer's wrapper. Audit the env inside it, and then wrap the audited env."
    elif hasattr(envs, "all_env_ids"):
        fix = "Upgrade EnvPool, and make the envs with envpool.make_gymnasium."
    else:
        fix = "Wrap one env as gym.vector.SyncVectorEnv([lambda: env]). For SB3, use AuditCallback."
    raise AuditError(f"envs must be a batch of Gymnasium envs, not {type(envs).__name__}. {fix}")


def conventions_of(envs: "VectorEnv[Any, Any, Any]") -> Conventions:
    """Return the conventions that these envs follow, or raise if no audit of them can be exact."""
    base = envs.unwrapped
    if hasattr(base, "all_env_ids"):
        return EnvPool(envs)
    if isinstance(base, VectorEnv):
        is_ale = hasattr(base, "ale") and hasattr(base, "batch_size")
        return Ale(envs) if is_ale else Conventions(envs)
    if hasattr(base, "episode_length_buf"):
        return IsaacLab(envs)
    if hasattr(base, "elapsed_steps"):
        return ManiSkill(envs)
    return Conventions(envs)
