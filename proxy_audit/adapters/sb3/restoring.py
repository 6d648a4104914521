"""Putting a snapshot back into the live model: all of it, or nothing."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr

from proxy_audit.adapters.sb3.portable.loading import pickled_attributes
from proxy_audit.adapters.sb3.portable.unpickling import SeparateUnpickler
from proxy_audit.errors import AuditError
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.snapshot_files import require_intact


@dataclass(frozen=True)
class _LearnedState:
    """All that training changes and a rollback restores."""

    parameters: dict[str, Any]
    """The state dicts of the networks and the optimisers."""
    variables: dict[str, Any]
    """Loose tensors, such as SAC's entropy coefficient."""
    attributes: dict[str, Any]
    """Where a library without torch, such as SBX, keeps its weights."""
    statistics: dict[str, Any]
    """The normaliser's."""


def restore(model: BaseAlgorithm, snapshot: Snapshot) -> str | None:
    """Returns a remark if the snapshot lacked the optimisers' state."""
    saved = saved_state(model, snapshot)
    before = _live_state(model, saved)
    try:
        _apply(model, saved)
    except BaseException:
        _apply(model, before)
        raise
    had_state, has_state = (
        any(x.get("state") for x in s.parameters.values()) for s in (before, saved)
    )
    if had_state and not has_state:
        return "That snapshot holds no optimiser state, so the optimisers start afresh."
    return None


def saved_state(model: BaseAlgorithm, snapshot: Snapshot) -> _LearnedState:
    """Raises unless the snapshot holds a policy of the same build as the model's."""
    require_intact(snapshot)
    _, parameters, variables = load_from_zip_file(snapshot.path, False, device="cpu")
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
    statistics = _statistics(unpickler.loads(path.read_bytes()) if path else None)
    tensors = {name: tensor for name, tensor in (variables or {}).items() if tensor is not None}
    saved = _LearnedState(parameters, tensors, attributes, statistics)
    live = model.get_parameters(), _statistics(model.get_vec_normalize_env())
    if _build(saved.parameters, saved.statistics) != _build(*live):
        raise AuditError(
            f"The snapshot {snapshot.name} is of another network or normaliser than this model's. "
            "Give each model its own run_dir."
        )
    return saved


def _statistics(normaliser: Any) -> dict[str, Any]:
    names = () if normaliser is None else ("ret_rms", *["obs_rms"] * normaliser.norm_obs)
    return {name: getattr(normaliser, name) for name in names}


def _build(parameters: dict[str, Any], statistics: dict[str, Any]) -> tuple[Any, ...]:
    shapes = {
        name: {key: each.shape for key, each in state.items() if torch.is_tensor(each)}
        for name, state in parameters.items()
    }
    return shapes, set(statistics)


def _live_state(model: BaseAlgorithm, like: _LearnedState) -> _LearnedState:
    return _LearnedState(
        copy.deepcopy(model.get_parameters()),
        {name: recursive_getattr(model, name).detach().clone() for name in like.variables},
        {name: getattr(model, name) for name in like.attributes},
        _statistics(model.get_vec_normalize_env()),
    )


def _apply(model: BaseAlgorithm, state: _LearnedState) -> None:
    model.set_parameters(state.parameters, exact_match=True, device=model.device)
    for name, tensor in state.variables.items():
        recursive_getattr(model, name).data.copy_(tensor.data)
    vars(model).update(state.attributes)
    for name, statistic in state.statistics.items():
        setattr(model.get_vec_normalize_env(), name, statistic)
