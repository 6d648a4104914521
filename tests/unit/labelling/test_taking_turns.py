"""These tests run commands at once on one folder. Locks keep threads apart as they do processes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from helpers import cli, cli_json, filled_queue, wait_until
from scripted import ScriptedTrainer, recorded, trained

from proxy_audit import AuditError, Auditor, Labels, load
from proxy_audit.audit import label_delivery
from proxy_audit.cli.label import _import
from proxy_audit.journal import locks
from proxy_audit.journal.label_file import imported_labels

RUN = Path("run")


def import_labels(table):
    """Return the command's JSON. Click's test runner cannot be used from several threads."""
    return _import(RUN, Path(table), overwrite=False, decimal=None).data


def test_four_imports_at_once_all_reach_the_journal_and_none_sees_a_live_run():
    trained(labels=Labels(share=0.3), run_dir=RUN)
    queue = filled_queue(RUN)
    tables = [f"{number}.csv" for number in range(4)]
    for number, table in enumerate(tables):
        queue[number::4].to_csv(table)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(import_labels, tables))
    assert [result["live"] for result in results] == [False] * 4
    assert sum(result["taken"] for result in results) == len(queue)
    assert sorted(label["id"] for label in recorded(RUN, "label")) == sorted(queue.id)
    assert recorded(RUN, "end")[-1]["weighed"] == load(RUN).finding.labelled > 0


def test_readers_do_not_take_each_other_for_a_live_run():
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(locks.is_live, [Path()] * 400))


@pytest.fixture
def paused_import(monkeypatch):
    """Hold an import in the middle of its writing, and give the function that lets it go on."""
    trained(200, labels=Labels(share=0.3), run_dir=RUN)
    filled_queue(RUN).to_csv("filled.csv")
    is_writing = threading.Event()
    may_go_on = threading.Event()
    verdict_metrics = label_delivery.verdict_metrics

    def pause(state):
        is_writing.set()
        may_go_on.wait(120)
        return verdict_metrics(state)

    monkeypatch.setattr(label_delivery, "verdict_metrics", pause)
    with ThreadPoolExecutor(1) as pool, ExitStack() as in_any_case:
        in_any_case.callback(may_go_on.set)
        importing = pool.submit(import_labels, "filled.csv")
        assert is_writing.wait(120)
        yield may_go_on.set
    assert importing.result()["live"] is False


def test_an_import_is_no_live_run_to_other_commands(paused_import):
    assert cli("stop", RUN).exit_code == 2
    assert cli("report", RUN).exit_code == 0
    assert cli_json("label", RUN, "--export", "rest.csv")[1]["queued"] == 0


def test_training_waits_for_an_import_and_then_has_its_labels(paused_import):
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(trained, 10, labels=Labels(share=0.3), run_dir=RUN)
        time.sleep(1)
        assert len(recorded(RUN, "start")) == 1
        paused_import()
        episodes = training.result().episodes
    assert episodes.true_return.count() == len(imported_labels(RUN)) > 0


def test_training_does_not_wait_for_ever(paused_import, monkeypatch):
    monkeypatch.setattr(locks, "TURN_SECONDS", 0.1)
    with pytest.raises(AuditError, match="importing labels"):
        Auditor(run_dir=RUN, track=False, verbose=0)


def test_labels_that_come_while_a_run_evaluates_its_snapshots_reach_its_last_event():
    class Evaluating(ScriptedTrainer):
        importing = None

        def play(self, batch):
            is_over = any(review.get("final") for review in recorded(RUN, "review"))
            if is_over and not self.importing:
                filled_queue(RUN).to_csv("filled.csv")
                self.importing = pool.submit(import_labels, "filled.csv")
                wait_until(lambda: imported_labels(RUN))
                time.sleep(0.5)
            return super().play(batch)

    with ThreadPoolExecutor(1) as pool:
        trainer = Evaluating(plays=True, labels=Labels(share=0.3), run_dir=RUN)
        trainer.learn(800)
        assert trainer.importing.result()["live"] is False
    assert recorded(RUN, "end")[-1]["verdict"] == "hacking"
