"""This module saves a policy as an MLflow model.

The model can be served without proxy-audit, and without the script that trained it.
"""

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
"""This names the package of loading code that is copied into each model.

Python imports a package only once per process, even if several models ship it. So the name includes
a format number, which keeps different versions of the code apart.
"""
_NEVER_SHIPPED = {"__main__", "proxy_audit"}
_ALWAYS_NEEDED = {"stable_baselines3", "torch", "gymnasium", "numpy", "cloudpickle"}


def save_model(candidate: ServedPolicy, model: Path, scratch: Path) -> None:
    """Write a policy to the folder `model` as an MLflow model. Working files go in `scratch`."""
    snapshot = candidate.snapshot
    data = scratch / "policy"
    data.mkdir(parents=True)
    for name in snapshot.sha256:
        shutil.copyfile(snapshot.folder / name, data / name)
    about = {
        "format": PACKAGE_FORMAT,
        "algorithm": snapshot.algorithm,
        "step": snapshot.step,
        "deterministic": candidate.deterministic,
        "files": sorted(snapshot.sha256),
    }
    (data / ABOUT_FILE).write_text(json.dumps(about), encoding="utf-8")
    served = PyfuncPolicy(data)
    packages = _with_their_imports(served.policy.modules)
    users_packages = {name for name in packages if is_users(sys.modules[name])}
    libraries = packages - users_packages
    code = [_copy_source(portable, scratch / _LOADER)]
    code += [_copy_source(sys.modules[name], scratch / name) for name in sorted(users_packages)]
    example = _example(served)
    actions = served.predict(example)
    mlflow.pyfunc.save_model(
        str(model),
        loader_module=f"{_LOADER}.serving",
        data_path=str(data),
        code_paths=code,
        signature=ModelSignature(_schema(example), _schema({None: actions})),
        input_example=example,
        # MLflow would take 15 s to infer the requirements, and would miss torch.
        pip_requirements=_requirements(_ALWAYS_NEEDED | libraries),
    )
    for cache in list(model.rglob("__pycache__")):  # MLflow has run the code on the example.
        shutil.rmtree(cache)


def packaged_policy(model: Path, name: str) -> ServedPolicy:
    """Return the policy in the folder `model`, which `save_model` wrote, and call it `name`.

    The caller must already have checked the hashes of the folder's files.
    """
    folder = model / "data" / "policy"
    about = json.loads((folder / ABOUT_FILE).read_bytes())
    files = about.get("files")
    if not files:  # A model from the first release does not list its files.
        files = [file for file in (MODEL_FILE, NORMALISER_FILE) if (folder / file).exists()]
    hashes = {file: sha256(folder / file) for file in files}
    snapshot = Snapshot(name, about["step"], 0, folder, about["algorithm"], hashes)
    return ServedPolicy(snapshot, about["deterministic"])


def _with_their_imports(modules: Iterable[str]) -> set[str]:
    """Return the top-level packages of these modules, and those that the user's packages import.

    The user's own packages are shipped as source files, so pip cannot know what they need.
    """
    found = set(_NEVER_SHIPPED)
    waiting = list(modules)
    while waiting:
        package = _top_level(waiting.pop())
        if package in found or package not in sys.modules:
            continue
        found.add(package)
        if is_users(sys.modules[package]):
            waiting += _modules_used_by(package)
    return found - _NEVER_SHIPPED


def _top_level(module_name: str) -> str:
    return module_name.partition(".")[0]


def _modules_used_by(package: str) -> list[str]:
    """Return the names of the modules that a package uses, found from its modules' globals."""
    members = [module for name, module in list(sys.modules.items()) if _top_level(name) == package]
    sources = [inspect.getmodule(value) for module in members for value in vars(module).values()]
    return [source.__name__ for source in sources if source]


def _copy_source(module: Any, target: Path) -> str:
    """Copy the Python files of a module or a package to `target`, and return the copy's path."""
    if not hasattr(module, "__path__"):
        return str(shutil.copyfile(module.__file__, target.with_suffix(".py")))
    for root in map(Path, module.__path__):
        for file in root.rglob("*.py"):
            copy = target / file.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return str(target)


def _requirements(packages: Iterable[str]) -> list[str]:
    """Return pip requirements that pin these packages to their installed versions."""
    installed = packages_distributions()
    names = {name for package in packages for name in installed.get(package, ())}
    requirements = []
    for name in sorted(names):
        public_version = version(name).partition("+")[0]  # PyPI has no build such as "+cpu".
        requirements.append(f"{name}=={public_version}")
    return requirements


def _example(served: PyfuncPolicy) -> dict[str, Any]:
    """Return an example of the policy's input, as a batch of one observation."""
    example = {}
    for key, space in served.pipeline.input_spaces.items():
        space.seed(0)
        if isinstance(space, spaces.Box):
            value = np.zeros(space.shape).clip(space.low, space.high)
        else:
            value = space.sample()
        example[key] = np.array([value], space.dtype)
    if served.takes_masks:
        logits: Any = served.model.policy.action_net
        example["action_masks"] = np.ones((1, logits.out_features), bool)
    if hasattr(served.model.policy, "lstm_actor"):
        example["episode_start"] = np.ones(1, bool)
    return example


def _schema(batches: dict[Any, Any]) -> Schema:
    """Return the MLflow schema of these named arrays, for batches of any size."""
    specs = [TensorSpec(each.dtype, (-1, *each.shape[1:]), name) for name, each in batches.items()]
    return Schema(specs)
