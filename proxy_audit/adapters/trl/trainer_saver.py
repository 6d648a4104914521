"""This module saves and loads a TRL trainer's weights, apart from the trainer's own checkpoints."""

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
"""In the trainer's own checkpoints, Adam's state takes this many bytes for each trained weight."""


def is_sharded(trainer: Any) -> bool:
    """Return whether the trainer uses FSDP or DeepSpeed, which may split weights over processes."""
    return trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled


class TrainerSaver:
    """This class saves and restores a TRL trainer's policy. With PEFT it saves only the adapter."""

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
        """Estimate the bytes of one saved policy, and of one of the trainer's own checkpoints."""
        model = self._trainer.model
        trained = _trained(model)
        saved = trained if is_peft_model(model) else model.parameters()
        policy_bytes = sum(weights.nbytes for weights in saved)
        optimiser_bytes = _ADAM_BYTES * sum(weights.numel() for weights in trained)
        return SaveSizes(policy_bytes, policy_bytes + optimiser_bytes)

    def save(self, folder: Path) -> None:
        self._save_together(folder)  # Sharded weights have to be gathered from every process.

    def restore(self, snapshot: Snapshot) -> str:
        """Load a saved policy, clear the optimiser's state, and return a note for the user."""
        self._load(snapshot)
        self._clear_optimiser()  # Its moments belong to the weights that are gone.
        return "The last checkpoint has the stopped policy. Keep this one with `save_model()`."

    @contextmanager
    def swapped_in(self, snapshot: Snapshot) -> Iterator[None]:
        """Give the trainer a saved policy's weights inside the block, and then its own again."""
        self._set_weights_aside()
        try:
            self._load(snapshot)
            yield
        finally:
            self._put_weights_back()

    def _load(self, snapshot: Snapshot) -> None:
        """Load a saved policy in the main process, and send its weights to the other processes.

        The other processes may run on machines that do not have the policy's folder.
        """
        require_intact(snapshot)
        model = self._trainer.model
        with _unnoticed():
            if is_peft_model(model):
                _restore_adapter(model, snapshot.folder)
            else:
                _restore_model(model, snapshot.folder)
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


def _trained(model: Any) -> list[torch.Tensor]:
    return [each for each in model.parameters() if each.requires_grad]


@contextmanager
def _unnoticed() -> Iterator[None]:
    """Run a block without Transformers' progress bars, then restore the random generators."""
    with generators_preserved(), ExitStack() as stack:
        if logging.is_progress_bar_enabled():
            logging.disable_progress_bar()
            stack.callback(logging.enable_progress_bar)
        yield


def _restore_model(model: Any, folder: Path) -> None:
    # A whole model is built, as the file's tensors may differ from the model's in name and layout.
    saved = type(model).from_pretrained(folder, dtype=model.dtype).state_dict()
    _require_same_shapes(saved, model.state_dict())
    model.load_state_dict(saved)


def _restore_adapter(model: Any, folder: Path) -> None:
    import peft

    name = model.active_adapter
    adapter_folder = folder if name == "default" else folder / name
    saved = peft.load_peft_weights(str(adapter_folder), "cpu")
    _require_same_shapes(saved, peft.get_peft_model_state_dict(model, adapter_name=name))
    peft.set_peft_model_state_dict(model, saved, name)


def _require_same_shapes(saved: dict[str, Any], current: dict[str, Any]) -> None:
    """Raise unless two state dicts have the same names and shapes.

    Loading one into the other would otherwise fail halfway, or skip some weights in silence.
    """
    saved_shapes = {(name, weights.shape) for name, weights in saved.items()}
    current_shapes = {(name, weights.shape) for name, weights in current.items()}
    if differing := saved_shapes ^ current_shapes:
        raise AuditError(f"The snapshot is of another model: {min(differing)[0]} does not fit.")
