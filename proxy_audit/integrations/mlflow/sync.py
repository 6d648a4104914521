"""Bringing MLflow up to date with a run folder, from outside the run."""

from pathlib import Path

from proxy_audit.core.summaries import progress, standing
from proxy_audit.integrations.mlflow.mirror import Destination, Mirror
from proxy_audit.integrations.mlflow.store import Store
from proxy_audit.report.audit_page import refresh_report
from proxy_audit.state.audit import load
from proxy_audit.storage.files import read_link
from proxy_audit.storage.journal import JOURNAL_FILE


def sync(run_dir: Path, tracking_uri: str | None = None) -> Mirror:
    audit, link = load(run_dir), read_link(run_dir)
    store = Store.at(tracking_uri)
    if tracking_uri is None and link and link["store"] != str(store):
        store = Store(link["store"])
    extra = []
    if audit.status != "running":
        refresh_report(audit)
    if audit.status == "interrupted":  # a killed run never wrote its last words
        time = (run_dir / JOURNAL_FILE).stat().st_mtime_ns // 1_000_000
        extra = [
            progress(audit.finding, audit.step, time, standing(audit, audit.finding)),
            {"kind": "end", "status": "interrupted", "time": time},
        ]
    store.create_if_missing()
    mirror = Mirror(run_dir, Destination(store))
    mirror.push(extra, anew=True)
    return mirror
