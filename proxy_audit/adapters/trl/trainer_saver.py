"""This module saves and loads a TRL trainer's weights, apart from the trainer's own checkpoints."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from accelerate.utils import broadcast, is_peft_model
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType
from transformers.utils import logging

from proxy_audit.adapters.trl import trl_private
from proxy_audit.adapters.trl.distributed import Processes
from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import sha256
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.saver import SaveSizes
from proxy_audit.snapshots.snapshot_files import require_intact

_ADAM_BYTES = 8
"""In the trainer's own checkpoints, Adam's state takes this many bytes for each trained weight."""


class TrainerSaver:
    """This class saves and restores a TRL trainer's policy. With PEFT it saves only the adapter."""

    algorithm = "transformers"

    def __init__(self, trainer: Any, processes: Processes) -> None:
        self._trainer = trainer
        self._is_main = processes.is_main
        self._set_aside = list[torch.Tensor]()
        self._save_together = processes.on_all(self._save)
        self._share_weights = processes.on_all(self._take_weights_of_main)
        self._set_weights_aside = processes.on_all(self._copy_weights)
        self._put_weights_back = processes.on_all(self._load_copy)
        self._forget_old_policy = processes.on_all(self._reset_training_state)
        self._update_vllm = processes.on_all(self._send_weights_to_vllm)

    def sizes(self) -> SaveSizes:
        """Estimate the bytes of one saved policy, and of one of the trainer's own checkpoints."""
        model = self._trainer.model
        trained = _trained(model)
        saved = trained if is_peft_model(model) else model.parameters()
        policy_bytes = sum(self._whole_count(each) * each.element_size() for each in saved)
        optimiser_bytes = _ADAM_BYTES * sum(map(self._whole_count, trained))
        return SaveSizes(policy_bytes, policy_bytes + optimiser_bytes)

    def save(self, folder: Path) -> None:
        self._save_together(folder)  # Sharded weights have to be gathered from every process.

    def weights_hashes(self) -> dict[str, str]:
        """Return the hashes that a snapshot taken now would have for its files of weights."""
        # The system's folder for temporary files may be too small for a model.
        with TemporaryDirectory(dir=self._trainer.args.output_dir) as name:
            folder = Path(name)
            self.save(folder)
            files = folder.rglob("*.safetensors")
            return {file.relative_to(folder).as_posix(): sha256(file) for file in files}

    def restore(self, snapshot: Snapshot) -> str:
        """Make a saved policy the trainer's in every process, and return a note for the user."""
        self._load(snapshot)
        self._forget_old_policy()
        remarks = ["The trainer's checkpoints are unchanged. Keep this policy with `save_model()`."]
        if self._trainer.use_vllm:
            try:
                self._update_vllm()
            except Exception as error:  # The model is restored all the same, so we must not raise.
                remarks.append(
                    f"vLLM still has the old weights ({type(error).__name__}: {error}). The "
                    "trainer will send it these before it generates again."
                )
        elif getattr(self._trainer, "rollout_func", None):
            remarks.append("If `rollout_func` keeps a copy of the weights, update that copy.")
        return " ".join(remarks)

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

    def _whole_count(self, weights: torch.Tensor) -> int:
        """Return the number of elements of a parameter, of which this process may hold a shard."""
        model = self._trainer.model
        if isinstance(model, FullyShardedDataParallel):
            return weights.numel() * model.world_size
        return getattr(weights, "ds_numel", weights.numel())  # ZeRO-3 leaves the tensor empty.

    def _save(self, folder: Path) -> None:
        with _unnoticed(), _gathered_on_save(self._trainer), ExitStack() as stack:
            if not self._is_main:  # With `save_on_each_node`, other processes write a copy too.
                folder = Path(stack.enter_context(TemporaryDirectory()))
            trl_private.save_without_upload(self._trainer, folder)

    def _take_weights_of_main(self) -> None:
        for weights in _restored(self._trainer.model):
            broadcast(weights)

    def _copy_weights(self) -> None:
        self._set_aside = [x.to("cpu", copy=True) for x in _restored(self._trainer.model)]

    def _load_copy(self) -> None:
        for weights, copy in zip(_restored(self._trainer.model), self._set_aside, strict=True):
            weights.copy_(copy)
        self._set_aside = []

    def _reset_training_state(self) -> None:
        """Clear what the trainer has derived from the weights that a rollback has replaced."""
        trainer = self._trainer
        trainer.optimizer.state.clear()
        trl_private.forget_generation(trainer)
        if trainer.args.sync_ref_model:  # The KL penalty would pull training back to the hack.
            unwrap = trainer.accelerator.unwrap_model
            reference = unwrap(trainer.ref_model, keep_torch_compile=False)
            reference.load_state_dict(trainer.model.state_dict())

    def _send_weights_to_vllm(self) -> None:
        """Update vLLM at once, because its server may have other clients than the trainer."""
        generation = self._trainer.vllm_generation
        # An engine that sleeps holds no weights, and takes the trainer's whenever it wakes.
        sleeps = generation.mode == "colocate" and generation.enable_sleep_mode
        if not sleeps:
            generation.sync_weights()


def _restored(model: Any) -> list[torch.Tensor]:
    """Return the tensors that loading a snapshot overwrites. They share the model's memory."""
    if not is_peft_model(model):
        return list(model.state_dict().values())
    # The name of the adapter is one level in the name of each of its parameters.
    named = model.named_parameters()
    adapter = model.active_adapter
    return [x.detach() for name, x in named if x.requires_grad or adapter in name.split(".")]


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


@contextmanager
def _gathered_on_save(trainer: Any) -> Iterator[None]:
    """Make `save_model` write the whole model inside the block, even under FSDP.

    It writes nothing at all if FSDP's own checkpoints are set to be shards.
    """
    with ExitStack() as stack:
        if trainer.is_fsdp_enabled:
            plugin = trainer.accelerator.state.fsdp_plugin
            stack.callback(setattr, plugin, "state_dict_type", plugin.state_dict_type)
            plugin.state_dict_type = StateDictType.FULL_STATE_DICT
        yield


def _restore_model(model: Any, folder: Path) -> None:
    # Some layers may be more precise than the rest, and must not be rounded on the way.
    dtypes = {weights.dtype for weights in model.parameters() if weights.is_floating_point()}
    widest = reduce(torch.promote_types, dtypes)
    # A whole model is built, as the file's tensors may differ from the model's in name and layout.
    saved = type(model).from_pretrained(folder, dtype=widest).state_dict()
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
