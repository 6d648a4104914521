"""What rl-zoo3 stores about a run: its env, with the wrappers and arguments that it had."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml

from proxy_audit.errors import AuditError


def zoo_settings_folder(run: Path) -> Path | None:
    """rl-zoo3 names it after the env, and keeps the normaliser's statistics there too."""
    found = [x.parent for x in run.glob("*/args.yml") if x.with_name("config.yml").is_file()]
    return found[0] if len(found) == 1 else None


def _settings(folder: Path, name: str) -> dict[str, Any]:
    try:  # rl-zoo3 writes Python objects into these, so they are trusted as its checkpoints are
        return dict(yaml.unsafe_load((folder / name).read_bytes()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise AuditError(f"{folder / name} cannot be read: {error}") from None


def zoo_normalises(folder: Path) -> bool:
    """Observations, that is. The setting may be a dict, or Python's text for one."""
    setting = _settings(folder, "config.yml").get("normalize")
    return bool(setting) and not re.search(r"norm_obs\W+False", str(setting))


def zoo_env_id(folder: Path) -> str:
    return str(_settings(folder, "args.yml").get("env"))


def zoo_env(folder: Path) -> Callable[[], gym.Env[Any, Any]]:
    """Makes the env that the run trained in."""
    arguments = _settings(folder, "args.yml")
    config = _settings(folder, "config.yml")
    if config.get("vec_env_wrapper"):
        raise AuditError(
            f"{folder.parent} had a vec_env_wrapper. Pass a function that makes its VecEnv."
        )
    wrappers = config.get("env_wrapper") or []
    wrappers = wrappers if isinstance(wrappers, list) else [wrappers]
    settings = arguments.get("env_kwargs") or config.get("env_kwargs") or {}
    return partial(_make, arguments["env"], settings, arguments.get("gym_packages") or [], wrappers)


def _make(
    env_id: str, settings: dict[str, Any], packages: list[str], wrappers: list[Any]
) -> gym.Env[Any, Any]:
    for package in packages:
        importlib.import_module(package)
    if env_id not in gym.registry:
        importlib.import_module("rl_zoo3.import_envs")
    env = gym.make(env_id, **settings)
    for wrapper in wrappers:
        name, arguments = (
            next(iter(wrapper.items())) if isinstance(wrapper, dict) else (wrapper, {})
        )
        env = (pkgutil.resolve_name(name) if isinstance(name, str) else name)(env, **arguments)
    return env
