"""A large network on a real disk of 1 GB, which needs the right to mount."""

import shutil
import subprocess
import warnings
from pathlib import Path

import pytest
import torch
from chores import HACKED, WORK, Planned, action_of, planned
from helpers import audited

pytestmark = pytest.mark.heavy


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1000000000", "tmpfs", folder]
    ).returncode:
        pytest.skip("Mounting a small disk needs root.")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("on_advice", ["warn", "rollback"])
def test_training_ends_the_users_save_works_and_the_best_is_kept(disk, empty_store, on_advice):
    model = planned(HACKED, width=2500)
    assert sum(each.nbytes for each in model.policy.parameters()) > 50e6
    for weight in model.policy.parameters():
        weight.grad = torch.zeros_like(weight)
    model.policy.optimizer.step()
    store = f"sqlite:///{shutil.copy(empty_store, disk / 'mlflow.db')}"
    with warnings.catch_warnings(record=True, action="always") as said:
        audit = audited(model, 2400, run_dir=disk / "run", tracking_uri=store, on_advice=on_advice)
    model.save(disk / "mine")
    print(len(audit.snapshots), shutil.disk_usage(disk), [str(each.message) for each in said])
    assert Path(disk, "mine.zip").stat().st_size > 150e6 and audit.finding.verdict == "hacking"
    assert action_of(Planned.load(audit.best.snapshot.path)) == WORK
    assert not any("Saving a snapshot failed" in text for text in audit.finding.warnings)
    assert on_advice == "warn" or action_of(model) == WORK
