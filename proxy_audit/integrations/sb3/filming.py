"""How the env behind a vector env can be filmed."""

from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.filming import PlayedActions, film_elsewhere
from proxy_audit.integrations.sb3.eval_env import EvalEnv, env_factory
from proxy_audit.storage.episodes import Film


def film_in_a_copy(env: VecEnv, made_from: EvalEnv | None, played: PlayedActions) -> Film:
    """`made_from` is the id or function that makes one of `env`'s envs, if there is one."""
    base = env.unwrapped
    inner = base.envs[0].unwrapped if isinstance(base, DummyVecEnv) else None
    if inner is None or "rgb_array" not in inner.metadata.get("render_modes", ()):
        raise AuditError('The env does not render in the mode "rgb_array".')
    if not (isinstance(made_from, str) or callable(made_from)):
        # A simulator may hold a port or a licence, so copies are made only if the user offers them.
        raise AuditError("To get them, give eval_env as an id or as a function that makes an env.")
    make: Any = env_factory(made_from) if isinstance(made_from, str) else made_from
    return film_elsewhere(make, inner.spec and gym.registry.get(inner.spec.id), played)
