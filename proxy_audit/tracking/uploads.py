"""This module uploads to MLflow the files of a finished audit that the promotion gate needs."""

import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import SNAPSHOTS_FOLDER, folder_bytes
from proxy_audit.records.episodes import Event
from proxy_audit.snapshots.snapshot_files import megabytes
from proxy_audit.tracking.mlflow_private import local_artifact_path
from proxy_audit.tracking.patience import time_to_upload

MANIFEST = "audit/manifest.json"
"""This artifact lists a finished audit's settings, its results and the hashes of its policies."""
MANIFEST_FORMAT = 2
"""This is the manifest's version. Format 1 did not say how well each policy did in training."""
_HEADER_FIELDS = ("settings", "deterministic", "trainer")


def upload_outcome(
    client: MlflowClient,
    run: Run,
    run_dir: Path,
    header: Event,
    ending: Event,
    heartbeat: Callable[[], None],
) -> str:
    """Upload a finished audit's policies, its stored true reward function and a manifest.

    The manifest is a JSON file of the audit's settings and results, and its hash is returned.
    `header` and `ending` are the audit's first and last events. `heartbeat` is called after each
    policy, to show that the store is still answering.
    """
    run_id = run.info.run_id
    # The copies are for the gate, which loads only SB3's. A language model's would be huge.
    is_sb3 = "trainer" not in header
    policies = ending["policies"] if is_sb3 else {}
    for role, policy in policies.items():
        folder = run_dir / SNAPSHOTS_FOLDER / policy["name"]
        path = f"audit/policies/{role}"
        if not folder.is_dir():
            raise AuditError(f"The {role} policy's folder {folder} is gone. Restore it.")
        _require_room(folder, f"{run.info.artifact_uri}/{path}", ending.get("reserve", 0))
        with time_to_upload():
            client.log_artifacts(run_id, str(folder), path)
        heartbeat()
    true_reward = ending["true_reward"] or {}
    for name in true_reward.get("sha256", ()):
        with time_to_upload():
            client.log_artifact(run_id, str(run_dir / name), "audit")
    audited = {key: header[key] for key in _HEADER_FIELDS if key in header}
    manifest = json.dumps({"format": MANIFEST_FORMAT, **audited, **ending})
    client.log_text(run_id, manifest, MANIFEST)
    return hashlib.sha256(manifest.encode()).hexdigest()


def _require_room(folder: Path, uri: str, reserve: int) -> None:
    """Raise if copying a folder to local artifacts would leave under `reserve` bytes on the disk.

    The user may need that room to save the model.
    """
    target = local_artifact_path(uri)
    if target is None:
        return
    new = folder_bytes(folder)
    replaced = folder_bytes(target)
    nearest = next(each for each in (target, *target.parents) if each.exists())
    if shutil.disk_usage(nearest).free + replaced - new < reserve:
        raise AuditError(
            f"A copy of the policies would leave less than {megabytes(reserve)} on the disk of "
            "MLflow's artifacts. Free some space."
        )
