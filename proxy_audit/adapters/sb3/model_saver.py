"""Saving a model with its normaliser and its code, and loading it to act."""

import copy
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import recursive_getattr

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.portable.loading import (
    EXTRAS_FILE,
    EXTRAS_FORMAT,
    MODEL_FILE,
    NORMALISER_FILE,
    LoadedPolicy,
    load_policy,
    pickled_attributes,
    settings_for_play,
)
from proxy_audit.adapters.sb3.restoring import restore
from proxy_audit.adapters.sb3.user_code import pickle_with_user_code
from proxy_audit.adapters.sb3.vec_wrappers import describe_wrappers
from proxy_audit.errors import AuditError
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.saver import SaveSizes
from proxy_audit.snapshots.snapshot_files import require_intact

# The state of the envs, which is of no use to a saved policy and grows with their number.
_LEFT_OUT = [*sb3_private.ENV_STATE, "ep_info_buffer", "ep_success_buffer"]
_ADAM_TENSORS = 2
"""For each weight. They are counted even before the first update has made them."""


class ModelSaver:
    """The `PolicySaver` of an SB3 model. Only a rollback needs the optimisers' state."""

    def __init__(self, model: BaseAlgorithm, with_optimisers: bool = False) -> None:
        self._model = model
        self._with_optimisers = with_optimisers
        self.algorithm = f"{type(model).__module__}:{type(model).__qualname__}"
        self.unpackaged: dict[str, Exception] = {}
        """What could not be stored with its code, and why. Loading it needs the user's modules."""

    def sizes(self) -> SaveSizes:
        weights = optimisers = 0
        for name in self._model.get_parameters():
            part = recursive_getattr(self._model, name)
            if isinstance(part, torch.optim.Optimizer):
                optimised = [each for group in part.param_groups for each in group["params"]]
                optimisers += _ADAM_TENSORS * sum(each.nbytes for each in optimised)
            else:
                weights += sum(getattr(each, "nbytes", 0) for each in part.state_dict().values())
        return SaveSizes(weights + optimisers * self._with_optimisers, weights + optimisers)

    def save(self, folder: Path) -> None:
        model = self._model
        self.save_model(folder)
        if normaliser := model.get_vec_normalize_env():
            normaliser.save(str(folder / NORMALISER_FILE))
        wrappers = describe_wrappers(model.env) if model.env else ([], model.observation_space)
        self.save_extras(folder, LoadedPolicy(model, normaliser, *wrappers, set()))

    def save_model(self, folder: Path) -> None:
        weights = self._model.policy.parameters()
        if not all(torch.isfinite(each).all() for each in weights):
            raise AuditError("The policy's weights hold NaN or infinity, so it cannot act.")
        stand_in: Any = copy.copy(self._model)
        stand_in.get_parameters = self._parameters
        with (folder / MODEL_FILE).open("wb") as file:
            stand_in.save(file, exclude=[*_LEFT_OUT, "get_parameters"])

    def save_extras(self, folder: Path, policy: LoadedPolicy) -> None:
        """What SB3's files leave out: the user's code, and any wrappers beyond a normaliser."""
        model = self._model
        names = pickled_attributes(folder / MODEL_FILE).keys() - settings_for_play().keys()
        attributes = {name: vars(model)[name] for name in sorted(names & vars(model).keys())}
        extras = self._with_user_code({"algorithm": type(model), "normaliser": policy.normaliser})
        if attributes := self._with_user_code(attributes):
            extras["attributes"] = attributes
        if any(each["kind"] != "normalise" for each in policy.wrappers):
            extras |= {"wrappers": policy.wrappers, "raw_space": policy.raw_space}
        if extras:
            pickled, _ = pickle_with_user_code({"format": EXTRAS_FORMAT, **extras})
            (folder / EXTRAS_FILE).write_bytes(pickled)

    def restore(self, snapshot: Snapshot) -> str | None:
        return restore(self._model, snapshot)

    def _parameters(self) -> dict[str, Any]:
        parameters = self._model.get_parameters()
        for name, saved in parameters.items():
            if isinstance(recursive_getattr(self._model, name), torch.optim.Optimizer):
                state = saved["state"] if self._with_optimisers else {}
                parameters[name] = _without_numpy(saved | {"state": state})
        return parameters

    def _with_user_code(self, values: dict[str, Any]) -> dict[str, Any]:
        chosen = {}
        for name, value in values.items():
            try:
                if pickle_with_user_code(value)[1]:
                    chosen[name] = value
            except Exception as error:  # it refers to a lock or an open file, say
                self.unpackaged[name] = error
        return chosen


def _without_numpy(value: Any) -> Any:
    """SB3 loads with `weights_only`, which refuses NumPy's numbers."""
    if isinstance(value, dict):
        return {key: _without_numpy(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_without_numpy, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def load_model(snapshot: Snapshot) -> LoadedPolicy:
    require_intact(snapshot)
    title = f"The snapshot {snapshot.name}"
    return load_files(snapshot.folder, snapshot.algorithm, snapshot.sha256, title)


def load_files(folder: Path, algorithm: str, files: Collection[str], title: object) -> LoadedPolicy:
    try:
        with generators_preserved():
            return load_policy(folder, algorithm, files)
    except Exception as error:
        raise AuditError(
            f"{title} cannot be loaded here as {algorithm} ({type(error).__name__}: {error}). "
            "Install the packages that trained it, and make any module that the error names "
            "importable."
        ) from error
