"""Bringing MLflow up to date with a run folder, from outside the run."""

from pathlib import Path

from proxy_audit.core.outcome import outcome
from proxy_audit.core.progress import progress_event, verdict_metrics
from proxy_audit.integrations.mlflow.destination import Destination
from proxy_audit.integrations.mlflow.mirror import RunMirror
from proxy_audit.integrations.mlflow.store import TrackingStore
from proxy_audit.report.audit_page import refresh_report
from proxy_audit.report.summary import summarise
from proxy_audit.state.audit import AuditState
from proxy_audit.state.loading import load
from proxy_audit.storage.journal import journal_path
from proxy_audit.storage.labels import imported_labels
from proxy_audit.storage.link import read_link


def sync(run_dir: Path, tracking_uri: str | None = None) -> RunMirror:
    while True:
        written = journal_path(run_dir).stat().st_mtime
        audit = load(run_dir)
        mirror = _push(audit, tracking_uri, written)
        # A job that is restarted at once may overtake the news of its own death.
        if audit.status == "running" or journal_path(run_dir).stat().st_mtime == written:
            return mirror


def _push(audit: AuditState, tracking_uri: str | None, written: float) -> RunMirror:
    run_dir, link = audit.run_dir, read_link(audit.run_dir)
    store = TrackingStore.at(tracking_uri)
    if tracking_uri is None and link and link["store"] != str(store):
        store = TrackingStore.at(link["store"])
    extra = imported_labels(run_dir)  # the journal may not have them yet
    if audit.status != "running":
        refresh_report(audit)
    if audit.status == "interrupted":
        time, killed = int(written * 1000), "time" not in audit.last_end  # it never wrote its end
        extra.append(progress_event(audit, time, verdict_metrics(audit)))
        extra.append({"kind": "end", "status": "interrupted", "time": time, "killed": killed})
    elif audit.status == "finished" and "baseline" not in audit.last_end:  # of format 1
        extra.append(audit.last_end | outcome(audit, audit.final))
    with store.clear_errors():
        store.create_if_missing()
        mirror = RunMirror(run_dir, Destination(store))
        mirror.push(summarise(audit), written, extra, anew=True)
        mirror.mark_silent_runs()
    return mirror
