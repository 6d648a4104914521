"""This module works out which MLflow run an audit's folder is mirrored to.

The folder keeps the answer in a small file, which is called its link. A copy of a folder gets a run
of its own, so that one run never mixes two trainings.
"""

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
from proxy_audit.uris import look_alike

JOURNAL_TAG = "proxy_audit.journal"
"""This tag says how many bytes of the journal have been sent to MLflow. It also has a hash of the
last of those bytes, which tells two diverged copies of a journal apart."""
_HASHED_BYTES = 4096


@dataclass(frozen=True)
class Destination:
    """A `Destination` says where in MLflow an audit goes.

    If the user has a run of their own open, `user_run` is its id, and the audit joins that run.
    """

    store: TrackingStore
    user_run: str | None = None
    experiment_id: str | None = None

    @classmethod
    def here(cls, uri: str | None) -> "Destination":
        """Return a destination in the MLflow store at `uri`.

        If that is the store that MLflow is set to use, the destination also has the user's active
        run and experiment. Call this on the user's thread, because MLflow keeps an active run for
        each thread.
        """
        store = TrackingStore.at(uri)
        if store != TrackingStore.at(None):
            return cls(store)
        active = mlflow.active_run()
        run = active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID")
        return cls(store, run, os.environ.get("MLFLOW_EXPERIMENT_ID"))

    def experiment(self, client: MlflowClient) -> str:
        """Return the id of the experiment for a new run, and create that experiment if need be."""
        default = "/Shared/proxy-audit" if self.store.is_databricks else "proxy-audit"
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", default)
        return self.experiment_id or self.store.experiment(client, name)


def claim(run_dir: Path, to: Destination) -> Link:
    """Record in the folder's `mlflow.json` that the audit goes to `to`, and return that content.

    `proxy-audit sync` then knows where to send the audit, even if the store never answers during
    training.
    """
    link = read_link(run_dir)
    if link is None:
        link = new_link(to, None)
    elif link_of_original(run_dir, link):  # This folder is a copy, so it needs a run of its own.
        link = new_link(to, new_identity())
    elif not _leads_to(link, to):
        link = new_link(to, link.get("id"))
    link["store"] = str(to.store)  # An earlier release may have written a secret here.
    write_link(run_dir, link)
    to.store.remember_for(run_dir)
    return link


def _leads_to(link: Link, to: Destination) -> bool:
    """Return whether a folder's `link` names `to.store`, and also `to.user_run` if that is set.

    A store that only looks the same lacks the link's run, so the audit gets a new run there.
    """
    is_same_store = look_alike(TrackingStore.at(link["store"]).uri, to.store.uri)
    return is_same_store and to.user_run in (None, link["run_id"], link.get("parent"))


def new_identity() -> str:
    """Return a random id, by which MLflow can tell a copied audit folder from its original."""
    return os.urandom(16).hex()


def new_link(to: Destination, identity: str | None) -> Link:
    """Return the content of `mlflow.json` for a folder that has sent nothing to `to` yet.

    Without an `identity`, the folder is known in MLflow by the id in its journal.
    """
    link = {"store": str(to.store), "run_id": to.user_run, "owned": to.user_run is None, "sent": 0}
    if identity:
        link["id"] = identity
    return link


def journal_mark(run_dir: Path, offset: int) -> str:
    """Return "<offset>:<hash>", where the hash covers the journal's last bytes before `offset`.

    This is the value of `JOURNAL_TAG` once MLflow has the journal up to that byte.
    """
    with journal_path(run_dir).open("rb") as journal:
        start = journal.seek(max(offset - _HASHED_BYTES, 0))
        digest = hashlib.sha256(journal.read(offset - start)).hexdigest()
    return f"{offset}:{digest[:32]}"


def offset_in_run(run: Run) -> int | None:
    """Return how many bytes of the journal an MLflow run has, or None if its tags do not say."""
    mark = run.data.tags.get(JOURNAL_TAG)
    return int(mark.partition(":")[0]) if mark else None


def has_parted(run: Run, run_dir: Path) -> bool:
    """Return whether the MLflow run holds events that this folder's journal does not have.

    That happens when a copy of the folder has gone on training and sent its events to the run.
    """
    offset = offset_in_run(run)
    return offset is not None and run.data.tags[JOURNAL_TAG] != journal_mark(run_dir, offset)
