"""This module puts a saved policy back into the SB3 model that is being trained."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.portable.loading import pickled_attributes
from proxy_audit.adapters.sb3.portable.unpickling import SeparateUnpickler
from proxy_audit.errors import AuditError
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.snapshot_files import require_intact


@dataclass(frozen=True)
class _LearnedState:
    """A `_LearnedState` holds the weights and statistics that a rollback puts back into a model."""

    parameters: dict[str, Any]
    """These are the state dicts of the networks and the optimisers, by attribute name."""
    variables: dict[str, Any]
    """These are the learned tensors outside any network, such as SAC's entropy coefficient."""
    attributes: dict[str, Any]
    """These attributes hold the weights if the model does not use torch, as in SBX."""
    statistics: dict[str, Any]
    """These are the running statistics of the model's `VecNormalize`, by attribute name."""


def restore(model: BaseAlgorithm, snapshot: Snapshot) -> str | None:
    """Load the snapshot's weights, optimisers and normaliser statistics into `model`.

    If that fails, the model is left as it was. The result is a remark for the user if the
    optimisers have to start afresh, and otherwise None.
    """
    saved = saved_state(model, snapshot)
    before = _live_state(model, saved)
    try:
        _apply(model, saved)
    except BaseException:
        _apply(model, before)
        raise
    if _has_optimiser_state(before) and not _has_optimiser_state(saved):
        return "That snapshot holds no optimiser state, so the optimisers start afresh."
    return None


def saved_state(model: BaseAlgorithm, snapshot: Snapshot) -> _LearnedState:
    """Read the weights and statistics in `snapshot`, without changing `model`.

    An `AuditError` is raised if the snapshot has no weights, or if its networks or normaliser do
    not match the model's.
    """
    require_intact(snapshot)
    _, parameters, variables = load_from_zip_file(snapshot.path, load_data=False, device="cpu")
    unpickler = SeparateUnpickler()
    attributes = {}
    if not parameters:
        attributes = {
            name: unpickler.loads(pickled)
            for name, pickled in pickled_attributes(snapshot.path).items()
            if name == "policy" or name.endswith("_state")
        }
    if not any(name.startswith("policy") for name in (*parameters, *attributes)):
        raise AuditError(f"{type(model).__name__}.save() does not store the policy's weights.")
    path = snapshot.normaliser_path
    normaliser = unpickler.loads(path.read_bytes()) if path else None
    tensors = {name: tensor for name, tensor in (variables or {}).items() if tensor is not None}
    saved = _LearnedState(parameters, tensors, attributes, _statistics(normaliser))
    live_build = _build(model.get_parameters(), _statistics(model.get_vec_normalize_env()))
    if _build(saved.parameters, saved.statistics) != live_build:
        raise AuditError(
            f"The snapshot {snapshot.name} is of another network or normaliser than this model's."
        )
    return saved


def _has_optimiser_state(state: _LearnedState) -> bool:
    return any(state_dict.get("state") for state_dict in state.parameters.values())


def _statistics(normaliser: Any) -> dict[str, Any]:
    """Return a `VecNormalize`'s running statistics by name, or {} if `normaliser` is None."""
    if normaliser is None:
        return {}
    statistics = {"ret_rms": normaliser.ret_rms}
    if normaliser.norm_obs:
        statistics["obs_rms"] = normaliser.obs_rms
    return statistics


def _build(parameters: dict[str, Any], statistics: dict[str, Any]) -> tuple[Any, ...]:
    """Return the tensors' shapes and the statistics' names, to tell whether two models match."""
    shapes = {
        name: {key: each.shape for key, each in state.items() if torch.is_tensor(each)}
        for name, state in parameters.items()
    }
    return shapes, set(statistics)


def _live_state(model: BaseAlgorithm, like: _LearnedState) -> _LearnedState:
    """Return the model's current weights and statistics, with which to undo a failed restore.

    `like` is the saved state, and says which of the model's variables and attributes to include.
    """
    return _LearnedState(
        copy.deepcopy(model.get_parameters()),
        {name: recursive_getattr(model, name).detach().clone() for name in like.variables},
        {name: getattr(model, name) for name in like.attributes},
        _statistics(model.get_vec_normalize_env()),
    )


def _apply(model: BaseAlgorithm, state: _LearnedState) -> None:
    """Write the weights, optimiser state and normaliser statistics in `state` into `model`."""
    parameters = sb3_private.named_for_loading(model, state.parameters)
    model.set_parameters(parameters, exact_match=True, device=model.device)
    for name, tensor in state.variables.items():
        recursive_getattr(model, name).data.copy_(tensor.data)
    vars(model).update(state.attributes)
    for name, statistic in state.statistics.items():
        setattr(model.get_vec_normalize_env(), name, statistic)
