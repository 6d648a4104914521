"""This module downloads an audited run's files from MLflow, and checks their hashes before use."""

import json
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from proxy_audit.envs.rewards import TrueReward, load_true_reward
from proxy_audit.errors import AuditError
from proxy_audit.gating.audited_training import ServedPolicy, identity_of
from proxy_audit.gating.decision import CannotPass
from proxy_audit.journal.run_folder import altered, sha256
from proxy_audit.records.episodes import Event
from proxy_audit.records.outcome import Condition, Status
from proxy_audit.records.policies import Snapshot
from proxy_audit.tracking import dashboard
from proxy_audit.tracking.store import existing_run
from proxy_audit.tracking.translation import EVER_HACKING_TAG
from proxy_audit.tracking.uploads import MANIFEST, MANIFEST_FORMAT
from proxy_audit.uris import public_uri

_SYNC_AGAIN = "Run `proxy-audit sync` on the run's folder to send the audited files again."
_PHASE_TAG = "proxy_audit.phase"
_STORED_REPAIR_PREFIX = "redeployment "
"""Proxy-audit's first release put this prefix on the name of a training phase after a repair."""


def fetch(client: MlflowClient, run_id: str, path: str, into: Path) -> Path:
    """Download one of a run's artifacts into a folder, and return its local path.

    If the run has no such artifact, nothing exists at the path that is returned.
    """
    into.mkdir(parents=True, exist_ok=True)
    parent = path.rpartition("/")[0]
    listed = client.list_artifacts(run_id, parent)
    if path not in [entry.path for entry in listed]:
        return into / path
    return Path(client.download_artifacts(run_id, path, str(into)))


def require_hashes(
    folder: Path, hashes: dict[str, str], what: str, next_step: str, decision: str = "undecided"
) -> None:
    """Raise `CannotPass` if a file in `hashes` is missing from the folder, or has been altered.

    The message says that the file belongs to `what`, and ends with `next_step`. `decision` is what
    the gate then answers.
    """
    if names := altered(folder, hashes):
        problem = f"The file {names[0]} of {what} is missing or does not match its audited hash."
        raise CannotPass(f"{problem} Nothing was loaded. {next_step}", decision)


class AuditedRun:
    """An `AuditedRun` is the MLflow run of a policy that the gate judges, or has promoted.

    Call `require_finished` first. It loads the `manifest`, which is the file in which a finished
    audit lists its settings, its results and the hashes of its policies.
    """

    def __init__(self, client: MlflowClient, run: Run, scratch: Path) -> None:
        self.run = run
        self.id: str = run.info.run_id
        self.manifest: Event = {}
        self._client = client
        self._scratch = scratch

    @classmethod
    def named(cls, client: MlflowClient, run_id: object, scratch: Path) -> "AuditedRun":
        """Return the run that the user has named, or raise if it is unknown or deleted."""
        if str(run_id).endswith(".zip"):
            raise AuditError(
                f"The gate takes an audit. Make one with `proxy-audit replay {run_id}`."
            )
        if not isinstance(run_id, str):
            raise AuditError(
                f"run_id is {run_id!r:.80}, and must be an audit's `run_id`. That is None if "
                "the audit has not reached MLflow: run `proxy-audit sync` on its folder."
            )
        run = existing_run(client, run_id)
        if run.info.lifecycle_stage != "active":
            raise AuditError(
                f"The MLflow run {run_id} has been deleted. Restore it, or run `proxy-audit sync` "
                "on its folder and gate the new run."
            )
        return cls(client, run, scratch)

    def require_finished(self) -> None:
        """Raise `CannotPass` unless this is a finished audit of an SB3 run, and load `manifest`."""
        tags = self.run.data.tags
        status = tags.get(dashboard.STATUS_TAG)
        if dashboard.ID_TAG not in tags:
            raise CannotPass(
                "This run has no audit. Train with an AuditCallback, or `replay` its model."
            )
        if status == Status.INTERRUPTED:
            raise CannotPass(
                "The audit has not finished, because training was killed or failed. Resume it in "
                "the same run folder, or `replay` its checkpoints and gate that."
            )
        if status != Status.FINISHED or dashboard.MANIFEST_TAG not in tags:
            raise CannotPass(
                "The audit has not finished: it is still running, was killed, or has not reached "
                "MLflow. Let it finish, or run `proxy-audit sync` on its folder.",
            )
        self.load_manifest()
        if trainer := self.manifest.get("trainer"):
            raise CannotPass(
                f"The gate promotes only SB3 policies, and this is the audit of a {trainer} run. "
                "Its best policy is at `audit.best.snapshot.path`."
            )
        if self.manifest["format"] > MANIFEST_FORMAT:
            raise AuditError("This run was audited by a later release. Upgrade proxy-audit.")

    def load_manifest(self) -> None:
        """Load the `manifest` of the run's latest finished training, or raise `CannotPass`."""
        path = fetch(self._client, self.id, MANIFEST, self._scratch)
        if not path.is_file():
            artifacts = public_uri(self.run.info.artifact_uri)
            raise CannotPass(
                f"The run's artifacts ({artifacts}) are missing, or cannot be "
                "reached from here. Run `proxy-audit sync`, or use a server that serves them.",
            )
        if sha256(path) != self.run.data.tags.get(dashboard.MANIFEST_TAG):
            raise CannotPass(
                f"{MANIFEST} does not match its audited hash. {_SYNC_AGAIN}", "refused"
            )
        self.manifest = json.loads(path.read_bytes())

    def troubles(self) -> tuple[str, ...]:
        """Return a word for each kind of trouble that the run has shown, such as "hacked"."""
        if "troubles" in self.manifest:
            return tuple(self.manifest["troubles"])
        # Earlier releases kept the outcome only in tags.
        tags = self.run.data.tags
        words = {*tags.get(dashboard.OUTCOME_TAG, "").split(", "), self.manifest["verdict"]}
        if EVER_HACKING_TAG in tags:
            words.add(Condition.HACKED)
        return tuple(str(each) for each in Condition if each.is_fault and each in words)

    def require_whole_history(self) -> None:
        """Raise `CannotPass` if a part of the run's training history is missing from MLflow.

        The missing part may hide a hack. This matters when the user gives no minimum true return,
        because the policy is then judged against that history.
        """
        if self.manifest.get("has_gap"):
            raise CannotPass(
                "A part of this run's training is missing from its journal, because the disk was "
                "full, and it may have held a hack. Pass a minimum to judge the candidate by."
            )
        tags = self.run.data.tags
        has_last_phase_only = "baseline" not in self.manifest
        has_earlier_hack = EVER_HACKING_TAG in tags and _PHASE_TAG in tags
        is_repaired = tags.get(_PHASE_TAG, "").startswith(_STORED_REPAIR_PREFIX)
        if has_last_phase_only and has_earlier_hack and not is_repaired:
            raise CannotPass(
                "This run was hacked, and the release that audited it kept only its last phase in "
                "MLflow. Run `proxy-audit sync` on its folder, or pass a minimum."
            )

    def policies(self, candidate: str) -> dict[str, ServedPolicy]:
        """Download the run's saved policies, check their hashes, and return them by role.

        The roles are "final", "best" and "first", and others for policies that the gate compares
        with. `CannotPass` is raised if the role `candidate` or "best" is missing.
        """
        for role in (candidate, "best"):
            if role not in self.manifest["policies"]:
                other = 'Gate the candidate "best", or train' if role == "final" else "Train"
                raise CannotPass(
                    f"The audit has no {role} policy: too few of its episodes had a true return or "
                    f"were compared, or its snapshots could not be saved. {other} on with an "
                    "AuditCallback in the same run_dir. With no true reward, answer more pairs, or "
                    "gate a `replay --compare` of its snapshots."
                )
        return {role: self._policy(role) for role in self.manifest["policies"]}

    def policy_with(self, identity: str) -> ServedPolicy | None:
        """Download the saved policy with this hash, or return None if the run has none."""
        for role, stored in self.manifest["policies"].items():
            if identity_of(stored["sha256"]) == identity:
                return self._policy(role)
        return None

    def _policy(self, role: str) -> ServedPolicy:
        stored = self.manifest["policies"][role]
        folder = fetch(self._client, self.id, f"audit/policies/{role}", self._scratch)
        require_hashes(folder, stored["sha256"], f"the {role} policy", _SYNC_AGAIN, "refused")
        snapshot = Snapshot(phase=0, folder=folder, **stored)
        return ServedPolicy(snapshot, self.manifest["deterministic"])

    def true_reward(self) -> TrueReward:
        """Return the source of the true reward that the audit used, such as a key or a function.

        If the source was stored as a pickle, the file's hash is checked before it is loaded.
        """
        stored = self.manifest["true_reward"]
        hashes = stored.get("sha256", {}) if stored else {}
        folder = self._scratch
        for name, digest in hashes.items():
            folder = fetch(self._client, self.id, f"audit/{name}", self._scratch).parent
            require_hashes(folder, {name: digest}, "the true reward", _SYNC_AGAIN, "refused")
        return load_true_reward(stored, folder)
