"""Saving a model with its normaliser, and bringing it back."""

import pickle
import pkgutil
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit.errors import AuditError
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.policies import MODEL_FILE, NORMALISER_FILE, Snapshot
from proxy_audit.storage.files import altered, sha256

# The state of the envs, which is of no use to a saved policy and grows with their number.
_LEFT_OUT = [
    "_last_obs",
    "_last_original_obs",
    "_last_episode_starts",
    "ep_info_buffer",
    "ep_success_buffer",
]
# Enough to act with: no reseeding, and no buffers for learning.
FOR_PLAY: dict[str, Any] = {
    "seed": None,
    "buffer_size": 1,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
    "tensorboard_log": None,
    "verbose": 0,
}


def algorithm_of(model: BaseAlgorithm) -> str:
    """A class that can load this model on any machine: a library's, if it descends from one."""
    libraries = ("stable_baselines3", "sb3_contrib")
    known = (
        cls
        for cls in type(model).__mro__
        if cls.__module__.startswith(libraries) and ".common." not in cls.__module__
    )
    cls = next(known, type(model))
    return f"{cls.__module__}:{cls.__qualname__}"


def save(model: BaseAlgorithm, folder: Path) -> dict[str, str]:
    """Write the folder whole or not at all. Returns each file's hash."""
    draft = folder.with_name(f".{folder.name}")
    try:
        draft.mkdir(parents=True, exist_ok=True)
        with (draft / MODEL_FILE).open("wb") as file:
            model.save(file, exclude=_LEFT_OUT)
        if normaliser := model.get_vec_normalize_env():
            normaliser.save(str(draft / NORMALISER_FILE))
        hashes = {file.name: sha256(file) for file in sorted(draft.iterdir())}
        draft.rename(folder)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    return hashes


@contextmanager
def temporary(model: BaseAlgorithm, within: Path) -> Iterator[Snapshot]:
    with tempfile.TemporaryDirectory(dir=within) as parent:
        folder = Path(parent, "policy")
        yield Snapshot("", 0, 0, folder, algorithm_of(model), save(model, folder))


def _verify(snapshot: Snapshot) -> None:
    if names := altered(snapshot.folder, snapshot.sha256):
        raise AuditError(
            f"{snapshot.folder / names[0]} is missing or has changed since it was audited, "
            "so it is not loaded. Restore the original file."
        )


def _normaliser(snapshot: Snapshot) -> VecNormalize | None:
    path = snapshot.normaliser_path
    return pickle.loads(path.read_bytes()) if path else None


def load(snapshot: Snapshot) -> tuple[BaseAlgorithm, VecNormalize | None]:
    _verify(snapshot)
    algorithm: Any = pkgutil.resolve_name(snapshot.algorithm)
    with generators_preserved():
        model = algorithm.load(snapshot.path, device="cpu", custom_objects=FOR_PLAY)
    return model, _normaliser(snapshot)


def restore(model: BaseAlgorithm, snapshot: Snapshot) -> None:
    """Put a live model, its optimisers and its normaliser back as they were."""
    _verify(snapshot)
    _, parameters, variables = load_from_zip_file(snapshot.path, False, device=model.device)
    saved, live = _normaliser(snapshot), model.get_vec_normalize_env()
    model.set_parameters(parameters, exact_match=True, device=model.device)  # type: ignore[arg-type]
    for name, tensor in (variables or {}).items():  # SAC's entropy coefficient, for one
        if tensor is not None:
            recursive_getattr(model, name).data.copy_(tensor.data)
    if saved and live:
        live.ret_rms = saved.ret_rms
        if saved.norm_obs:
            live.obs_rms = saved.obs_rms
