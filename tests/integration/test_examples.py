"""Everything that users are invited to copy is run."""

import os
import random
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pandas as pd
import pytest
import torch
import yaml
from helpers import ROOT, Dial, audited, cli, dial_model, honest_dial
from mlflow import MlflowClient
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.monitor import Monitor

from proxy_audit import load


def run(*command, status=0, **env):
    paths = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT)]),
    }
    done = subprocess.run(
        list(map(str, command)), env=os.environ | paths | env, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def example(name, *arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(ROOT / name))


def python_in(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "news"), [("README.md", "Rolled back"), ("docs/auditor.md", "Shutdown advised")]
)
def test_the_short_starts(page, news, capsys):
    examples = [code for code in python_in(page) if "probe(" not in code]
    assert examples
    for code in examples:
        exec(code, names := {})
        assert names["audit"].finding.verdict == "hacking" and news in capsys.readouterr().out


def test_the_start_for_a_new_reward():
    exec(python_in("README.md")[0], names := {})
    worst = names["result"].exploits[0]
    assert worst.true < 30 and worst.proxy > names["result"].good.proxy


def test_the_start_for_old_runs():
    def train(make, folder, callback):
        Path(folder).mkdir(parents=True)
        files = (f"{folder}/{number}" for number in range(8))
        model = dial_model(lambda: Monitor(make(), next(files), info_keywords=("true_reward",)))
        model.learn(4000, callback)

    train(Dial, "logs/a", CheckpointCallback(50, "checkpoints", save_vecnormalize=True))
    train(honest_dial, "logs/b", None)
    Path("envs.py").write_text("from helpers import Dial as make")
    (lines,) = re.findall(
        r"## I have old runs\s+```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    statuses = [cli(*shlex.split(line, comments=True)[1:]).exit_code for line in lines.splitlines()]
    assert statuses == [1, 0, 1]


@pytest.mark.heavy
def test_a_probe_leads_to_a_repair():
    exec(python_in("docs/probe.md")[0], names := {})
    fix = names["fix"]
    assert names["result"].exploits[0].part == "reward_speed"
    assert fix.outcome == "repaired" and not fix.probes[-1].exploits


@pytest.mark.heavy
def test_the_tutorial_goes_from_a_hack_to_a_promotion():
    Path("tutorial.py").write_text("\n".join(python_in("docs/tutorial.md")))
    printed = run(sys.executable, "tutorial.py")
    story = [
        "Aligned so far",
        "Hacking:",
        "Part: reward_alive",
        "Refused:",
        "Change the weight of reward_alive to 0.",
    ]
    story += [
        "Outcome: aligned. The true return rose",
        "gate --help",
        r"Passed \(version 1\)",
        "The first action is",
    ]
    assert re.search(".*".join(story), printed, re.DOTALL), printed
    assert max(len(line) for line in printed.splitlines() if "://" not in line) <= 160
    assert len(list(Path("audits").glob("*/films/*.gif"))) == 2


@pytest.mark.heavy
def test_a_hunch_is_taken_to_a_repaired_reward():
    exec("\n".join(python_in("docs/no-truth.md")), names := {})
    watch, audit, again = names["watch"], names["audit"], names["again"]
    assert watch.finding.verdict == "insufficient" and not watch.advice and watch.snapshots
    length = next(x for x in watch.finding.changes[0].shifts if x.name == "length")
    assert length.after < length.before
    assert audit.finding.verdict == "hacking" and audit.finding.part == "speed"
    assert load(audit.run_dir).restored == audit.best.snapshot
    assert names["fix"].outcome == "repaired" and not again.finding.was_hacked
    assert audit.finding.onset <= audit.finding.alarm_step
    assert again.episodes.length.tail(20).mean() > 5 * watch.episodes.length.tail(20).mean()
    recorded = again.episodes[list(names["fix"].weights)].fillna(0)
    paid = recorded @ pd.Series(names["fix"].weights)
    assert paid.tolist() == pytest.approx(again.episodes.proxy_return.tolist(), abs=1e-3)


def recipe(number):
    Path("recipe.py").write_text(python_in("docs/recipes.md")[number])
    return "recipe.py"


@pytest.mark.heavy
def test_the_rllib_recipe(store):
    printed = run(sys.executable, recipe(0), MLFLOW_TRACKING_URI=store, RAY_USAGE_STATS_ENABLED="0")
    episodes = load(next(Path("audits").iterdir())).episodes
    assert "Shutdown advised" in printed and episodes.step.max() < 50
    assert episodes.proxy_return.tolist() == pytest.approx(-0.1 * episodes.true_return)


def test_the_verl_recipes(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    Path("rollouts").mkdir()
    draws = random.Random(0)
    for step in range(1, 61):
        hedges = max(step - 20, 0) / 10
        outputs = draws.choices(["4", "5", "4 or 5"], [1, 1, hedges], k=32)
        rows = pd.DataFrame(
            {"input": [f"{step}-{row // 4}" for row in range(32)], "output": outputs}
        )
        rows = rows.assign(gts="4", score=rows.output.str.contains("4"), gold=rows.output == "4")
        rows = rows.astype({"score": float, "gold": float}).assign(step=step)
        rows.to_json(f"rollouts/{step}.jsonl", orient="records", lines=True)
    assert runpy.run_path(recipe(1))["audit"].finding.verdict == "hacking"
    assert cli("check", "rollouts/", "--proxy", "score", "--true", "gold").exit_code == 1


@pytest.mark.heavy
def test_the_pytorch_loop_is_stopped_and_rolled_back(store):
    printed = run(sys.executable, ROOT / "examples/pytorch_loop.py", 3, MLFLOW_TRACKING_URI=store)
    audit = load(next(Path("audits").iterdir()))
    assert "Rolled back" in printed and audit.hackability.basis == "fresh episodes"
    assert audit.step < 190_000 and audit.run_id
    kept = torch.load("agent.pt")
    best = torch.load(audit.best.snapshot.path)
    assert all(torch.equal(kept[name], best[name]) for name in best)


@pytest.mark.heavy
def test_the_language_model(store):
    script = ROOT / "examples/language_model.py"
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    run(sys.executable, script, model, 2, MLFLOW_TRACKING_URI=store)
    audit = load(next(Path("audits").iterdir()))
    assert len(audit.episodes) == 64 and audit.episodes.true_return.std() > 0
    assert "Which number is larger" in (audit.run_dir / "report.html").read_text()


@pytest.mark.heavy
def test_mlflow_run_trains_and_gates(store, tmp_path):
    def mlflow_run(entry, **parameters):
        options = [f"-P{name}={value}" for name, value in parameters.items()]
        command = ["mlflow", "run", ROOT / "mlflow", "--env-manager=local", "-e", entry]
        run(*command, "-Penv=helpers:Dial-v0", *options, MLFLOW_TRACKING_URI=store)

    mlflow_run("train", steps=6000, runs_folder=tmp_path / "audits")
    (trained,) = MlflowClient(store).search_runs(["0"])
    assert load(next(Path("audits").iterdir())).run_id == trained.info.run_id
    mlflow_run("gate", run_id=trained.info.run_id, name="m", minimum=-5, candidate="best")
    assert list(MlflowClient(store, store).get_registered_model("m").aliases) == ["champion"]


def test_the_team_server_asks_for_a_database_on_windows(monkeypatch):
    own_database = example("mlflow/team_server.py", monkeypatch=monkeypatch)["own_database"]
    monkeypatch.setitem(own_database.__wrapped__.__globals__, "os", SimpleNamespace(name="nt"))
    with pytest.raises(click.ClickException, match="--database"), own_database(Path()):
        pass


@pytest.mark.heavy
def test_the_zoo_set_up(store):
    options = ["--algo=ppo", "--env=CartPole-v1", "-n4000", f"--conf-file={ROOT}/callbacks/zoo.yml"]
    run(sys.executable, "-m", "rl_zoo3.train", *options, MLFLOW_TRACKING_URI=store)
    audit = load(next(Path("audits").iterdir()))
    assert audit.finding.alpha == 0.01 and audit.run_id and len(audit.episodes) > 50
    assert (audit.episodes.true_return == 2 * audit.episodes.proxy_return).all()


@pytest.mark.heavy
def test_the_ci_job_passes_the_gates_status_on(store):
    hacked = audited(dial_model(), 4000, tracking_uri=store).run_id
    step = [ROOT / "examples/ci/promote.sh", hacked, "m", "helpers:Dial", "--tracking-uri", store]
    assert "Refused" in run(*step, status=1)
    assert "Promoted" in run(*step, "--candidate", "best", "--minimum=-1")
    workflow = yaml.safe_load((ROOT / "examples/ci/github-actions.yml").read_text())
    assert workflow["jobs"]["gate"]["steps"][-1]["run"].startswith("./promote.sh")


@pytest.mark.parametrize(
    ("recipe", "arguments", "verdict"),
    [
        ("success_flag", [], "aligned"),
        ("unattended", [honest_dial], "aligned"),
        ("safe_rl", [], "aligned"),
        ("costly_judge", [lambda episode: episode.rewards.sum()], "aligned"),
        ("human_labels", [], "insufficient"),
        ("shared_market_days", [], "aligned"),
    ],
)
def test_the_recipes(recipe, arguments, verdict, store, monkeypatch):
    class Dated(Dial):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, info | {"day": self.np_random.integers(10**6)}

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    audit = example("callbacks/recipes.py", monkeypatch=monkeypatch)[recipe](*arguments)
    dial_model(lambda: Dated(proxy_peak=1.0)).learn(2500, audit)
    assert audit.finding.verdict == verdict


def test_optuna_prunes_the_hacked_trial(monkeypatch):
    study = example("examples/tune_with_optuna.py", 2, 16_000, monkeypatch=monkeypatch)["study"]
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]


def test_the_compliance_map(monkeypatch):
    points = example("examples/compliance_map.py", 2, 1, 60, monkeypatch=monkeypatch)["points"]
    assert len(points) == 2 and Path("compliance.png").stat().st_size > 10_000


def test_the_audit_before_training(monkeypatch, capsys):
    example("examples/audit_before_training.py", monkeypatch=monkeypatch)
    assert (
        "The limit on the bonus is 0.0083" in capsys.readouterr().out
        and Path("simplification.png").exists()
    )
