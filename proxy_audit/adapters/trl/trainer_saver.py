"""Saving a trainer's weights outside its own checkpoints, and putting them back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast, is_peft_model
from transformers.utils import logging

from proxy_audit.adapters.trl import trl_private
from proxy_audit.adapters.trl.distributed import Processes
from proxy_audit.errors import AuditError
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.saver import SaveSizes
from proxy_audit.snapshots.snapshot_files import require_intact

_ADAM_BYTES = 8
"""For each trained weight, in one of the trainer's own checkpoints."""


def is_sharded(trainer: Any) -> bool:
    """Whether a process may hold only a part of the weights, or of their master copy."""
    return trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled


def _trained(model: Any) -> list[torch.Tensor]:
    return [each for each in model.parameters() if each.requires_grad]


@contextmanager
def _unnoticed() -> Iterator[None]:
    """With no random draws and no progress bars."""
    with generators_preserved(), ExitStack() as stack:
        if logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            stack.callback(logging.enable_progress_bar)
        yield


class TrainerSaver:
    """The `PolicySaver` of a TRL trainer. With PEFT a snapshot holds only the adapter."""

    algorithm = "transformers"

    def __init__(self, trainer: Any, processes: Processes) -> None:
        self._trainer = trainer
        self._set_aside = list[torch.Tensor]()
        self._save_together = processes.on_all(self._save)
        self._share_weights = processes.on_all(self._take_weights_of_main)
        self._set_weights_aside = processes.on_all(self._copy_weights)
        self._put_weights_back = processes.on_all(self._load_copy)
        self._clear_optimiser = processes.on_all(lambda: trainer.optimizer.state.clear())

    def sizes(self) -> SaveSizes:
        model = self._trainer.model
        trained = _trained(model)
        saved = sum(x.nbytes for x in (trained if is_peft_model(model) else model.parameters()))
        return SaveSizes(saved, saved + _ADAM_BYTES * sum(map(torch.numel, trained)))

    def save(self, folder: Path) -> None:
        self._save_together(folder)  # sharded weights are gathered from every process

    def restore(self, snapshot: Snapshot) -> str:
        self._load(snapshot)
        self._clear_optimiser()  # its moments belong to the weights that are gone
        return "The last checkpoint has the stopped policy. Keep this one with `save_model()`."

    @contextmanager
    def swapped_in(self, snapshot: Snapshot) -> Iterator[None]:
        self._set_weights_aside()
        try:
            self._load(snapshot)
            yield
        finally:
            self._put_weights_back()

    def _load(self, snapshot: Snapshot) -> None:
        """Only the main process reads the folder, which the others' machines may not have."""
        require_intact(snapshot)
        model = self._trainer.model
        with _unnoticed():
            (_restore_adapter if is_peft_model(model) else _restore_model)(model, snapshot.folder)
        self._share_weights()

    def _save(self, folder: Path) -> None:
        with _unnoticed():
            trl_private.save_without_upload(self._trainer, folder)

    def _take_weights_of_main(self) -> None:
        for weights in _trained(self._trainer.model):
            broadcast(weights.data)

    def _copy_weights(self) -> None:
        self._set_aside = [x.detach().to("cpu", copy=True) for x in _trained(self._trainer.model)]

    def _load_copy(self) -> None:
        for weights, copy in zip(_trained(self._trainer.model), self._set_aside, strict=True):
            weights.data.copy_(copy)
        self._set_aside = []


def _restore_model(model: Any, folder: Path) -> None:
    # Not from the file's own tensors, whose names and layout may differ from the model's.
    saved = type(model).from_pretrained(folder, dtype=model.dtype).state_dict()
    _require_same_shapes(saved, model.state_dict())
    model.load_state_dict(saved)


def _restore_adapter(model: Any, folder: Path) -> None:
    import peft

    name = model.active_adapter
    saved = peft.load_peft_weights(str(folder if name == "default" else folder / name), "cpu")
    _require_same_shapes(saved, peft.get_peft_model_state_dict(model, adapter_name=name))
    peft.set_peft_model_state_dict(model, saved, name)


def _require_same_shapes(saved: dict[str, Any], current: dict[str, Any]) -> None:
    """Loading would otherwise fail halfway, or skip some weights in silence."""
    one, other = ({(name, x.shape) for name, x in each.items()} for each in (saved, current))
    if differing := one ^ other:
        raise AuditError(f"The snapshot is of another model: {min(differing)[0]} does not fit.")
