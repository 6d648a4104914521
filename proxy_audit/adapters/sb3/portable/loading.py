"""A snapshot's files as a model that can act."""

import base64
import inspect
import json
import pkgutil
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from gymnasium import Space
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from .unpickling import SeparateUnpickler

MODEL_FILE = "model.zip"
NORMALISER_FILE = "vecnormalize.pkl"
EXTRAS_FILE = "extras.pkl"
EXTRAS_FORMAT = 1
LIBRARIES = ("stable_baselines3", "sb3_contrib")
Wrapper = dict[str, Any]
"""A vector wrapper that changes observations. Its `kind` is normalise, stack or transpose."""


def settings_for_play() -> dict[str, Any]:
    """These replace what only learning needs. SB3 writes into them, so each load gets its own."""
    schedules = dict.fromkeys(["learning_rate", "lr_schedule", "clip_range"], 0.0)
    unused = ["seed", "tensorboard_log", "clip_range_vf", "exploration_schedule"]
    unused += ["replay_buffer_class", "rollout_buffer_class", "_last_lstm_states"]
    buffers = {"buffer_size": 1, "optimize_memory_usage": False}
    arguments: dict[str, Any] = {"replay_buffer_kwargs": {}, "rollout_buffer_kwargs": {}}
    return schedules | dict.fromkeys(unused) | buffers | arguments | {"verbose": 0}


@dataclass(frozen=True)
class LoadedPolicy:
    model: BaseAlgorithm
    normaliser: VecNormalize | None
    wrappers: list[Wrapper]
    """From the env to the policy."""
    raw_space: Space[Any]
    """Of the observations beneath those wrappers."""
    modules: set[str]
    """What loading it imported."""


def load_policy(folder: Path, algorithm: str, files: Collection[str]) -> LoadedPolicy:
    """Reads only `files`, whose hashes the caller has checked."""
    unpickler = SeparateUnpickler()

    def read(name: str) -> Any:
        return unpickler.loads((folder / name).read_bytes()) if name in files else None

    extras = read(EXTRAS_FILE) or {"format": EXTRAS_FORMAT}
    if extras["format"] != EXTRAS_FORMAT:
        raise ValueError(f"{EXTRAS_FILE} is from a later release. Upgrade proxy-audit.")
    attributes = extras.get("attributes", {}) | settings_for_play()
    for name, pickled in pickled_attributes(folder / MODEL_FILE).items():
        if name not in attributes:
            attributes[name] = unpickler.loads(pickled)
    _skip_slow_initialisation(attributes, folder / MODEL_FILE)
    if (cls := extras.get("algorithm")) is None:
        cls = pkgutil.resolve_name(algorithm)
        unpickler.modules.add(cls.__module__)
    with torch.random.fork_rng([]):
        model = _load_as(cls, folder / MODEL_FILE, attributes)
    model.policy = attributes.get("policy", model.policy)  # SBX pickles its policy whole
    normaliser = extras.get("normaliser") or read(NORMALISER_FILE)
    wrappers = extras.get("wrappers", [{"kind": "normalise"}] if normaliser else [])
    raw_space = extras.get("raw_space", (normaliser or model).observation_space)
    return LoadedPolicy(model, normaliser, wrappers, raw_space, unpickler.modules)


def pickled_attributes(model_file: Path) -> dict[str, bytes]:
    """Those that SB3 could not write as JSON."""
    return {
        name: base64.b64decode(value[":serialized:"])
        for name, value in _data(model_file).items()
        if isinstance(value, dict) and ":serialized:" in value
    }


def _data(model_file: Path) -> dict[str, Any]:
    with zipfile.ZipFile(model_file) as archive:
        return json.loads(archive.read("data"))


def _skip_slow_initialisation(attributes: dict[str, Any], model_file: Path) -> None:
    """Orthogonal weights take seconds to draw for a large network, and are overwritten at once."""
    if "ortho_init" in inspect.signature(attributes["policy_class"]).parameters:
        given = attributes.get("policy_kwargs") or _data(model_file)["policy_kwargs"]
        attributes["policy_kwargs"] = given | {"ortho_init": False}


def _load_as(cls: Any, path: Path, attributes: dict[str, Any]) -> BaseAlgorithm:
    try:
        return cls.load(path, device="cpu", custom_objects=attributes)
    except TypeError:
        # SB3 cannot call a constructor that takes other arguments. What it set is in the file.
        base = next(each for each in cls.__mro__ if each.__module__.startswith(LIBRARIES))
        loadable: Any = type(cls.__name__, (cls,), {"__init__": base.__init__})
        return loadable.load(path, device="cpu", custom_objects=attributes)
