"""This module keeps the marks by which an audit recognises a TRL model that it has seen before.

The marks are a small dict, which the audit writes into while it watches a model. They travel with
the weights: in the trainer's checkpoints, and with the model object between calls of `train()`.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.distributed.tensor import DTensor

from proxy_audit.adapters.trl.trainer_saver import TrainerSaver
from proxy_audit.records.policies import Snapshot

STATE_KEY = "proxy_audit"
"""Each checkpoint's trainer_state.json holds the audit's note under this key, for a resume."""
STATE_FORMAT = 1

Marks = dict[str, int]

_trained_models = WeakKeyDictionary[Any, tuple[Marks, list[float]]]()
"""This maps each model that has been audited to its marks, and to the checksums of its weights."""


def checkpoint_note(run_dir: Path, marks: Marks) -> dict[str, Any]:
    """Return the note that goes into each checkpoint. It follows later changes of `marks`."""
    return {"format": STATE_FORMAT, "run_dir": str(run_dir), "marks": marks}


def folder_of_checkpoint(trainer: Any) -> Path | None:
    """Return the audit's folder, if the trainer has resumed from a checkpoint that names one."""
    note = _stored_note(trainer)
    return Path(note["run_dir"]) if note else None


def marks_at_start(trainer: Any) -> Marks:
    """Return the marks of the weights that the trainer is about to train. New weights have none."""
    has_resumed = trainer.state.global_step > 0
    if has_resumed:
        return dict(_stored_note(trainer).get("marks", {}))
    if trainer.model not in _trained_models:
        return {}
    marks, checksums = _trained_models[trainer.model]
    # The user may have loaded other weights into the same object since.
    return dict(marks) if checksums == _checksums(trainer.model) else {}


def keep_marks(model: Any, marks: Marks) -> None:
    """Remember a model's marks once training has ended, for as long as its weights are the same."""
    with suppress(RuntimeError):  # If a broken device ended training, the user must see that error.
        _trained_models[model] = (marks, _checksums(model))


def weights_matcher(saver: TrainerSaver) -> Callable[[Snapshot], bool]:
    """Return a function that says whether the model has exactly a snapshot's weights.

    The model is saved once, at the first call, so the function is valid only until training begins.
    """
    own_hashes = cache(saver.weights_hashes)

    def has_weights_of(snapshot: Snapshot) -> bool:
        return bool(own_hashes()) and own_hashes().items() <= snapshot.sha256.items()

    return has_weights_of


def _stored_note(trainer: Any) -> dict[str, Any]:
    note = trainer.state.stateful_callbacks.get(STATE_KEY)
    return note if note and note["format"] == STATE_FORMAT else {}


@torch.no_grad()
def _checksums(model: Any) -> list[float]:
    """Return the sum of each of a model's parameters, or of this process's shard of it."""
    local = [x.to_local() if isinstance(x, DTensor) else x for x in model.parameters()]
    return [weights.sum(dtype=torch.float32).item() for weights in local]
