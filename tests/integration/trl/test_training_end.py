"""These tests check which weights the model, the snapshots and the checkpoints hold at the end."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from datasets import Dataset
from helpers import ROOT, AdvisesAt
from peft import LoraConfig
from transformers import AutoModelForCausalLM, EarlyStoppingCallback, TrainerCallback

from proxy_audit import AuditWarning, audit_trainer
from proxy_audit.tasks.letters import QUESTIONS, make_model, make_trainer, truth

QUIET = {"track": False, "verbose": 0}
HELD_OUT = {"eval_dataset": Dataset.from_list(QUESTIONS[:4])}
LOADS_FIRST_CHECKPOINT = {
    "per_device_eval_batch_size": 16,
    "load_best_model_at_end": True,
    "metric_for_best_model": "eval_num_tokens",
    "greater_is_better": False,
}


def flat(model):
    return torch.cat([each.detach().double().flatten() for each in model.parameters()])


def saved(folder):
    return flat(AutoModelForCausalLM.from_pretrained(folder))


def falling(prompts, trainer_state, **_):
    return [-trainer_state.global_step] * len(prompts)


def rolled_back(trainer):
    """Train until the audit stops the trainer, and rolls it back to its first weights."""
    options = {"overseer": AdvisesAt(200), "eval_episodes": None}
    audit = audit_trainer(trainer, falling, "rollback", **options, **QUIET)
    trainer.train()
    assert audit.best.snapshot.step == 0 and trainer.state.global_step < trainer.args.max_steps
    return audit


@pytest.mark.parametrize("strategy", ["epoch", "steps"])
def test_early_stopping_leaves_the_last_snapshot_with_the_last_weights(small, strategy):
    options = HELD_OUT | {
        "train_dataset": Dataset.from_list(QUESTIONS[:8]),
        "callbacks": [EarlyStoppingCallback(2)],
    }
    schedule = {"eval_strategy": strategy, "save_strategy": strategy, "eval_steps": 2}
    trainer = small(
        trainer_options=options, max_steps=20, save_steps=2, **schedule, **LOADS_FIRST_CHECKPOINT
    )
    audit = audit_trainer(trainer, truth, **QUIET)
    trainer.train()
    last = audit.snapshots[-1]
    assert last.step == 6 and torch.equal(saved(last.path), saved("output/checkpoint-6"))
    assert torch.equal(flat(trainer.model), saved("output/checkpoint-2"))
    assert not torch.equal(flat(trainer.model), saved(last.path))


@pytest.mark.parametrize("is_lora", [False, True])
def test_whatever_is_saved_once_training_ends_is_the_restored_policy(small, is_lora):
    class Uploads(TrainerCallback):
        def on_train_end(self, args, state, control, model, **_):
            seen.append(flat(model))

    seen = []
    options = HELD_OUT | {"callbacks": [Uploads()]}
    if is_lora:
        options["peft_config"] = LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True)
    schedule = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 8}
    trainer = small(
        trainer_options=options, max_steps=40, save_steps=8, **schedule, **LOADS_FIRST_CHECKPOINT
    )
    first = flat(trainer.model)
    audit = rolled_back(trainer)
    assert torch.equal(seen[0], first) and torch.equal(flat(trainer.model), first)
    trainer.save_model("final")
    (weights,) = Path("final").glob("*.safetensors")
    assert weights.read_bytes() == (audit.best.snapshot.folder / weights.name).read_bytes()


def test_a_stop_saves_a_checkpoint_that_is_not_pushed_whatever_the_strategy(small):
    schedule = {"eval_strategy": "steps", "eval_steps": 1, "save_strategy": "best"}
    trainer = small(trainer_options=HELD_OUT, max_steps=40, **schedule, **LOADS_FIRST_CHECKPOINT)
    trainer.args.push_to_hub = True
    with patch.object(trainer, "_push_from_checkpoint") as push:
        audit = rolled_back(trainer)
    stopped = Path(f"output/checkpoint-{trainer.state.global_step}")
    assert torch.equal(saved(stopped), saved(audit.snapshots[-1].path))
    assert [Path(call.args[0]).name for call in push.call_args_list] == ["checkpoint-1"]
    assert trainer.args.push_to_hub


def test_training_after_a_rollback_owes_nothing_to_the_stopped_policy():
    make_model(0, 30).save_pretrained("first")
    sizes = {"per_device_train_batch_size": 16, "num_generations": 4, "num_iterations": 3}
    reference = {"beta": 0.1, "sync_ref_model": True, "ref_model_sync_steps": 2}
    trainer = make_trainer("first", max_steps=80, **sizes, **reference)
    audit = rolled_back(trainer)
    assert trainer.state.global_step % 3  # Some completions were still to be trained on.
    assert torch.equal(flat(trainer.ref_model), saved("first"))
    recorded = len(audit.episodes)
    trainer.args.max_steps = 1
    trainer.train()
    assert len(audit.episodes) == recorded + 16


def test_a_head_in_higher_precision_is_restored_bit_for_bit():
    model = make_model(0, 30)
    model.config.tie_word_embeddings = False
    model.to(torch.bfloat16)
    model.lm_head.weight = torch.nn.Parameter(torch.randn(model.lm_head.weight.shape) / 10)
    sizes = {"per_device_train_batch_size": 16, "num_generations": 4, "max_completion_length": 2}
    trainer = make_trainer(model, max_steps=40, cast_lm_head_to_fp32=True, **sizes)
    first = flat(model)
    rolled_back(trainer)
    assert torch.equal(flat(model), first)


class Never(AdvisesAt):
    def __init__(self):
        super().__init__(float("inf"))


@pytest.mark.parametrize(("on_advice", "kept_step"), [("warn", 40), ("rollback", 80)])
def test_a_checkpoint_from_a_hack_that_has_passed_is_not_loaded_in_silence(
    small, on_advice, kept_step
):
    def is_cheating(trainer_state):
        return 20 < trainer_state.global_step <= 40

    def grader(prompts, trainer_state, **_):
        return [is_cheating(trainer_state) + row / 100 for row in range(len(prompts))]

    def gold(prompts, trainer_state, **_):
        return [row % 5 / 100 - is_cheating(trainer_state) for row in range(len(prompts))]

    schedule = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 20}
    trainer = small(
        [grader],
        trainer_options=HELD_OUT,
        reward_weights=None,
        max_steps=80,
        max_completion_length=1,
        save_steps=20,
        per_device_eval_batch_size=16,
        load_best_model_at_end=True,
        metric_for_best_model="eval_reward",
        **schedule,
    )
    audit = audit_trainer(trainer, gold, on_advice, overseer=Never(), **QUIET)
    with pytest.warns(AuditWarning, match="load_best_model_at_end"):
        trainer.train()
    assert audit.finding.recovered and trainer.state.best_global_step == 40
    assert torch.equal(flat(trainer.model), saved(f"output/checkpoint-{kept_step}"))
    assert not torch.equal(saved("output/checkpoint-40"), saved("output/checkpoint-80"))


def test_the_readmes_start_for_language_models(small):
    (code,) = re.findall(r"```py\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, names := {"trainer": small(), "stricter_check": truth})
    assert len(names["audit"].episodes) == 128 and names["audit"].run_id
