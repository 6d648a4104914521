"""This module makes and inspects the envs for evaluation, from what the user gave as `eval_env`."""

import operator
import pkgutil
import re
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from proxy_audit.adapters.sb3.zoo import zoo_env, zoo_env_id, zoo_settings_folder
from proxy_audit.envs.filming import Film, FilmStudio, PlayedActions
from proxy_audit.errors import AuditError
from proxy_audit.records.names import is_import_path

EvalEnv = gym.Env[Any, Any] | VecEnv | str | Callable[[], gym.Env[Any, Any] | VecEnv]
"""The user may give `eval_env` as an env, a vector env, an id, or a function that makes an env."""
ENVS_AT_ONCE = 16
"""This many envs are made from an id or a function, and are played side by side."""
_LARGEST_WRITTEN_SEED = 2**64
"""An env's seed counts as hard-coded only below this, as Gymnasium's own draws have 128 bits."""


def env_factory(name: str) -> Callable[[], Any]:
    """Return a function that makes the env that `name` stands for.

    The name is a Gymnasium id, "package.module:function", or the folder of an rl-zoo3 run.
    """
    folder = None if name in gym.registry else zoo_settings_folder(Path(name))
    if folder:
        return zoo_env(folder)
    if is_import_path(name):
        return pkgutil.resolve_name(name)
    return partial(gym.make, name)


def env_of_checkpoint(eval_env: EvalEnv, checkpoint: Path) -> EvalEnv:
    """Return the env in which to play a checkpoint, which is usually `eval_env` itself.

    If rl-zoo3 trained the checkpoint and `eval_env` is the id of that run's env, the result is the
    run's folder. The env is then made with the wrappers and arguments that it had in training.
    """
    if isinstance(eval_env, str):
        folder = zoo_settings_folder(checkpoint.parent)
        if folder and zoo_env_id(folder) == eval_env:
            return str(checkpoint.parent)
    return eval_env


def wrapped(eval_env: EvalEnv, wrap: Callable[[Any], Any]) -> EvalEnv:
    """Return `eval_env` with `wrap` applied to the env, or to every env that is made from it.

    If `eval_env` is an id or a function, the result is a function that makes a wrapped env.
    """
    if isinstance(eval_env, gym.Env | VecEnv):
        return wrap(eval_env)
    make = env_factory(eval_env) if isinstance(eval_env, str) else eval_env
    return lambda: wrap(make())


def made_by_user(
    given: EvalEnv, argument: str, call: Callable[[Callable[[], Any]], Any] = operator.call
) -> tuple[Callable[[], Any] | None, gym.Env[Any, Any] | VecEnv]:
    """Return the function that makes the user's env, or None if they gave an env, and one env.

    An error refers to `given` as `argument`. The env is made through `call`.
    """
    if isinstance(given, gym.Env | VecEnv):
        return None, given
    try:
        make: Any = env_factory(given) if isinstance(given, str) else given
        first = call(make) if callable(make) else make
    except gym.error.UnregisteredEnv as error:
        raise AuditError(
            f"{argument} cannot be made: {error} If a module of yours registers it, write "
            f"MODULE:{given if isinstance(given, str) else 'ID'}."
        ) from None
    except (gym.error.Error, ImportError, AttributeError) as error:
        raise AuditError(f"{argument} cannot be made: {error}") from None
    if not isinstance(first, gym.Env | VecEnv):
        raise AuditError(
            f"{argument} must be a Gymnasium env, an SB3 VecEnv, a registered id, or a function "
            f"that returns an env, not {type(first).__name__}."
        )
    return make, first


def vectorised(eval_env: EvalEnv, call: Callable[[Callable[[], Any]], Any]) -> tuple[VecEnv, bool]:
    """Return `eval_env` as a vector env, and whether the envs were made here and need closing.

    If `eval_env` is an id or a function, each env is made through `call`, which may enforce a
    timeout.
    """
    make, first = made_by_user(eval_env, "eval_env", call)
    if isinstance(first, VecEnv):
        return first, False  # A function may hand out an env that the user goes on using.
    if make is None:
        return DummyVecEnv([lambda: first]), False
    second = call(make)
    if second.unwrapped is first.unwrapped:  # The function returns the same env every time.
        return DummyVecEnv([lambda: first]), False
    others = [partial(call, make)] * (ENVS_AT_ONCE - 2)
    return DummyVecEnv([lambda: first, lambda: second, *others]), True


def env_name(env: VecEnv) -> str | None:
    """Return the Gymnasium id of the first env in `env`, or a class name if there is no id."""
    base = env.unwrapped
    if not isinstance(base, DummyVecEnv | SubprocVecEnv):
        return type(base).__name__
    # Asking for the spec could kill a worker, since a spec may not pickle.
    text = base.env_method("__str__", indices=0)[0]
    names = re.findall(r"<([^<> ]+)", text)  # The text is like <Monitor<PendulumEnv<Pendulum-v1>>>.
    return names[-1] if names else None


def shares_envs(one: VecEnv, other: VecEnv) -> bool:
    """Return whether two vector envs have any env in common beneath their wrappers."""

    def innermost(env: VecEnv) -> set[int]:
        base = env.unwrapped
        return {id(base), *(id(each.unwrapped) for each in getattr(base, "envs", ()))}

    return bool(innermost(one) & innermost(other))


def seed_next_reset(env: VecEnv, seed: int) -> bool:
    """Set the seed of the next reset, and return whether the env could be seeded.

    SuperSuit's vector envs, for example, cannot be.
    """
    try:
        # In mid-game, Atari's EpisodicLifeEnv would drop the seed and play on.
        if env.has_attr("was_real_done"):
            env.env_method("set_wrapper_attr", "was_real_done", True)
        env.seed(seed)
    except (AttributeError, NotImplementedError):
        return False
    return True


def has_fixed_seed(env: VecEnv) -> bool:
    """Return whether the env ignores the seed that it is given, and always uses one of its own."""
    used = []
    for seed in (1, 1 + env.num_envs):
        if not seed_next_reset(env, seed) or not env.has_attr("np_random_seed"):
            return False
        env.reset()
        used.append(env.get_attr("np_random_seed", 0)[0])
    return used[0] == used[1] and 0 <= used[0] < _LARGEST_WRITTEN_SEED


def film_in_a_copy(env: VecEnv, made_from: EvalEnv | None, played: PlayedActions) -> Film:
    """Film an episode by repeating its actions in a new env that renders."""
    with closing(FilmStudio(*copy_for_filming(env, made_from))) as studio:
        return studio.film(played)


def copy_for_filming(env: VecEnv, made_from: EvalEnv | None) -> tuple[Any, EnvSpec | None]:
    """Return a function that makes a copy of the envs in `env`, and their registration.

    `made_from` is the id or function from which the envs in `env` were made. An `AuditError` is
    raised if there is none, or if the env cannot render.
    """
    base = env.unwrapped
    inner = base.envs[0].unwrapped if isinstance(base, DummyVecEnv) else None
    if inner is None or "rgb_array" not in inner.metadata.get("render_modes", ()):
        raise AuditError('The env does not render in the mode "rgb_array".')
    if not (isinstance(made_from, str) or callable(made_from)):
        # A simulator may hold a port or a licence, so copies are made only if the user offers them.
        raise AuditError("To get them, give eval_env as an id or as a function that makes an env.")
    make: Any = env_factory(made_from) if isinstance(made_from, str) else made_from
    registration = gym.registry.get(inner.spec.id) if inner.spec else None
    return make, registration
