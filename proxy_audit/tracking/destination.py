"""Which MLflow run a run folder goes to. Two folders that have parted never share one."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Run

from proxy_audit.journal.json_lines import journal_path
from proxy_audit.journal.mlflow_link import Link, link_of_original, read_link, write_link
from proxy_audit.tracking.store import TrackingStore

JOURNAL_TAG = "proxy_audit.journal"
"""How much of the journal the run has, and a hash of the last bytes of that."""


@dataclass(frozen=True)
class Destination:
    """Where in MLflow an audit goes."""

    store: TrackingStore
    user_run: str | None = None
    experiment_id: str | None = None

    @classmethod
    def here(cls, uri: str | None) -> "Destination":
        """Call on the user's thread: MLflow keeps an active run for each."""
        store = TrackingStore.at(uri)
        if store != TrackingStore.at(None):
            return cls(store)
        active = mlflow.active_run()
        run = active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID")
        return cls(store, run, os.environ.get("MLFLOW_EXPERIMENT_ID"))

    def experiment(self, client: MlflowClient) -> str:
        default = "/Shared/proxy-audit" if self.store.is_databricks else "proxy-audit"
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", default)
        return self.experiment_id or self.store.experiment(client, name)


def claim(run_dir: Path, to: Destination) -> Link:
    """Write down where the audit goes, so that `sync` knows even if the store never answers."""
    link = read_link(run_dir) or {}
    if link and link_of_original(run_dir, link):
        link = new_link(to, os.urandom(16).hex())
    elif not (
        link
        and str(TrackingStore.at(link["store"])) == str(to.store)
        and to.user_run in (None, link["run_id"], link.get("parent"))
    ):
        link = new_link(to, link.get("id"))
    write_link(run_dir, link)
    return link


def new_link(to: Destination, identity: str | None) -> Link:
    """Without an `identity` of its own, the folder goes by the id in its journal."""
    link = {"store": str(to.store), "run_id": to.user_run, "owned": to.user_run is None, "sent": 0}
    return link | ({"id": identity} if identity else {})


def journal_mark(run_dir: Path, offset: int) -> str:
    with journal_path(run_dir).open("rb") as journal:
        start = journal.seek(max(offset - 4096, 0))
        return f"{offset}:{hashlib.sha256(journal.read(offset - start)).hexdigest()[:32]}"


def offset_in_run(run: Run) -> int | None:
    mark = run.data.tags.get(JOURNAL_TAG)
    return int(mark.partition(":")[0]) if mark else None


def has_parted(run: Run, run_dir: Path) -> bool:
    """Whether the run has events that this folder lacks, because a copy of it went on first."""
    offset = offset_in_run(run)
    return offset is not None and run.data.tags[JOURNAL_TAG] != journal_mark(run_dir, offset)
