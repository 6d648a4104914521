"""This module loads the files of a saved SB3 policy as a model that can act."""

import base64
import inspect
import io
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
"""This optional file holds what SB3 does not save: user code, and stack or transpose wrappers."""
EXTRAS_FORMAT = 1
LIBRARIES = ("stable_baselines3", "sb3_contrib")
"""A class from one of these packages is SB3's own, and not a user's subclass."""
_NEEDED_TO_ACT = ("policy", "policy_class", "policy_kwargs", "observation_space", "action_space")
"""A model must not load without these attributes, or it could act as another policy would."""
_COMPILED = "_orig_mod."
"""`torch.compile` adds this to the names of the weights in a network that it compiles."""
Wrapper = dict[str, Any]
"""This dict describes a vector wrapper. Its `kind` is "normalise", "stack" or "transpose"."""


@dataclass(frozen=True)
class LoadedPolicy:
    """A `LoadedPolicy` is an SB3 model, with all that is needed to prepare its observations."""

    model: BaseAlgorithm
    normaliser: VecNormalize | None
    wrappers: list[Wrapper]
    """These wrappers changed the observations in training. The one nearest the env is first."""
    raw_space: Space[Any]
    """This is the env's observation space, before any normalising, stacking or transposing."""
    modules: set[str]
    """These are the names of the modules that were needed to load the policy."""


def load_policy(folder: Path, algorithm: str, files: Collection[str]) -> LoadedPolicy:
    """Load the policy that is saved in `folder`, on the CPU.

    `algorithm` names the model's class as "module:Class". The optional files are read only if they
    are listed in `files`, whose hashes the caller must have checked.
    """
    unpickler = SeparateUnpickler()

    def read(name: str) -> Any:
        return unpickler.loads((folder / name).read_bytes()) if name in files else None

    extras = read(EXTRAS_FILE) or {"format": EXTRAS_FORMAT}
    if extras["format"] != EXTRAS_FORMAT:
        raise ValueError(f"{EXTRAS_FILE} is from a later release. Upgrade proxy-audit.")
    attributes = extras.get("attributes", {}) | settings_for_play()
    for name, pickled in pickled_attributes(folder / MODEL_FILE).items():
        if name in attributes:
            continue
        try:
            attributes[name] = unpickler.loads(pickled)
        except (RuntimeError, TypeError, AttributeError):
            # After these errors SB3 warns and uses the attribute's default, so it is left to SB3.
            if name in _NEEDED_TO_ACT:
                raise
    _skip_slow_initialisation(attributes, folder / MODEL_FILE)
    if (cls := extras.get("algorithm")) is None:
        cls = pkgutil.resolve_name(algorithm)
        unpickler.modules.add(cls.__module__)
    with torch.random.fork_rng([]):
        model = _load_as(cls, folder / MODEL_FILE, attributes)
    model.policy = attributes.get("policy", model.policy)  # SBX pickles its policy whole.
    normaliser = extras.get("normaliser") or read(NORMALISER_FILE)
    wrappers = extras.get("wrappers", [{"kind": "normalise"}] if normaliser else [])
    raw_space = extras.get("raw_space", (normaliser or model).observation_space)
    return LoadedPolicy(model, normaliser, wrappers, raw_space, unpickler.modules)


def settings_for_play() -> dict[str, Any]:
    """Return cheap stand-ins for the model attributes that only learning needs, such as buffers.

    Each call returns new objects, because SB3 writes into them as it loads a model.
    """
    schedules = dict.fromkeys(["learning_rate", "lr_schedule", "clip_range"], 0.0)
    unused = ["seed", "tensorboard_log", "clip_range_vf", "exploration_schedule"]
    unused += ["replay_buffer_class", "rollout_buffer_class", "_last_lstm_states"]
    unused += ["env", "replay_buffer", "rollout_buffer"]  # `save(include=...)` can store these.
    buffers = {"buffer_size": 1, "n_steps": 1, "optimize_memory_usage": False}
    arguments: dict[str, Any] = {"replay_buffer_kwargs": {}, "rollout_buffer_kwargs": {}}
    return schedules | dict.fromkeys(unused) | buffers | arguments | {"verbose": 0}


def pickled_attributes(model_file: Path) -> dict[str, bytes]:
    """Return the pickle of each attribute in an SB3 model file that SB3 could not write as JSON."""
    return {
        name: base64.b64decode(value[":serialized:"])
        for name, value in _data(model_file).items()
        if isinstance(value, dict) and ":serialized:" in value
    }


def _data(model_file: Path) -> dict[str, Any]:
    """Return the JSON in which an SB3 model file keeps the model's attributes."""
    with zipfile.ZipFile(model_file) as archive:
        return json.loads(archive.read("data"))


def _skip_slow_initialisation(attributes: dict[str, Any], model_file: Path) -> None:
    """Switch off orthogonal initialisation in `attributes`, if the policy class has that option.

    Orthogonal weights take seconds to draw for a large network, and loading overwrites them anyway.
    """
    if "ortho_init" in inspect.signature(attributes["policy_class"]).parameters:
        given = attributes.get("policy_kwargs") or _data(model_file)["policy_kwargs"]
        attributes["policy_kwargs"] = given | {"ortho_init": False}


def _load_as(cls: Any, path: Path, attributes: dict[str, Any]) -> BaseAlgorithm:
    """Load an SB3 model file as the class `cls`, with `attributes` in place of the saved ones."""
    try:
        return cls.load(_uncompiled(path), device="cpu", custom_objects=attributes)
    except TypeError:
        # SB3 cannot call a subclass's constructor that takes other arguments. The base class's
        # will do, because the file holds whatever the subclass's constructor set.
        base = next(each for each in cls.__mro__ if each.__module__.startswith(LIBRARIES))
        loadable: Any = type(cls.__name__, (cls,), {"__init__": base.__init__})
        return loadable.load(_uncompiled(path), device="cpu", custom_objects=attributes)


def _uncompiled(model_file: Path) -> Path | io.BytesIO:
    """Return a model file whose weights are named as in a network that was never compiled.

    That is `model_file` itself, or else a changed copy in memory.
    """
    with zipfile.ZipFile(model_file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    weight_files = [name for name in members if name.endswith(".pth")]
    compiled = [name for name in weight_files if _COMPILED.encode() in members[name]]
    if not compiled:
        return model_file
    for name in compiled:
        weights = torch.load(io.BytesIO(members[name]), map_location="cpu", weights_only=True)
        renamed = io.BytesIO()
        torch.save({key.replace(_COMPILED, ""): each for key, each in weights.items()}, renamed)
        members[name] = renamed.getvalue()
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return copy
