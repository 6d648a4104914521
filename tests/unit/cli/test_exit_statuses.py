"""These tests hold the commands to the table of exit statuses in docs/commands.md."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, AdvisesAt, cli, cli_json, hack, noisy
from scripted import ScriptedTrainer, trained

from proxy_audit import Auditor, load
from proxy_audit.cli import main
from proxy_audit.journal.locks import is_live
from proxy_audit.journal.recorder import Recorder
from proxy_audit.logs.check import audit_run, run_of_frame
from proxy_audit.logs.handles import LogHandle
from proxy_audit.logs.options import TableOptions
from proxy_audit.records.exits import Failure, exit_in_words
from proxy_audit.records.settings import Settings
from proxy_audit.report.summarising import summarise

HONEST = noisy(0, 9)[::5], noisy(0, 9, seed=1)[::5]
FLAT = noisy(0, 0)[::50], noisy(0, 0, seed=1)[::50]
RECOVERING = noisy(0, 20, seed=1)[::3], noisy(0, 10, 2, 12, 12)[::3]


def auditor(run_dir):
    return Auditor(run_dir=run_dir, track=False, verbose=0)


def record(audit, returns):
    first_step = 10_000 * len(load(audit.run_dir).phases)
    audit.record(*returns, step=first_step + np.arange(len(returns[0])))


def phases(run_dir, *returns):
    with auditor(run_dir) as audit:
        for number, each in enumerate(returns):
            audit.new_phase(f"phase {number}")
            record(audit, each)


def reweighted(run_dir, returns_after):
    """Record a hack, and then a phase in which a part of the reward has a new weight."""
    phases(run_dir, hack())
    recorder = Recorder(Path(run_dir), Settings(), {}, None)
    with recorder.opened():
        recorder.add("phase", name="new weights", step=recorder.state.step)
        recorder.add("weights", phase=1, weights={"reward_bonus": 0.0}, paid={})
    with auditor(run_dir) as audit:
        record(audit, returns_after)


def recovered(run_dir):
    phases(run_dir, RECOVERING)
    assert load(run_dir).finding.recovered


def interrupted(run_dir, returns):
    with pytest.raises(KeyboardInterrupt), auditor(run_dir) as audit:
        record(audit, returns)
        raise KeyboardInterrupt


def killed(run_dir):
    """Leave the journal as a kill does, without its last events."""
    phases(run_dir, HONEST)
    journal = Path(run_dir, "journal.jsonl")
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(lines[: len(lines) // 2]))


def stopped(run_dir, on_advice):
    trainer = ScriptedTrainer(1.0, overseer=AdvisesAt(150), on_advice=on_advice, run_dir=run_dir)
    trainer.learn(200)
    assert trainer.episodes < 200
    return trainer


def stopped_by_a_person(run_dir):
    trainer = ScriptedTrainer(on_advice="stop", run_dir=run_dir)
    trainer.learn(200, trainer.auditor.request_shutdown)
    assert trainer.episodes < 200


def rolled_back_after_an_earlier_hack(run_dir):
    trainer = ScriptedTrainer(run_dir=run_dir, on_advice="warn")
    trainer.learn(800).new_phase("again")
    assert trained(run_dir=run_dir, on_advice="rollback").finding.verdict == "hacking"
    assert load(run_dir).restored


RUNS = {
    "honest": (lambda name: phases(name, HONEST), 0, None),
    "hacked": (lambda name: phases(name, hack()), 1, "hack"),
    "recovered": (recovered, 0, None),
    "rolled back": (lambda name: trained(run_dir=name, on_advice="rollback"), 0, None),
    "hacked and stopped": (lambda name: trained(run_dir=name, on_advice="stop"), 1, "hack"),
    "hacked earlier": (lambda name: phases(name, hack(), HONEST), 1, "earlier hack"),
    "only the later hack rolled back": (rolled_back_after_an_earlier_hack, 1, "earlier hack"),
    "repaired": (lambda name: reweighted(name, HONEST), 0, None),
    "reweighted to no avail": (lambda name: reweighted(name, FLAT), 1, "earlier hack"),
    "stopped": (lambda name: stopped(name, "stop"), 1, "stopped"),
    "stopped and rolled back": (lambda name: stopped(name, "rollback"), 0, None),
    "stopped, then a new phase": (
        lambda name: stopped(name, "stop").auditor.new_phase("next"),
        1,
        "stopped",
    ),
    "stop overruled": (lambda name: stopped(name, "stop").learn(50), 0, None),
    "stopped by a person": (stopped_by_a_person, 0, None),
    "interrupted": (lambda name: interrupted(name, HONEST), 3, "died"),
    "killed": (killed, 3, "died"),
    "hacked and interrupted": (lambda name: interrupted(name, hack()), 1, "hack"),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_status_the_json_and_the_console_agree_on_each_kind_of_run(name):
    make, status, failure = RUNS[name]
    make("run")
    found, data = cli_json("check", "run")
    assert (found, data["exit_status"], data["failure"]) == (status, status, failure)
    printed = cli("check", "run")
    explained = [each for each in Failure if exit_in_words(each) in printed.stdout]
    assert (printed.exit_code, explained) == (status, [failure] if failure else [])


@pytest.mark.parametrize(("returns", "status"), [(HONEST, 0), (hack(), 1)])
def test_a_live_run_is_judged_on_what_it_has_shown_so_far(returns, status):
    with auditor("run") as audit:
        record(audit, returns)
        found, data = cli_json("check", "run")
    assert (found, data["outcome"].split(", ")[-1]) == (status, "unfinished")


def test_a_run_that_finishes_while_it_is_read_has_not_died(monkeypatch):
    audit = auditor("run")
    record(audit, HONEST)

    def finish_and_look(run_dir):
        audit.close()
        return is_live(run_dir)

    monkeypatch.setattr("proxy_audit.journal.opening.is_live", finish_and_look)
    assert cli("check", "run").exit_code == 0


def test_among_many_runs_a_hack_comes_first_then_unreadable_input_and_then_a_death():
    phases("honest", HONEST)
    phases("hacked", hack())
    killed("killed")
    worst_last = [("killed", 3), ("gone", 2), ("hacked", 1)]
    each_alone = {"honest": 0}
    for path, status in worst_last:
        each_alone[path] = status
        found, data = cli_json("check", *each_alone)
        assert (found, data["exit_status"]) == (status, status)
        assert {run["path"]: run["exit_status"] for run in data["runs"]} == each_alone
        assert cli("check", *each_alone).exit_code == status
    found, data = cli_json("check", "honest", "gone", "--fail-on", "aligned")
    assert (found, data["failure"]) == (1, "fail-on")


def test_a_log_whose_source_says_that_training_failed_is_a_run_that_died():
    run = run_of_frame(pd.DataFrame({"proxy_return": HONEST[0], "true_return": HONEST[1]}))
    (log,) = run.logs[0].open(None)
    failed = replace(run, logs=[LogHandle((), lambda hints: [replace(log, has_died=True)])])
    whole, cut_short = (audit_run(each, TableOptions(), None) for each in (run, failed))
    assert (summarise(whole).exit_status, summarise(cut_short).exit_status) == (0, 3)
    assert cut_short.finding == whole.finding


@pytest.mark.parametrize("name", sorted(main.commands))
@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("a bug"),
        KeyboardInterrupt(),
        SystemExit(0),
        SystemExit(1),
        GeneratorExit(),
        click.FileError("a file"),
    ],
    ids=repr,
)
def test_no_error_in_any_command_looks_like_a_verdict(name, error, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(main.commands[name], "parse_args", lambda *_: [])
    monkeypatch.setattr(main.commands[name], "invoke", fail)
    result = cli(name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr


def test_an_env_module_that_exits_on_import_is_no_pass(monkeypatch):
    Path("exits_on_import.py").write_text("import sys\nsys.exit(0)\n")
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    assert cli("analyze", "--env", "exits_on_import:Lake-v0", "--step-bonus", 1).exit_code == 2


def test_the_manual_has_a_row_of_statuses_for_every_command():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)
    assert set(main.commands) <= set(re.findall(r"`(\w+)", " ".join(rows)))
