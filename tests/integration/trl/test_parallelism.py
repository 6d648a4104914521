"""These tests check each way of spreading a trainer over processes, or that it is refused."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from accelerate import DeepSpeedPlugin, ParallelismConfig
from accelerate.state import AcceleratorState
from helpers import ROOT, free_port

from proxy_audit import AuditError, audit_trainer
from proxy_audit.tasks.letters import truth

COMPLETIONS_A_STEP = {"tensor parallel": 8, "split on load": 16, "FSDP 2": 16, "FSDP 1": 16}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Train in two processes, and return a function that gives both results of a set-up."""
    folder = tmp_path_factory.mktemp("two processes")
    paths = os.pathsep.join(str(ROOT / each) for each in ("tests", "."))
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    script = [str(Path(__file__).with_name("two_processes.py")), "data parallel"]
    command = [sys.executable, *launch, f"--master-port={free_port()}", *script]
    settings = os.environ | {"PYTHONPATH": paths}
    subprocess.run(
        [*command, *COMPLETIONS_A_STEP], cwd=folder, env=settings, check=True, timeout=400
    )
    return lambda name: [json.loads((folder / f"{name} {x}.json").read_text()) for x in (0, 1)]


@pytest.mark.heavy
@pytest.mark.xdist_group("two processes")
@pytest.mark.parametrize(("set_up", "completions"), COMPLETIONS_A_STEP.items())
def test_a_sharded_model_is_counted_once_and_saved_whole(results, set_up, completions):
    expected = {
        "refuses_rollback": True,
        "completions_a_step": completions,
        "group_sizes": [4],
        "first_is_kept": True,
        "last_is_kept": True,
        "failures": [],
    }
    assert results(set_up) == [expected, expected]


@pytest.mark.heavy
@pytest.mark.xdist_group("two processes")
def test_a_grader_that_fails_after_training_keeps_no_process_from_the_rollback(results):
    assert results("data parallel") == [{"is_restored": True, "saw_failure": True}] * 2


@pytest.mark.parametrize(
    ("size", "named"), [("cp_size", "cp_size"), ("sp_size", "sp_size"), ("tp_size", "autotp_size")]
)
def test_processes_that_share_a_batch_unknown_to_trl_are_refused(small, size, named):
    trainer = small()
    mesh = ParallelismConfig()
    setattr(mesh, size, 2)
    with (
        patch.dict(vars(trainer.accelerator.state), parallelism_config=mesh),
        pytest.raises(AuditError, match=named),
    ):
        audit_trainer(trainer, truth)


@pytest.mark.parametrize(
    ("stage", "gathers", "on_advice", "refusal"),
    [
        (3, False, "warn", "stage3_gather_16bit_weights_on_model_save"),
        (3, True, "stop", None),
        (2, False, "stop", None),
        (2, False, "rollback", "on_advice='stop'"),
    ],
)
def test_deepspeed_must_save_whole_models_and_cannot_roll_back(
    small, stage, gathers, on_advice, refusal
):
    trainer = small()
    trainer.is_deepspeed_enabled = True
    plugin = DeepSpeedPlugin(zero_stage=stage, zero3_save_16bit_model=gathers)
    with patch.object(AcceleratorState, "deepspeed_plugin", plugin):
        if refusal:
            with pytest.raises(AuditError, match=refusal):
                audit_trainer(trainer, truth, on_advice)
        else:
            assert audit_trainer(trainer, truth, on_advice) in trainer.callback_handler.callbacks
