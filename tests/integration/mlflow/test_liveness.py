"""These tests check how soon a run shows in MLflow, and what it shows once it has died."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import mlflow
import psutil
import pytest
from helpers import cli, cli_json, dial_model, honest_dial, python, wait_until
from mlflow import MlflowClient
from stable_baselines3.common.callbacks import ConvertCallback

from proxy_audit import AuditCallback, Auditor, load
from proxy_audit.audit import progress
from proxy_audit.records import outcome
from proxy_audit.tracking import background


@pytest.fixture(autouse=True)
def quick_mirror(monkeypatch):
    monkeypatch.setattr(background, "PUSH_SECONDS", 0.2)


def state(store, audit):
    run = MlflowClient(store).get_run(wait_until(lambda: audit.run_id))
    return run.data.tags.get("proxy_audit.outcome"), run.info.status


def test_ctrl_c_in_a_notebook_shows_as_silence_until_training_goes_on(store, monkeypatch):
    def press_ctrl_c(*_):
        if model.num_timesteps > 2500:
            raise KeyboardInterrupt
        return True

    model = dial_model(honest_dial)
    audit = AuditCallback(tracking_uri=store, verbose=0)
    with pytest.raises(KeyboardInterrupt):
        model.learn(10_000, [audit, ConvertCallback(press_ctrl_c)])
    with monkeypatch.context() as patch:
        patch.setattr(outcome, "SILENT_AFTER_SECONDS", 0)
        wait_until(lambda: state(store, audit) == ("not heard from", "KILLED"))
    model.learn(500, audit, reset_num_timesteps=False)
    assert state(store, audit) == ("aligned", "FINISHED")


def test_a_run_that_goes_silent_says_so_until_it_reports_again(store, monkeypatch):
    with Auditor(tracking_uri=store, verbose=0) as audit:
        audit.record(1, 1, step=0)
        with monkeypatch.context() as patch:
            patch.setattr(outcome, "SILENT_AFTER_SECONDS", 0)
            wait_until(lambda: state(store, audit) == ("not heard from", "KILLED"))
        wait_until(lambda: state(store, audit) == ("unfinished", "RUNNING"))


def test_silence_does_not_end_a_run_that_the_user_opened(store, monkeypatch):
    monkeypatch.setattr(outcome, "SILENT_AFTER_SECONDS", 0)
    mlflow.set_tracking_uri(store)
    with mlflow.start_run():
        with Auditor(verbose=0) as audit:
            wait_until(lambda: state(store, audit)[0] == "not heard from")
        assert state(store, audit) == ("insufficient", "RUNNING")


def test_slow_training_gets_its_first_point_by_the_clock(store, monkeypatch):
    monkeypatch.setattr(progress, "FIRST_POINT_SECONDS", 0)
    client = MlflowClient(store)
    audit = AuditCallback(tracking_uri=store, verbose=0)

    def until_a_point_shows(*_):
        time.sleep(0.1)
        assert model.num_timesteps < 10_000, "no point came before the first review"
        return not (audit.run_id and "returns/true" in client.get_run(audit.run_id).data.metrics)

    model = dial_model()
    model.learn(10**8, [audit, ConvertCallback(until_a_point_shows)])
    assert client.get_metric_history(audit.run_id, "returns/true")[0].step < 256


JOB = """
    import signal, sys, time
    from pathlib import Path
    from proxy_audit import Auditor

    def save_and_die(*_):
        Path("saved").touch()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGTERM, save_and_die)
    audit = Auditor(run_dir="run", tracking_uri=sys.argv[1], verbose=0)
    for step in range(10**6):
        audit.record(step, step, step=step)
        if audit.run_id:
            print(audit.run_id, flush=True)
        time.sleep(0.1)
"""


def signal_a_job(store, number):
    """Send a signal to every process of a live job, as a scheduler does. Return its run's id."""
    with python(JOB, store, stdout=subprocess.PIPE) as job:
        run_id = job.stdout.readline().strip()
        family = psutil.Process(job.pid)
        for process in [*family.children(recursive=True), family]:
            process.send_signal(number)
    return run_id


def test_a_cancelled_job_is_marked_interrupted_and_its_own_handler_runs(server):
    run_id = signal_a_job(server, signal.SIGTERM)
    client = MlflowClient(server)
    wait_until(lambda: client.get_run(run_id).info.status == "KILLED", 20)
    assert client.get_run(run_id).data.tags["proxy_audit.status"] == "interrupted"
    assert Path("saved").exists()


def test_a_death_that_mlflow_missed_is_put_right_by_the_next_command(store):
    run_id = signal_a_job(store, signal.SIGKILL)
    client = MlflowClient(store)
    shutil.copytree("run", "copy")
    assert cli("check", "copy").exit_code == 3 and client.get_run(run_id).info.status == "RUNNING"
    assert cli("check", "run").exit_code == 3 and client.get_run(run_id).info.status == "KILLED"
    link = Path("run/mlflow.json").stat().st_mtime_ns
    assert cli("check", "run").exit_code == 3 and Path("run/mlflow.json").stat().st_mtime_ns == link


def test_a_silent_run_is_never_told_to_go_on(store, page):
    with Auditor(tracking_uri=store, verbose=0, run_dir="run") as audit:
        audit.record(1, 1, step=0)
        _, alive = cli_json("check", "run")
        assert cli("report", "run").exit_code == 0
        an_hour_ago = time.time() - 3600
        os.utime("run/journal.jsonl", (an_hour_ago, an_hour_ago))
        _, silent = cli_json("check", "run")
        assert (alive["outcome"], silent["outcome"]) == ("unfinished", "not heard from")
        assert silent["last_heard"] < alive["last_heard"] and load("run").status == "running"

        page.goto(Path("run/report.html").resolve().as_uri())
        assert page.inner_text("#next-step").strip() == alive["next_step"]
        page.clock.set_fixed_time(time.time() + 3600)
        page.reload()
        assert page.inner_text("#next-step").startswith(silent["next_step"])
        assert alive["next_step"] not in page.inner_text("body")

        client = MlflowClient(store)
        wait_until(lambda: state(store, audit) == ("unfinished", "RUNNING"))
        assert (
            alive["next_step"] not in client.get_run(audit.run_id).data.tags["mlflow.note.content"]
        )
