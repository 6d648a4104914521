"""Audited policies out of MLflow, checked against their hashes before anything is loaded."""

import json
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.gate import ServedPolicy
from proxy_audit.integrations.gymnasium.rewards import TrueReward, load_true_reward
from proxy_audit.integrations.mlflow import dashboard
from proxy_audit.integrations.mlflow.mirror import MANIFEST, MANIFEST_FORMAT
from proxy_audit.records.episodes import Event
from proxy_audit.records.policies import Snapshot
from proxy_audit.storage.files import altered, sha256


class CannotPass(Exception):
    """Ends the gate before any episode is played."""

    def __init__(self, reason: str, decision: str = "undecided") -> None:
        super().__init__(reason)
        self.decision = decision


def fetch(client: MlflowClient, run_id: str, path: str, into: Path) -> Path:
    """Where the artifact now lies, or would if the run had it."""
    into.mkdir(parents=True, exist_ok=True)
    listed = client.list_artifacts(run_id, path.rpartition("/")[0])
    if path not in [entry.path for entry in listed]:
        return into / path
    return Path(client.download_artifacts(run_id, path, str(into)))


def require_hashes(folder: Path, hashes: dict[str, str], what: str, decision: str) -> None:
    if names := altered(folder, hashes):
        problem = f"The file {names[0]} of {what} is missing or does not match its audited hash."
        raise CannotPass(f"{problem} Nothing was loaded.", decision)


class AuditedRun:
    """An MLflow run that the gate is asked about."""

    def __init__(self, client: MlflowClient, run_id: str, scratch: Path) -> None:
        try:
            self.run = client.get_run(run_id)
        except MlflowException as error:
            raise AuditError(
                f"MLflow cannot give the run {run_id!r}: {error.message} "
                "Check the id and the tracking URI."
            ) from None
        self._client, self.id, self._scratch = client, run_id, scratch
        self.manifest: Event = {}

    def require_finished(self) -> None:
        tags = self.run.data.tags
        if dashboard.ID_TAG not in tags:
            raise CannotPass("This run has no audit. Train with an AuditCallback.")
        if tags.get(dashboard.STATUS_TAG) != "finished" or dashboard.MANIFEST_TAG not in tags:
            raise CannotPass(
                "The audit has not finished: it is still running, was killed, or has not reached "
                "MLflow. Let it finish, or run `proxy-audit sync` on its folder.",
            )
        path = fetch(self._client, self.id, MANIFEST, self._scratch)
        if not path.is_file():
            raise CannotPass(
                f"The run's artifacts ({self.run.info.artifact_uri}) are missing, or cannot be "
                "reached from here. Run `proxy-audit sync`, or use a server that serves them.",
            )
        if sha256(path) != tags[dashboard.MANIFEST_TAG]:
            raise CannotPass(f"{MANIFEST} does not match its audited hash.", "refused")
        self.manifest = json.loads(path.read_bytes())
        if self.manifest["format"] != MANIFEST_FORMAT:
            raise AuditError("This run was audited by a later release. Upgrade proxy-audit.")

    def policy(self, role: str) -> ServedPolicy:
        stored = self.manifest["policies"].get(role)
        if stored is None:
            raise CannotPass(
                f"The audit has no {role} policy: too few of its episodes had a true return, or "
                "its snapshots could not be saved.",
            )
        folder = fetch(self._client, self.id, f"audit/policies/{role}", self._scratch)
        require_hashes(folder, stored["sha256"], f"the {role} policy", "refused")
        snapshot = Snapshot(phase=0, folder=folder, **stored)
        return ServedPolicy(snapshot, self.manifest["deterministic"])

    def true_reward(self) -> TrueReward:
        stored, folder = self.manifest["true_reward"], self._scratch
        for name, digest in (stored or {}).get("sha256", {}).items():
            folder = fetch(self._client, self.id, f"audit/{name}", self._scratch).parent
            require_hashes(folder, {name: digest}, "the true reward", "refused")
        return load_true_reward(stored, folder)
