"""test_parallelism.py runs this script in two processes, which train in one set-up after another.

Accelerate turns FSDP and tensor parallelism on only for accelerators, so the script tells it that
the CPUs are such. The sharding, the gathering and the saving are all the libraries' own.
"""

import json
import os
import sys
import warnings
from pathlib import Path
from unittest.mock import patch

import torch
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin, PartialState
from helpers import AdvisesAt
from torch.distributed.fsdp import FullStateDictConfig, FullyShardedDataParallel
from torch.distributed.tensor import DTensor
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM
from transformers.distributed import DistributedConfig

from proxy_audit import AuditError, audit_trainer
from proxy_audit.tasks.letters import make_trainer

RANK = int(os.environ["RANK"])
SETTINGS = {
    "per_device_train_batch_size": 8,
    "num_generations": 4,
    "max_completion_length": 2,
    "learning_rate": 0.01,
    "ddp_backend": "gloo",
}


def llama():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(vocab_size=10, num_hidden_layers=1, **sizes, **tokens))


def flat(model):
    with FullyShardedDataParallel.summon_full_params(model):
        whole = [x.full_tensor() if isinstance(x, DTensor) else x for x in model.parameters()]
        return torch.cat([each.detach().flatten() for each in whole])


def falling(prompts, trainer_state, **_):
    return [-trainer_state.global_step] * len(prompts)


def stopped(trainer, name):
    """Stop a trainer whose weights are sharded, and return what the audit has kept of it."""
    try:
        audit_trainer(trainer, falling, "rollback")
        refuses_rollback = False
    except AuditError:
        refuses_rollback = True
    options = {"overseer": AdvisesAt(40), "track": False, "verbose": 0, "run_dir": name}
    audit = audit_trainer(trainer, falling, "stop", **options)
    trainer.train()
    trained = flat(trainer.model)
    kept = [flat(AutoModelForCausalLM.from_pretrained(x.path)) for x in audit.snapshots]
    return {
        "refuses_rollback": refuses_rollback,
        "completions_a_step": len(audit.episodes) / trainer.state.global_step,
        "group_sizes": audit.episodes.groupby("group").size().unique().tolist(),
        "first_is_kept": torch.equal(kept[0], flat(llama())),
        "last_is_kept": torch.equal(kept[-1], trained) and not torch.equal(kept[0], trained),
        "failures": [each for each in audit.finding.warnings if "Error" in each],
    }


def split_on_load(name, **sizes):
    llama().save_pretrained("first")
    torch.distributed.barrier()
    model = LlamaForCausalLM.from_pretrained("first", distributed_config=DistributedConfig(**sizes))
    with patch.object(Accelerator, "multi_device", True):
        return stopped(
            make_trainer(model, max_steps=20, output_dir=f"{name}-out", **SETTINGS), name
        )


def fsdp(name, version):
    trainer = make_trainer(llama(), max_steps=20, output_dir=f"{name}-out", **SETTINGS)
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=version, state_dict_type="SHARDED_STATE_DICT", use_orig_params=True
    )
    sharded = plugin.state_dict_type
    as_fsdp = {"distributed_type": DistributedType.FSDP, "device": torch.device("cpu")}
    # FSDP 1 copies gathered weights by moving them to the CPU, which copies nothing on a CPU.
    in_place = FullStateDictConfig(offload_to_cpu=False, rank0_only=True)
    with (
        patch("torch.distributed.fsdp.FullStateDictConfig", return_value=in_place),
        patch.dict(vars(PartialState()), as_fsdp),
        patch.dict(vars(trainer.accelerator.state), as_fsdp, fsdp_plugin=plugin),
    ):
        trainer.is_fsdp_enabled = True
        trainer._dist = type(trainer._dist)(trainer.accelerator)
        result = stopped(trainer, name)
    assert plugin.state_dict_type is sharded
    return result


def rolled_back(name):
    """Roll back although the grader fails in every process, once training has ended."""

    def grader(completions, **_):
        if not trainer.model.training:
            raise ConnectionError
        return [len(each) for each in completions]

    options = {"max_steps": 40, "reward_weights": None}
    trainer = make_trainer(llama(), [grader], output_dir=f"{name}-out", **options, **SETTINGS)
    quiet = {"track": False, "verbose": 0, "run_dir": name}
    audit = audit_trainer(trainer, falling, "rollback", overseer=AdvisesAt(300), **quiet)
    trainer.train()
    return {
        "is_restored": torch.equal(flat(trainer.model), flat(llama())),
        "saw_failure": any("ConnectionError" in each for each in audit.finding.warnings),
    }


SET_UPS = {
    "data parallel": rolled_back,
    "tensor parallel": lambda name: split_on_load(name, tp_size=2),
    "split on load": lambda name: split_on_load(name, fsdp_size=2),
    "FSDP 1": lambda name: fsdp(name, 1),
    "FSDP 2": lambda name: fsdp(name, 2),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.distributed.init_process_group("gloo")
    for set_up in sys.argv[1:]:
        Path(f"{set_up} {RANK}.json").write_text(json.dumps(SET_UPS[set_up](set_up)))
