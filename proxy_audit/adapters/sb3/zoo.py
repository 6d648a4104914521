"""This module reads the settings that rl-zoo3 stores with a run, and makes that run's env again."""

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
    """Return the subfolder of `run` that holds rl-zoo3's settings, if there is exactly one.

    rl-zoo3 names that folder after the env, and keeps the `VecNormalize` statistics there too.
    """
    candidates = [file.parent for file in run.glob("*/args.yml")]
    found = [folder for folder in candidates if (folder / "config.yml").is_file()]
    return found[0] if len(found) == 1 else None


def zoo_normalises(folder: Path) -> bool:
    """Return whether the rl-zoo3 run whose settings are in `folder` normalised observations."""
    setting = _settings(folder, "config.yml").get("normalize")
    # The setting may be a bool, a dict, or the Python source of a dict.
    return bool(setting) and not re.search(r"norm_obs\W+False", str(setting))


def zoo_env_id(folder: Path) -> str:
    """Return the Gymnasium id of the env of the rl-zoo3 run whose settings are in `folder`."""
    return str(_settings(folder, "args.yml").get("env"))


def zoo_env(folder: Path) -> Callable[[], gym.Env[Any, Any]]:
    """Return a function that makes an rl-zoo3 run's env, from the settings in `folder`."""
    arguments = _settings(folder, "args.yml")
    config = _settings(folder, "config.yml")
    if config.get("vec_env_wrapper"):
        raise AuditError(
            f"{folder.parent} had a vec_env_wrapper. Pass a function that makes its VecEnv."
        )
    wrappers = config.get("env_wrapper") or []
    if not isinstance(wrappers, list):
        wrappers = [wrappers]
    settings = arguments.get("env_kwargs") or config.get("env_kwargs") or {}
    packages = arguments.get("gym_packages") or []
    return partial(_make, arguments["env"], settings, packages, wrappers)


def _make(
    env_id: str, settings: dict[str, Any], packages: list[str], wrappers: list[Any]
) -> gym.Env[Any, Any]:
    """Import `packages`, make the env, and apply `wrappers` as rl-zoo3's config lists them."""
    for package in packages:
        importlib.import_module(package)
    if env_id not in gym.registry:
        importlib.import_module("rl_zoo3.import_envs")
    env = gym.make(env_id, **settings)
    for wrapper in wrappers:
        if isinstance(wrapper, dict):
            name, arguments = next(iter(wrapper.items()))
        else:
            name = wrapper
            arguments = {}
        wrap = pkgutil.resolve_name(name) if isinstance(name, str) else name
        env = wrap(env, **arguments)
    return env


def _settings(folder: Path, name: str) -> dict[str, Any]:
    """Read the rl-zoo3 YAML file called `name` in `folder`, and return it as a dict."""
    try:
        # rl-zoo3 writes Python objects into these files, so they are trusted as checkpoints are.
        return dict(yaml.unsafe_load((folder / name).read_bytes()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise AuditError(f"{folder / name} cannot be read: {error}") from None
