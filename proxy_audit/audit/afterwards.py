"""This module updates a run's journal and its MLflow run from outside the training process."""

from pathlib import Path

from proxy_audit.audit.ending import ending_fields
from proxy_audit.audit.progress import progress_event, verdict_metrics
from proxy_audit.console import command
from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import journal_path
from proxy_audit.journal.label_file import imported_labels
from proxy_audit.journal.mlflow_link import linked_run, read_link
from proxy_audit.journal.opening import load
from proxy_audit.journal.state import AuditState
from proxy_audit.report.audit_page import refresh_report
from proxy_audit.report.summarising import summarise
from proxy_audit.tracking.destination import Destination
from proxy_audit.tracking.mirror import RunMirror
from proxy_audit.tracking.store import TrackingStore


def sync(run_dir: Path, tracking_uri: str | None = None) -> RunMirror:
    """Send MLflow whatever it lacks of the audit in `run_dir`, and return the `RunMirror` used."""
    while True:
        written = journal_path(run_dir).stat().st_mtime
        audit = load(run_dir)
        mirror = _push(audit, tracking_uri, written)
        # A job that is restarted at once may overtake the news of its own death.
        if audit.status == "running" or journal_path(run_dir).stat().st_mtime == written:
            return mirror


def sync_unless_deleted(run_dir: Path) -> bool:
    """Do as `sync` does, but bring back no run or store that the user has deleted.

    Return whether anything was sent.
    """
    store = TrackingStore.of_folder(run_dir, None)
    if store.file and not store.file.exists():
        return False
    if run_id := linked_run(run_dir):
        with store.clear_errors():
            if store.client().get_run(run_id).info.lifecycle_stage != "active":
                return False
    sync(run_dir)
    return True


def update_mlflow(run_dir: Path) -> list[str]:
    """Bring a run's MLflow run up to date, if it has one. Return the lines to print, if any."""
    if not read_link(run_dir):
        return []
    from mlflow.exceptions import MlflowException

    try:
        sync(run_dir)
    except (AuditError, MlflowException) as error:
        return [
            f"MLflow was not updated ({error}). Later, run:",
            command("proxy-audit", "sync", run_dir),
        ]
    return []


def _push(audit: AuditState, tracking_uri: str | None, written: float) -> RunMirror:
    """Send an audit to MLflow once. `written` is the time at which its journal last changed."""
    run_dir = audit.run_dir
    store = TrackingStore.of_folder(run_dir, tracking_uri)
    extra = imported_labels(run_dir)  # The journal may not have these yet.
    if audit.status != "running":
        refresh_report(audit)
    if audit.status == "interrupted":
        time = int(written * 1000)
        killed = "time" not in audit.last_end  # The run never wrote an `end` event of its own.
        extra.append(progress_event(audit, time, verdict_metrics(audit)))
        extra.append({"kind": "end", "status": "interrupted", "time": time, "killed": killed})
    elif audit.status == "finished" and "baseline" not in audit.last_end:
        # An `end` event of format 1 lacks fields that the gate needs.
        extra.append(audit.last_end | ending_fields(audit, audit.final))
    with store.clear_errors():
        store.create_if_missing()
        mirror = RunMirror(run_dir, Destination(store))
        mirror.push(summarise(audit), extra, anew=True)
    return mirror
