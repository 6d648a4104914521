"""This module saves an SB3 model with its normaliser and the user's code, and loads it to act."""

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

_LEFT_OUT = [*sb3_private.ENV_STATE, "ep_info_buffer", "ep_success_buffer"]
"""These model attributes are not saved, since they describe the envs and grow with their number."""
_ADAM_TENSORS = 2
"""Adam keeps this many tensors per weight tensor. Size estimates count them from the start."""


class ModelSaver:
    """This class saves snapshots of an SB3 model during training, and can restore one.

    The optimisers' state is saved only if `with_optimisers` is true, as only a rollback needs it.
    """

    def __init__(self, model: BaseAlgorithm, with_optimisers: bool = False) -> None:
        self._model = model
        self._with_optimisers = with_optimisers
        self.algorithm = f"{type(model).__module__}:{type(model).__qualname__}"
        self.unpackaged: dict[str, Exception] = {}
        """This maps each part of the model that could not be pickled with its code to the error.

        Loading such a part needs the user's own modules.
        """

    def sizes(self) -> SaveSizes:
        """Estimate the bytes that one snapshot takes, and the bytes that `model.save()` takes."""
        weights = 0
        optimisers = 0
        for name in self._model.get_parameters():
            part = recursive_getattr(self._model, name)
            if isinstance(part, torch.optim.Optimizer):
                optimised = [each for group in part.param_groups for each in group["params"]]
                optimisers += _ADAM_TENSORS * sum(each.nbytes for each in optimised)
            else:
                weights += sum(getattr(each, "nbytes", 0) for each in part.state_dict().values())
        full = weights + optimisers
        return SaveSizes(snapshot=full if self._with_optimisers else weights, full=full)

    def save(self, folder: Path) -> None:
        """Write the model, its normaliser, and all else that is needed to act, into `folder`."""
        model = self._model
        self.save_model(folder)
        normaliser = model.get_vec_normalize_env()
        if normaliser:
            normaliser.save(str(folder / NORMALISER_FILE))
        if model.env:
            wrappers, raw_space = describe_wrappers(model.env)
        else:
            wrappers = []
            raw_space = model.observation_space
        policy = LoadedPolicy(model, normaliser, wrappers, raw_space, modules=set())
        self.save_extras(folder, policy)

    def save_model(self, folder: Path) -> None:
        """Write SB3's model file into `folder`, or raise if any weight is NaN or infinite."""
        weights = self._model.policy.parameters()
        if not all(torch.isfinite(each).all() for each in weights):
            raise AuditError("The policy's weights hold NaN or infinity, so it cannot act.")
        # SB3 saves what `get_parameters` returns, so that method is replaced on a shallow copy.
        stand_in: Any = copy.copy(self._model)
        stand_in.get_parameters = self._parameters
        with (folder / MODEL_FILE).open("wb") as file:
            stand_in.save(file, exclude=[*_LEFT_OUT, "get_parameters"])

    def save_extras(self, folder: Path, policy: LoadedPolicy) -> None:
        """Write what SB3's own files leave out, if anything, beside the model file in `folder`.

        That is the user's code, and any wrappers that stack or transpose observations.
        """
        model = self._model
        names = pickled_attributes(folder / MODEL_FILE).keys() - settings_for_play().keys()
        attributes = {name: vars(model)[name] for name in sorted(names & vars(model).keys())}
        extras = self._with_user_code({"algorithm": type(model), "normaliser": policy.normaliser})
        users_attributes = self._with_user_code(attributes)
        if users_attributes:
            extras["attributes"] = users_attributes
        if any(each["kind"] != "normalise" for each in policy.wrappers):
            extras["wrappers"] = policy.wrappers
            extras["raw_space"] = policy.raw_space
        if extras:
            pickled, _ = pickle_with_user_code({"format": EXTRAS_FORMAT, **extras})
            (folder / EXTRAS_FILE).write_bytes(pickled)

    def restore(self, snapshot: Snapshot) -> str | None:
        return restore(self._model, snapshot)

    def _parameters(self) -> dict[str, Any]:
        """Return the model's state dicts for saving, with optimiser state if `with_optimisers`."""
        parameters = self._model.get_parameters()
        for name, saved in parameters.items():
            if isinstance(recursive_getattr(self._model, name), torch.optim.Optimizer):
                state = saved["state"] if self._with_optimisers else {}
                parameters[name] = _without_numpy(saved | {"state": state})
        return parameters

    def _with_user_code(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the entries of `values` that refer to the user's own classes or functions.

        An entry that cannot be pickled is left out, and is noted in `unpackaged`.
        """
        chosen = {}
        for name, value in values.items():
            try:
                _, has_user_code = pickle_with_user_code(value)
            except Exception as error:  # The value may refer to a lock or an open file.
                self.unpackaged[name] = error
                continue
            if has_user_code:
                chosen[name] = value
        return chosen


def load_model(snapshot: Snapshot) -> LoadedPolicy:
    """Check that a snapshot's files are unaltered, and load them as a policy that can act."""
    require_intact(snapshot)
    title = f"The snapshot {snapshot.name}"
    return load_files(snapshot.folder, snapshot.algorithm, snapshot.sha256, title)


def load_files(folder: Path, algorithm: str, files: Collection[str], title: object) -> LoadedPolicy:
    """Load a policy from `files` in `folder`, without disturbing the global random generators.

    Any failure becomes an `AuditError`, whose message calls the policy `title`.
    """
    try:
        with generators_preserved():
            return load_policy(folder, algorithm, files)
    except Exception as error:
        raise AuditError(
            f"{title} cannot be loaded here as {algorithm} ({type(error).__name__}: {error}). "
            "Install the packages that trained it, and make any module that the error names "
            "importable."
        ) from error


def _without_numpy(value: Any) -> Any:
    """Return `value` with all NumPy numbers and arrays in it turned into Python's own types.

    SB3 loads with torch's `weights_only`, which refuses NumPy's types.
    """
    if isinstance(value, dict):
        return {key: _without_numpy(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_without_numpy, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
