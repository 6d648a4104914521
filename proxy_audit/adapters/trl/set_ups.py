"""This module tells how a TRL trainer is spread over processes, and refuses unsafe set-ups."""

from typing import Any

from torch.distributed.tensor import DTensor
from trl import GRPOTrainer, RLOOTrainer

from proxy_audit.adapters.trl import trl_private
from proxy_audit.errors import AuditError

_GATHERS_ON_SAVE = "stage3_gather_16bit_weights_on_model_save"


def is_sharded(trainer: Any) -> bool:
    """Return whether the trainer's weights may be split over processes.

    FSDP, DeepSpeed and tensor parallelism do that. So does a model that was split as it was loaded,
    of which the trainer's own settings say nothing.
    """
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled or trainer.get_tp_size() > 1:
        return True
    return any(isinstance(weights, DTensor) for weights in trainer.model.parameters())


def require_supported(trainer: Any, on_advice: str) -> None:
    """Raise if this trainer cannot be audited, or cannot do what `on_advice` asks."""
    if not isinstance(trainer, GRPOTrainer | RLOOTrainer):
        raise AuditError(
            f"audit_trainer takes a GRPOTrainer or an RLOOTrainer, not {type(trainer).__name__}. "
            "From any other trainer, pass the rewards to `Auditor.record`."
        )
    _require_known_batches(trainer)
    _require_whole_saves(trainer)
    if on_advice == "rollback" and is_sharded(trainer):
        raise AuditError(
            "Weights cannot be put back under FSDP, DeepSpeed or tensor parallelism. Use "
            "on_advice='stop', and load `audit.best.snapshot.path` afterwards."
        )


def _require_known_batches(trainer: Any) -> None:
    """Raise if several processes work on one batch, and TRL takes their batches to be distinct."""
    mesh = trainer.accelerator.parallelism_config
    loaded_as = getattr(trainer.model.config, "distributed_config", None)
    sizes = {
        "cp_size": mesh.cp_size if mesh else 1,
        "sp_size": mesh.sp_size if mesh else 1,
        "pp_size": getattr(loaded_as, "pp_size", 1),
    }
    for name, size in sizes.items():
        if size > 1:
            raise AuditError(
                f"{name} is {size}, but TRL does not generate under context, sequence or pipeline "
                f"parallelism, so its completions cannot be counted. Set {name} to 1."
            )
    tensor_parallel = max(trainer.get_tp_size(), mesh.tp_size if mesh else 1)
    if tensor_parallel != trl_private.processes_per_batch(trainer):
        raise AuditError(
            f"Tensor parallelism splits the model over {tensor_parallel} processes, but TRL has "
            "each of them sample on its own, so its completions cannot be counted. Use TRL 1.21 or "
            "later, and set `tp_size` when you load the model, not DeepSpeed's `autotp_size`."
        )


def _require_whole_saves(trainer: Any) -> None:
    """Raise if `save_model` would write shards, which `from_pretrained` cannot open."""
    if trainer.is_fsdp_xla_enabled:
        raise AuditError(
            "The audit cannot save snapshots of a model that XLA's FSDP has split. Train without "
            "it, or pass the rewards to `Auditor.record`."
        )
    if trainer.is_deepspeed_enabled:
        config = trainer.accelerator.state.deepspeed_plugin.hf_ds_config
        gathers = config.get_value(f"zero_optimization.{_GATHERS_ON_SAVE}")
        if config.is_zero3() and gathers is not True:  # Accelerate reads "auto" as false.
            raise AuditError(
                "DeepSpeed ZeRO-3 would save each snapshot as shards, with the optimiser's state. "
                f"Set `{_GATHERS_ON_SAVE}` to true in DeepSpeed's config, or "
                "`zero3_save_16bit_model` in Accelerate's."
            )
