"""These tests check how soon a run shows in MLflow, and what it shows once it has died."""

import time

import mlflow
import pytest
from helpers import dial_model, honest_dial, wait_until
from mlflow import MlflowClient
from stable_baselines3.common.callbacks import ConvertCallback

from proxy_audit import AuditCallback, Auditor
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
