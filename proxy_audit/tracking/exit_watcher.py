"""Keeping a run that has died from looking alive in MLflow."""

import os
import subprocess
import sys
import time
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag

from proxy_audit.records.summary import SILENT, UNFINISHED
from proxy_audit.tracking import description
from proxy_audit.tracking.dashboard import OUTCOME_TAG, outcome_tags

LAST_HEARD_TAG = "proxy_audit.last_heard"
SILENT_AFTER_SECONDS = 600.0
_WAIT_THEN_RUN = "import os, sys; sys.stdin.read(); os.execv(sys.executable, sys.argv[1:])"


def minute(seconds: float) -> str:
    """It sorts as text."""
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def mark_silent_runs(client: MlflowClient, experiment_id: str) -> None:
    """For runs whose whole machine has gone. One that turns out to be alive corrects this."""
    limit = minute(time.time() - SILENT_AFTER_SECONDS)
    for run in client.search_runs([experiment_id], f"tags.`{OUTCOME_TAG}` LIKE '%unfinished'"):
        if run.data.tags.get(LAST_HEARD_TAG, limit) < limit:
            _mark_silent(client, run)


def _mark_silent(client: MlflowClient, run: Run) -> None:
    old = run.data.tags
    outcome = old[OUTCOME_TAG].replace(UNFINISHED["running"], SILENT)
    tags = outcome_tags(run, outcome)
    text = old.get(description.DESCRIPTION_TAG, "")
    if text and description.is_ours(text):
        explanation = f"Nothing has come since {old[LAST_HEARD_TAG]}, so it has probably died."
        tags[description.DESCRIPTION_TAG] = description.with_outcome(text, outcome, explanation)
    client.log_batch(run.info.run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
    if run.info.status == "RUNNING":
        client.set_terminated(run.info.run_id, "KILLED")


def was_given_up(run: Run) -> bool:
    return str(run.data.tags.get(OUTCOME_TAG, "")).endswith((SILENT, "interrupted"))


class ExitWatcher:
    """A small process that runs `proxy-audit sync` if this one is killed.

    It waits for the end of a pipe, which the system closes however this process ends.
    """

    def __init__(self, run_dir: Path, tracking_uri: str) -> None:
        sync = [sys.executable, "-m", "proxy_audit", "sync", str(run_dir)]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WAIT_THEN_RUN, *sync],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"MLFLOW_TRACKING_URI": tracking_uri},  # it may hold a password
            start_new_session=True,  # a signal to the whole job must not reach it
        )
        _watchers.add(self)

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        self._close_pipe()

    def _close_pipe(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        _watchers.discard(self)


def _close_pipes() -> None:
    """A forked worker that outlived its parent would hold them open."""
    for watcher in list(_watchers):
        watcher._close_pipe()


_watchers: set[ExitWatcher] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_pipes)
