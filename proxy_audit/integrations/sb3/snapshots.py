"""Saving a model with its normaliser, and bringing it back."""

import pickle
import pkgutil
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit.randomness import generators_preserved
from proxy_audit.records.policies import MODEL_FILE, NORMALISER_FILE, Snapshot
from proxy_audit.storage.snapshots import require_intact

# The state of the envs, which is of no use to a saved policy and grows with their number.
_LEFT_OUT = ["_last_obs", "_last_original_obs", "_last_episode_starts"]
_LEFT_OUT += ["ep_info_buffer", "ep_success_buffer"]
# Enough to act with: no reseeding, and no buffers for learning.
FOR_PLAY: dict[str, Any] = {"seed": None, "tensorboard_log": None, "verbose": 0}
FOR_PLAY |= {"buffer_size": 1, "replay_buffer_class": None, "replay_buffer_kwargs": {}}


class ModelSaver:
    """The `PolicySaver` of an SB3 model."""

    def __init__(self, model: BaseAlgorithm) -> None:
        # A class that can load it on any machine: a library's, if it descends from one.
        libraries = ("stable_baselines3", "sb3_contrib")
        known = (c for c in type(model).__mro__ if c.__module__.startswith(libraries))
        cls = next((c for c in known if ".common." not in c.__module__), type(model))
        self._model, self.algorithm = model, f"{cls.__module__}:{cls.__qualname__}"

    def save(self, folder: Path) -> None:
        with (folder / MODEL_FILE).open("wb") as file:
            self._model.save(file, exclude=_LEFT_OUT)
        if normaliser := self._model.get_vec_normalize_env():
            normaliser.save(str(folder / NORMALISER_FILE))

    def restore(self, snapshot: Snapshot) -> None:
        """Put the live model, its optimisers and its normaliser back as they were."""
        require_intact(snapshot)
        model = self._model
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


def load_model(snapshot: Snapshot) -> tuple[BaseAlgorithm, VecNormalize | None]:
    require_intact(snapshot)
    algorithm: Any = pkgutil.resolve_name(snapshot.algorithm)
    with generators_preserved():
        model = algorithm.load(snapshot.path, device="cpu", custom_objects=FOR_PLAY)
    return model, _normaliser(snapshot)


def _normaliser(snapshot: Snapshot) -> VecNormalize | None:
    path = snapshot.normaliser_path
    return pickle.loads(path.read_bytes()) if path else None
