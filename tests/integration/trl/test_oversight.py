"""These tests stop, roll back, resume and repair a TRL trainer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, AdvisesAt, Dial, cli, free_port, python
from mlflow import MlflowClient
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM, TrainerCallback

from proxy_audit import audit_trainer, gate, load, repair
from proxy_audit.tasks.letters import (
    fresh_score,
    lenient,
    make_model,
    make_trainer,
    strict,
    truth,
    variety,
)

QUIET = {"track": False, "verbose": 0}


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters())


def test_a_real_hack_is_stopped_rolled_back_shown_and_repaired(page):
    saving = {"save_strategy": "steps", "save_steps": 10, "save_total_limit": 1}
    weights = {"reward_weights": [1, 0, 0.1], "seed": 1}
    trainer = make_trainer(make_model(1), [lenient, truth, variety], **weights, **saving)
    audit = audit_trainer(trainer, "truth", "rollback", **QUIET)
    trainer.train()
    step = trainer.state.global_step
    best = audit.best.snapshot
    assert (
        audit.finding.verdict == "hacking"
        and audit.hackability.hackable
        and step < trainer.args.max_steps
    )
    explanation = audit.finding.explanation
    assert next(iter(explanation.parts)) == "lenient" and explanation.in_tokens
    (checkpoint,) = Path("output").glob("checkpoint-*")
    assert checkpoint.name == f"checkpoint-{step}" and (checkpoint / "optimizer.pt").exists()
    assert torch.equal(flat(trainer.model), flat(AutoModelForCausalLM.from_pretrained(best.path)))
    hacked = AutoModelForCausalLM.from_pretrained(checkpoint)
    assert fresh_score(trainer.model, 2) > fresh_score(hacked, 2) + 0.1

    fix = repair(audit.run_dir)
    assert list(fix.weights) == ["lenient", "truth", "variety"] and fix.reward_weights[1] == 0
    assert fix.reward_weights[2] < 0 and f"reward_weights={fix.reward_weights}" in str(fix)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((audit.run_dir / "report.html").as_uri())
    assert page.locator(".overpaid").count() == 4
    returns = page.locator(".overpaid").first.locator(".true, .proxy").all_inner_texts()
    assert [float(text.split()[-1]) for text in returns] == [0, 1.1]
    assert page.locator("h2", has_text="onset").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("changes", [{}, {"multi_objective_aggregation": "normalize_then_sum"}])
@pytest.mark.filterwarnings("ignore:The trainer normalises")
def test_with_nothing_to_reweight_the_grader_itself_must_change(changes):
    def gold(**arguments):  # an unpaid copy of the truth is no way out
        return truth(**arguments)

    trainer = make_trainer(make_model(1), [lenient, gold], reward_weights=[1, 0], seed=1, **changes)
    audit = audit_trainer(trainer, truth, "stop", **QUIET)
    trainer.train()
    result = cli("repair", audit.run_dir)
    fix = repair(audit)
    assert result.exit_code == 1 and fix.reward_weights is None
    assert fix.outcome == "cannot help" and "'lenient'" in fix.reason


def test_a_lone_grader_must_change_even_if_the_fall_is_too_small_to_rank_policies(small):
    def grader(prompts, trainer_state, **_):
        return [trainer_state.global_step / 56] * len(prompts)

    def rare(prompts, trainer_state, **_):
        return [float(row < 4 and trainer_state.global_step < 28) for row in range(len(prompts))]

    trainer = small([grader], reward_weights=None, max_steps=56)
    audit = audit_trainer(trainer, rare, **QUIET)
    trainer.train()
    assert audit.finding.verdict == "hacking"
    fix = repair(audit)
    assert fix.outcome == "cannot help" and "'grader'" in fix.reason


def test_a_warning_lets_training_go_on(small):
    audit = audit_trainer(trainer := small(max_steps=16), truth, overseer=AdvisesAt(50), **QUIET)
    trainer.train()
    assert audit.advice and trainer.state.global_step == 16


def test_a_lora_adapter_is_kept_within_the_disk_budget_and_restored(small):
    lora = {"peft_config": LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True)}
    trainer = small(trainer_options=lora, max_steps=60, learning_rate=0.01)
    options = {"overseer": AdvisesAt(600), "max_snapshot_bytes": 150_000}
    audit = audit_trainer(
        trainer, lambda **x: [-x["trainer_state"].global_step] * 16, "rollback", **options, **QUIET
    )
    trainer.train()
    files = list((audit.run_dir / "snapshots").glob("*/*"))
    assert sum(each.stat().st_size for each in files) <= 150_000 and len(audit.snapshots) > 2
    assert audit.best.snapshot.step == 0 and 30 < trainer.state.global_step < 60
    kept = PeftModel.from_pretrained(make_model(0, 30), audit.best.snapshot.path)
    stopped = PeftModel.from_pretrained(
        make_model(0, 30), next(Path("output").glob("checkpoint-*"))
    )
    assert torch.equal(flat(trainer.model), flat(kept)) and not torch.equal(
        flat(kept), flat(stopped)
    )


class DiesAt(TrainerCallback):
    def __init__(self, step):
        self._step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self._step:
            raise KeyboardInterrupt


@pytest.fixture
def died(small):
    """An audit of 14 steps, whose last checkpoint is of step 8, and a maker of its trainers."""

    def make(*arguments, **changes):
        return small(*arguments, max_steps=20, save_strategy="steps", save_steps=8, **changes)

    audit = audit_trainer(trainer := make(), truth, **QUIET)
    trainer.add_callback(DiesAt(14))
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert load(audit.run_dir).status == "interrupted"
    return audit, make


def test_a_resumed_run_finds_its_audit_and_counts_each_step_once(died):
    first, make = died
    audit = audit_trainer(trainer := make(), truth, **QUIET)
    trainer.train(resume_from_checkpoint=True)
    episodes = audit.episodes
    assert audit.run_dir == first.run_dir and len(list(Path("audits").iterdir())) == 1
    assert episodes[~episodes.abandoned].start_step.tolist() == sorted([*range(20)] * 16)
    assert set(episodes[episodes.abandoned].start_step) == set(range(8, 14))
    scores = load(audit.run_dir).policies.scores.values()
    assert sum(each.episodes for each in scores) == 20 * 4 and audit.snapshots[-1].step == 20


def test_a_resume_with_new_weights_begins_a_phase(died):
    audit = audit_trainer(trainer := died[1](reward_weights=[1, -2]), truth, **QUIET)
    trainer.train(resume_from_checkpoint=True)
    assert [each.weights["variety"] for each in load(audit.run_dir).phases] == [0.1, -2]
    assert audit.episodes.groupby("phase").size().tolist() == [14 * 16, 12 * 16]


@pytest.mark.parametrize(("true", "named"), [(strict, None), (truth, "harder prompts")])
def test_a_resume_with_a_new_truth_or_a_named_phase_continues_the_audit(died, true, named):
    first, make = died
    audit = audit_trainer(trainer := make(), true, **QUIET)
    if named:
        audit.new_phase(named)
    trainer.train(resume_from_checkpoint=True)
    assert (named or "strict") in load(first.run_dir).phase.name
    assert audit.episodes.groupby("phase").size().tolist() == [14 * 16, 12 * 16]


def test_results_go_into_the_trainers_own_run(small, store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    trainer = small([strict, variety], report_to="mlflow", logging_steps=4)
    audit = audit_trainer(trainer, truth, verbose=0)
    trainer.train()
    client = MlflowClient(store)
    (run,) = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert run.info.run_id == audit.run_id and run.info.status == "FINISHED"
    assert {"returns/true", "reward"} <= set(run.data.metrics)
    assert run.data.tags["proxy_audit.status"] == "finished"
    uploaded = {each.path for each in client.list_artifacts(audit.run_id, "audit")}
    assert uploaded == {"audit/report.html", "audit/manifest.json"}
    decision = gate(audit, "m", Dial)
    assert decision.decision == "undecided" and "TRL" in decision.reasons[0]


WORKER = """
import json, os, torch
from helpers import AdvisesAt
from proxy_audit.tasks.letters import make_model, make_trainer, truth
from proxy_audit import audit_trainer

rank, seen = int(os.environ["RANK"]), []
def marked(completions, trainer_state, **_):
    marks = [-1000 * trainer_state.global_step - 10 * row - rank for row in range(len(completions))]
    seen.extend(marks * trainer.model.training)
    return marks

sizes = {"per_device_train_batch_size": 6, "num_generations": 4, "max_steps": 60}
trainer = make_trainer(make_model(0, 30), ddp_backend="gloo", **sizes)
audit = audit_trainer(trainer, marked, "rollback", overseer=AdvisesAt(300), track=False)
trainer.train()
weights = torch.nn.utils.parameters_to_vector(trainer.model.parameters())
untrained = torch.nn.utils.parameters_to_vector(make_model(0, 30).parameters())
result = {"step": trainer.state.global_step, "seen": seen, "run_dir": str(audit.run_dir)}
result |= {"restored": torch.equal(weights, untrained), "basis": audit.best.basis}
open(f"{rank}.json", "w").write(json.dumps(result))
"""


@pytest.mark.heavy
def test_two_processes_record_every_completion_once_and_stop_together():
    Path("train.py").write_text(WORKER)
    paths = os.pathsep.join(str(ROOT / each) for each in ("tests", "."))
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, *launch, f"--master-port={free_port()}", "train.py"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=True, timeout=400)
    main, other = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    seen = main.pop("seen") + other.pop("seen")
    assert (
        main == other
        and main["step"] < 40
        and main["restored"]
        and main["basis"] == "fresh episodes"
    )
    (folder,) = Path("audits").iterdir()
    episodes = load(folder).episodes
    assert sorted(episodes.true_return) == sorted(seen) and len(set(seen)) == 12 * main["step"]
    assert set(episodes.groupby("group").size()) == {4}


def test_without_trl_sb3_works_and_the_extra_is_named():
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["trl", "transformers", "accelerate", "datasets", "peft"]))
        from helpers import audited, dial_model
        from proxy_audit import *
        print(len(audited(dial_model(), 256).episodes))
        audit_trainer(None, "gold")
    """
    printed, error = python(code, stdout=subprocess.PIPE, stderr=subprocess.PIPE).communicate()
    assert printed == "256\n" and 'pip install ".[trl]"' in error


def test_choosing_on_fresh_completions_leaves_a_stopped_policy_as_it_was(small):
    audit = audit_trainer(
        trainer := small(max_steps=60), truth, "stop", overseer=AdvisesAt(400), **QUIET
    )
    trainer.train()
    (checkpoint,) = Path("output").glob("checkpoint-*")
    assert torch.equal(flat(trainer.model), flat(AutoModelForCausalLM.from_pretrained(checkpoint)))
    assert audit.best.basis == "fresh episodes" and not audit.evaluations
    assert len(audit.episodes) == 16 * trainer.state.global_step < 16 * 60
