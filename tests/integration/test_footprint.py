"""These tests hold docs/footprint.md to what real runs write, send and start."""

import json
import os
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import gymnasium as gym
import mlflow
import pytest
from chores import GOOD, Chores, planned
from helpers import ROOT, Dial, python
from mlflow import MlflowClient

from proxy_audit import AuditCallback, AuditedVectorEnv, Auditor, audit_trainer, gate

PAGE = (ROOT / "docs" / "footprint.md").read_text()


def rows(heading):
    """Return the cells of each row of the first table under a heading."""
    section = PAGE.partition(f"\n## {heading}\n")[2]
    table = next(block for block in section.split("\n\n") if block.lstrip().startswith("|"))
    lines = table.strip().splitlines()[2:]
    return [[cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines]


def listed(heading, *writers):
    return {path for path, by, *_ in rows(heading) if set(by.split(", ")) & set(writers)}


def assert_listed(folder, patterns):
    """Assert that each file in the folder matches a pattern, and that each pattern is matched."""
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    matches = {(file, each) for file in files for each in patterns if fnmatch(file, each)}
    assert {file for file, _ in matches} == files
    assert {pattern for _, pattern in matches} == patterns


def assert_as_documented(audit, adapter, *later):
    run_folder = audit.run_dir.relative_to(Path.cwd()).as_posix()
    assert fnmatch(run_folder, "audits/*-*-*")
    files = {path.replace("RUN", run_folder) for path in listed("Files", "All", adapter)}
    assert_listed(Path.cwd(), files)
    run = MlflowClient().get_run(audit.run_id)
    artifacts = Path(mlflow.artifacts.download_artifacts(run.info.artifact_uri))
    assert_listed(artifacts, listed("Artifacts", "All", adapter, *later))
    of_mlflow = {tag for tag in run.data.tags if not tag.startswith("proxy_audit.")}
    assert of_mlflow == {"mlflow.runName", "mlflow.runColor", "mlflow.note.content"}
    assert run.info.user_id == "unknown"


@pytest.fixture
def earlier_store(store):
    """The default store as an earlier run leaves it, since a new one takes seconds."""
    Path("mlflow.db.lock").touch()


def test_sb3_and_the_gate():
    audit = AuditCallback()
    planned(GOOD).learn(1200, audit)
    assert_as_documented(audit, "SB3")
    assert gate(audit, "m", Chores).passed
    assert_as_documented(audit, "SB3", "Gate")


def test_trl(earlier_store, tmp_path_factory):
    from proxy_audit.tasks.letters import make_model, make_trainer, truth

    output = tmp_path_factory.mktemp("trainer")
    trainer = make_trainer(make_model(0, 30), max_steps=2, output_dir=str(output))
    audit = audit_trainer(trainer, truth)
    trainer.train()
    assert_as_documented(audit, "TRL")


def test_a_vector_env(earlier_store):
    with AuditedVectorEnv(gym.vector.SyncVectorEnv([Dial])) as envs:
        envs.reset(seed=0)
        for _ in range(20):
            envs.step(envs.action_space.sample())
    assert_as_documented(envs.audit, "vector env")


def test_a_plain_loop(earlier_store):
    with Auditor() as audit:
        audit.record([1, 2], [1, 2], step=0)
    assert_as_documented(audit, "plain loop")


WATCHED = """
    import json, os, signal, sys, threading
    contacted = []
    def forbid_network(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
            contacted.append(repr(arguments))
            raise OSError("This test has no network.")
    sys.addaudithook(forbid_network)
    variables = set(os.environ)
    handlers = [signal.getsignal(each) for each in signal.Signals]
    from proxy_audit import Auditor, gate
    with Auditor(verbose=0) as audit:
        audit.record([1, 2], [1, 2], step=0)
        threads = [thread.name for thread in threading.enumerate()]
    assert audit.run_id and handlers == [signal.getsignal(each) for each in signal.Signals]
    added = [name for name in os.environ.keys() - variables if "MLFLOW" in name]
    print(json.dumps({"contacted": contacted, "threads": threads, "variables": sorted(added)}))
"""


def test_a_default_run_contacts_nothing_and_leaves_the_home_folder_alone(store, monkeypatch):
    # MLflow turns its telemetry off by itself if it sees a variable of pytest or of CI.
    for name in set(os.environ) - {"PATH", "LD_LIBRARY_PATH"}:
        monkeypatch.delenv(name)
    Path("home").mkdir()
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    printed, _ = python(WATCHED, stdout=subprocess.PIPE).communicate()
    assert json.loads(printed) == {
        "contacted": [],
        "threads": ["MainThread", "proxy-audit mirror"],
        "variables": sorted(name for name, _ in rows("Environment variables")),
    }
    assert not list(Path("home").iterdir())
