"""The envs that fresh episodes are played in, from whatever the user gave as `eval_env`."""

import pkgutil
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from proxy_audit.adapters.sb3.zoo import zoo_env, zoo_env_id, zoo_settings_folder
from proxy_audit.envs.filming import Film, PlayedActions, film_elsewhere
from proxy_audit.errors import AuditError
from proxy_audit.records.names import is_import_path

EvalEnv = gym.Env[Any, Any] | VecEnv | str | Callable[[], gym.Env[Any, Any] | VecEnv]
ENVS_AT_ONCE = 16
_LARGEST_WRITTEN_SEED = 2**64
"""Gymnasium draws a seed of 128 bits for an env that is given none."""


def env_factory(name: str) -> Callable[[], Any]:
    """From "package.module:function", a Gymnasium id, or the folder of an rl-zoo3 run."""
    if name not in gym.registry and (folder := zoo_settings_folder(Path(name))):
        return zoo_env(folder)
    if is_import_path(name):
        return pkgutil.resolve_name(name)
    return partial(gym.make, name)


def env_of_checkpoint(eval_env: EvalEnv, checkpoint: Path) -> EvalEnv:
    """For rl-zoo3, the id of a run's env means that env with the run's wrappers and arguments."""
    folder = zoo_settings_folder(checkpoint.parent) if isinstance(eval_env, str) else None
    return str(checkpoint.parent) if folder and zoo_env_id(folder) == eval_env else eval_env


def wrapped(eval_env: EvalEnv, wrap: Callable[[Any], Any]) -> EvalEnv:
    """In the same form, so that a function still gives as many envs as are asked for."""
    if isinstance(eval_env, gym.Env | VecEnv):
        return wrap(eval_env)
    make = env_factory(eval_env) if isinstance(eval_env, str) else eval_env
    return lambda: wrap(make())


def vectorised(eval_env: EvalEnv, call: Callable[[Callable[[], Any]], Any]) -> tuple[VecEnv, bool]:
    """The envs to play in, and whether they are ours to close. `call` runs the user's code."""
    if isinstance(eval_env, VecEnv):
        return eval_env, False
    if isinstance(eval_env, gym.Env):
        return DummyVecEnv([lambda: eval_env]), False
    try:
        make: Any = env_factory(eval_env) if isinstance(eval_env, str) else eval_env
        first = call(make) if callable(make) else make
    except gym.error.UnregisteredEnv as error:
        raise AuditError(
            f"eval_env cannot be made: {error} If a module of yours registers it, write "
            f"MODULE:{eval_env if isinstance(eval_env, str) else 'ID'}."
        ) from None
    except (gym.error.Error, ImportError, AttributeError) as error:
        raise AuditError(f"eval_env cannot be made: {error}") from None
    if isinstance(first, VecEnv):
        return first, False  # the factory may hand out an env that the user goes on using
    if not isinstance(first, gym.Env):
        raise AuditError(
            "eval_env must be a Gymnasium env, an SB3 VecEnv, a registered id, or a function that "
            f"returns an env, not {type(first).__name__}."
        )
    second = call(make)
    if second.unwrapped is first.unwrapped:
        return DummyVecEnv([lambda: first]), False
    others = [partial(call, make)] * (ENVS_AT_ONCE - 2)
    return DummyVecEnv([lambda: first, lambda: second, *others]), True


def env_name(env: VecEnv) -> str | None:
    """The first env's id, or else its class."""
    if not isinstance(base := env.unwrapped, DummyVecEnv | SubprocVecEnv):
        return type(base).__name__
    # Such as <Monitor<PendulumEnv<Pendulum-v1>>>. A spec may not pickle, which would kill a worker.
    names = re.findall(r"<([^<> ]+)", base.env_method("__str__", indices=0)[0])
    return names[-1] if names else None


def shares_envs(one: VecEnv, other: VecEnv) -> bool:
    def innermost(env: VecEnv) -> set[int]:
        return {id(env.unwrapped), *(id(e.unwrapped) for e in getattr(env.unwrapped, "envs", ()))}

    return bool(innermost(one) & innermost(other))


def seed_next_reset(env: VecEnv, seed: int) -> bool:
    """Returns whether the env takes seeds. SuperSuit's, for one, does not."""
    try:
        # In mid-game, Atari's EpisodicLifeEnv would drop the seed and play on.
        if env.has_attr("was_real_done"):
            env.env_method("set_wrapper_attr", "was_real_done", True)
        env.seed(seed)
    except (AttributeError, NotImplementedError):
        return False
    return True


def has_fixed_seed(env: VecEnv) -> bool:
    """Whether the env's generator has one written-in seed, whichever it is given."""
    used = []
    for seed in (1, 1 + env.num_envs):
        if not seed_next_reset(env, seed) or not env.has_attr("np_random_seed"):
            return False
        env.reset()
        used.append(env.get_attr("np_random_seed", 0)[0])
    return used[0] == used[1] and 0 <= used[0] < _LARGEST_WRITTEN_SEED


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
