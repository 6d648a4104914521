"""A policy as an MLflow model that needs neither proxy-audit nor the training script."""

import inspect
import json
import shutil
import sys
from collections.abc import Iterable
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from gymnasium import spaces
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from proxy_audit.adapters.sb3 import portable
from proxy_audit.adapters.sb3.portable.serving import ABOUT_FILE, PACKAGE_FORMAT, PyfuncPolicy
from proxy_audit.adapters.sb3.user_code import is_users
from proxy_audit.gating.audited_training import ServedPolicy
from proxy_audit.journal.run_folder import sha256
from proxy_audit.records.policies import MODEL_FILE, NORMALISER_FILE, Snapshot

_LOADER = f"proxy_audit_policy_{PACKAGE_FORMAT}"
"""Models that are loaded into one process share this module, so its name changes with its code."""
_ALWAYS_NEEDED = {"stable_baselines3", "torch", "gymnasium", "numpy", "cloudpickle"}


def save_model(candidate: ServedPolicy, model: Path, scratch: Path) -> None:
    snapshot = candidate.snapshot
    data = scratch / "policy"
    data.mkdir(parents=True)
    for name in snapshot.sha256:
        shutil.copyfile(snapshot.folder / name, data / name)
    about = {"format": PACKAGE_FORMAT, "algorithm": snapshot.algorithm, "step": snapshot.step}
    about |= {"deterministic": candidate.deterministic, "files": sorted(snapshot.sha256)}
    (data / ABOUT_FILE).write_text(json.dumps(about), encoding="utf-8")
    served = PyfuncPolicy(data)
    packages = _with_their_imports(served.policy.modules)
    own = {name for name in packages if is_users(sys.modules[name])}
    code = [_copy_source(sys.modules[name], scratch / name) for name in sorted(own)]
    example = _example(served)
    mlflow.pyfunc.save_model(
        str(model),
        loader_module=f"{_LOADER}.serving",
        data_path=str(data),
        code_paths=[_copy_source(portable, scratch / _LOADER), *code],
        signature=ModelSignature(_schema(example), _schema({None: served.predict(example)})),
        input_example=example,
        # Inferring them takes MLflow 15 s, and misses torch.
        pip_requirements=_requirements(_ALWAYS_NEEDED | packages - own),
    )
    for cache in list(model.rglob("__pycache__")):  # MLflow has tried the example on it
        shutil.rmtree(cache)


def packaged_policy(model: Path, name: str) -> ServedPolicy:
    """The caller has checked the model's files. Format 1 does not list them."""
    folder = model / "data" / "policy"
    about = json.loads((folder / ABOUT_FILE).read_bytes())
    files = about.get("files") or [
        f for f in (MODEL_FILE, NORMALISER_FILE) if (folder / f).exists()
    ]
    hashes = {file: sha256(folder / file) for file in files}
    snapshot = Snapshot(name, about["step"], 0, folder, about["algorithm"], hashes)
    return ServedPolicy(snapshot, about["deterministic"])


def _with_their_imports(modules: Iterable[str]) -> set[str]:
    """As top-level packages. The user's own are shipped as files, so what they import is needed."""
    found = {"__main__", "proxy_audit"}
    waiting = list(modules)
    while waiting:
        package = waiting.pop().partition(".")[0]
        if package in found or package not in sys.modules:
            continue
        found.add(package)
        if is_users(sys.modules[package]):
            own = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] == package]
            sources = (
                inspect.getmodule(value) for module in own for value in vars(module).values()
            )
            waiting += [source.__name__ for source in sources if source]
    return found - {"__main__", "proxy_audit"}


def _copy_source(module: Any, target: Path) -> str:
    if not hasattr(module, "__path__"):
        return str(shutil.copyfile(module.__file__, target.with_suffix(".py")))
    for root in map(Path, module.__path__):
        for file in root.rglob("*.py"):
            (copy := target / file.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return str(target)


def _requirements(packages: Iterable[str]) -> list[str]:
    installed = packages_distributions()
    names = {name for package in packages for name in installed.get(package, ())}
    return [f"{name}=={version(name).partition('+')[0]}" for name in sorted(names)]


def _example(served: PyfuncPolicy) -> dict[str, Any]:
    """A batch of one."""
    example = {}
    for key, space in served.pipeline.input_spaces.items():
        space.seed(0)
        value = (
            np.zeros(space.shape).clip(space.low, space.high)
            if isinstance(space, spaces.Box)
            else space.sample()
        )
        example[key] = np.array([value], space.dtype)
    if served.takes_masks:
        logits: Any = served.model.policy.action_net
        example["action_masks"] = np.ones((1, logits.out_features), bool)
    if hasattr(served.model.policy, "lstm_actor"):
        example["episode_start"] = np.ones(1, bool)
    return example


def _schema(batches: dict[Any, Any]) -> Schema:
    return Schema([TensorSpec(x.dtype, (-1, *x.shape[1:]), name) for name, x in batches.items()])
