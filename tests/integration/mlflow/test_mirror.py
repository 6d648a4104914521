import logging
import select
import signal
import socket
import socketserver
import sqlite3
import threading
from pathlib import Path

import mlflow
import pytest
from helpers import (
    audited,
    cli,
    cli_json,
    dial_model,
    free_port,
    hack,
    python,
    same_weights,
    small_model,
    wait_until,
)
from mlflow import MlflowClient
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES
from stable_baselines3.common.callbacks import ConvertCallback

from proxy_audit import AuditCallback, Auditor, AuditWarning, load
from proxy_audit.journal.json_lines import JournalReader
from proxy_audit.tracking import background, dashboard


def assert_mirrored(uri, run_dir):
    client = MlflowClient(uri)
    audit = load(run_dir)
    records = [r for r in JournalReader(Path(run_dir, "journal.jsonl")) if r["kind"] == "progress"]
    for key in ("returns/true", "returns/proxy"):
        stored = sorted(
            (point.step, point.value) for point in client.get_metric_history(audit.run_id, key)
        )
        assert (
            stored == [(r["step"], r["metrics"][key]) for r in records if key in r["metrics"]] != []
        )
    run = client.get_run(audit.run_id)
    assert run.data.tags["proxy_audit.verdict"] == audit.finding.verdict
    assert "audit/report.html" in [
        entry.path for entry in client.list_artifacts(audit.run_id, "audit")
    ]
    return run


def test_by_default_a_new_sqlite_store_gets_everything():
    users_logger = logging.getLogger("users.own")
    watched = dial_model()
    audit = audited(watched, 3000, track=True)
    run = assert_mirrored(f"sqlite:///{Path('mlflow.db').resolve()}", audit.run_dir)
    assert run.info.status == "FINISHED"
    assert mlflow.active_run() is None and not users_logger.disabled
    description = run.data.tags["mlflow.note.content"]
    first_line = description.splitlines()[0]
    assert run.data.tags[dashboard.OUTCOME_TAG] == "hacked"
    assert "hacked" in first_line and dashboard.REPORT_ARTIFACT in first_line
    assert run.data.metrics["hackability/hackable"] == 1
    assert run.data.metrics["overseer/going_on"] < run.data.metrics["overseer/shutting_down"]
    assert same_weights(watched, dial_model().learn(3000))


def test_it_joins_the_active_run_and_leaves_it_open(store):
    mlflow.set_tracking_uri(store)
    with mlflow.start_run(description="my notes") as mine:
        first, second = (audited(small_model(), 300, track=True) for _ in range(2))
        run = assert_mirrored(store, first.run_dir)
        assert (first.run_id, run.info.status) == (mine.info.run_id, "RUNNING")
        assert run.data.tags["mlflow.note.content"].split("\n\n")[0] == "my notes"
        assert (
            assert_mirrored(store, second.run_dir).data.tags["mlflow.parentRunId"] == first.run_id
        )


def test_a_continued_audit_keeps_its_run_and_sync_repeats_nothing(store):
    first, second = (
        audited(small_model(), 300, tracking_uri=store, run_dir="run").run_id for _ in range(2)
    )
    assert cli_json("sync", "run") == (0, {"run_id": first}) and first == second
    assert_mirrored(store, "run")


def test_the_verdict_and_the_report_are_current_during_training(store):
    model = dial_model()
    audit = AuditCallback(tracking_uri=store, verbose=0)

    def look(*_):
        if model.num_timesteps == 3000:
            client = MlflowClient(store)
            wait_until(
                lambda: (
                    audit.run_id
                    and client.get_run(audit.run_id).data.tags["proxy_audit.verdict"] == "hacking"
                )
            )
            publisher = audit._session._publisher
            wait_until(lambda: publisher.poll() or (audit.run_dir / "report.html").exists())
            seen.append((audit.run_dir / "report.html").read_text())
        return True

    seen = []
    model.learn(3100, [audit, ConvertCallback(look)])
    live_notice = 'class="if-silent"'
    assert live_notice in seen[0] and live_notice not in (audit.run_dir / "report.html").read_text()


@pytest.mark.parametrize("fault", ["down", "frozen", "half made"])
def test_a_store_in_trouble_changes_nothing_and_sync_catches_up(fault, store, monkeypatch):
    # The end of training has to give up on a frozen server before the probe does.
    monkeypatch.setattr(background, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr("proxy_audit.tracking.store.PROBE_SECONDS", 0.8)
    watched = small_model()
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        uri = f"http://127.0.0.1:{frozen.getsockname()[1] if fault == 'frozen' else free_port()}"
        if fault == "half made":
            sqlite3.connect("other.db").execute("CREATE TABLE experiments (id)").connection.close()
            uri = "sqlite:///other.db"
        with pytest.warns(AuditWarning, match="proxy-audit sync"):
            audit = audited(watched, 900, tracking_uri=uri)
        assert cli("sync", audit.run_dir).exit_code == 2
    assert same_weights(watched, small_model().learn(900)) and audit.run_id is None
    assert cli("sync", audit.run_dir, "--tracking-uri", store).exit_code == 0
    assert assert_mirrored(store, audit.run_dir).info.status == "FINISHED"


class Relay(socketserver.ThreadingTCPServer):
    """This relay stands in front of the server, and cuts the requests that hold `cut_at`."""

    daemon_threads = True
    cut_at = None
    refused = 0

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), None)
        self.port = int(server.rpartition(":")[2])

    def finish_request(self, near, _):
        with socket.create_connection(("127.0.0.1", self.port)) as far:
            while True:
                readable, _, _ = select.select([near, far], [], [])
                ready = readable[0]
                data = ready.recv(1 << 16)
                if not data:
                    return
                if self.cut_at and self.cut_at in data:
                    self.refused += 1
                    return
                (far if ready is near else near).sendall(data)


def test_the_server_away_and_back(server, monkeypatch):
    monkeypatch.setattr(background, "PUSH_SECONDS", 0.2)
    monkeypatch.delenv(MLFLOW_HTTP_REQUEST_MAX_RETRIES.name, raising=False)  # A command sets it.
    with Relay(server) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        model = small_model()
        audit = AuditCallback(tracking_uri=f"http://127.0.0.1:{relay.server_address[1]}")

        def outage(*_):
            if model.num_timesteps == 300:
                wait_until(lambda: audit.run_id)
                relay.cut_at = b"log-batch"
            if model.num_timesteps == 900:
                wait_until(lambda: relay.refused >= 10)
                relay.cut_at = b"HTTP"
                wait_until(lambda: relay.refused >= 15)
                relay.cut_at = None
            return True

        model.learn(1500, [audit, ConvertCallback(outage)])
        relay.shutdown()
    assert assert_mirrored(server, audit.run_dir).info.status == "FINISHED"
    assert same_weights(model, small_model().learn(1500))


@pytest.mark.heavy
def test_eight_processes_on_one_new_store():
    code = """
        import atexit, multiprocessing, sys
        import mlflow.store.tracking.sqlalchemy_store
        from helpers import hack
        from proxy_audit import Auditor
        from proxy_audit.tracking import background
        background.CREATION_SECONDS = 300  # eight of them may share two slow cores
        def train(index):
            with Auditor(run_dir=f"run{index}") as audit:
                audit.record(*hack(), step=range(900))
            atexit._run_exitfuncs()
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=train, args=[i]) for i in range(8)]
        [child.start() for child in children], [child.join() for child in children]
        sys.exit(any(child.exitcode for child in children))
    """
    assert python(code).wait() == 0
    uri = f"sqlite:///{Path('mlflow.db').resolve()}"
    assert len({assert_mirrored(uri, f"run{index}").info.run_id for index in range(8)}) == 8


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.heavy
def test_an_interruption_while_the_store_is_created_leaves_it_usable(how):
    code = """
        import os, signal, sys, time
        from pathlib import Path
        from alembic.runtime.migration import HeadMaintainer
        from helpers import hack
        from proxy_audit import Auditor
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt(*_):
            while not (Path("run/journal.jsonl").read_text().count('"progress"')):
                time.sleep(0.01)
            os.kill(os.getpid(), int(sys.argv[1]))
            raise SystemExit
        HeadMaintainer.update_to_step = interrupt
        Auditor(run_dir="run").record(*hack(), step=range(900))
        time.sleep(120)
    """
    assert python(code, int(how), stderr=-3).wait() != 0
    assert cli("sync", "run").exit_code == 0
    assert (
        assert_mirrored(f"sqlite:///{Path('mlflow.db').resolve()}", "run").info.status == "KILLED"
    )


def test_a_plain_loop_is_mirrored_and_cannot_be_promoted(store):
    with Auditor(tracking_uri=store) as audit:
        for step, (proxy, true) in enumerate(zip(*hack(), strict=True)):
            audit.record(proxy, true, step=step)
    run = assert_mirrored(store, audit.run_dir)
    assert (run.info.status, run.data.tags["proxy_audit.verdict"]) == ("FINISHED", "hacking")
    assert not [name for name in (*run.data.tags, *run.data.metrics) if "hackability" in name]
    result = cli("gate", audit.run_id, "--name=m", "--env=helpers:Dial", "--tracking-uri", store)
    assert result.exit_code == 3 and "final" in result.stdout


def test_the_tag_follows_an_alarm_that_moves_and_its_line_is_drawn_once(store):
    with Auditor(tracking_uri=store) as audit:
        for step, (proxy, true) in enumerate(zip(*hack(), strict=True)):
            audit.record(proxy, true, step=step)
    client = MlflowClient(store)
    client.set_tag(audit.run_id, "proxy_audit.alarm_steps", audit.finding.alarm_step + 1)
    drawn = client.get_metric_history(audit.run_id, "chart/alarm line")
    assert cli("sync", audit.run_dir).exit_code == 0
    tags = client.get_run(audit.run_id).data.tags
    assert tags["proxy_audit.alarm_steps"] == str(audit.finding.alarm_step)
    assert len(client.get_metric_history(audit.run_id, "chart/alarm line")) == len(drawn) == 3
