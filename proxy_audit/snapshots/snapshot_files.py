"""This module writes a snapshot's folder whole or not at all, and checks it before it is loaded."""

import shutil
from collections.abc import Callable
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import altered, files_in, folder_bytes, sha256
from proxy_audit.records.figures import figure
from proxy_audit.records.policies import Snapshot


def write_snapshot(folder: Path, save: Callable[[Path], None]) -> dict[str, str]:
    """Have `save` fill a new folder, and return the files' hashes, keyed by relative path."""
    draft = folder.with_name(f".{folder.name}")
    try:
        draft.mkdir(parents=True, exist_ok=True)
        save(draft)
        hashes = {file.relative_to(draft).as_posix(): sha256(file) for file in files_in(draft)}
        if not hashes:
            raise AuditError("No file was written. Save the policy at the path that is given.")
        draft.rename(folder)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        raise
    return hashes


def require_intact(snapshot: Snapshot) -> None:
    """Raise an `AuditError` if any of a snapshot's files is missing or has changed."""
    if names := altered(snapshot.folder, snapshot.sha256):
        raise AuditError(
            f"{snapshot.folder / names[0]} is missing or has changed since it was audited, "
            "so it is not loaded. Restore the original file."
        )


def is_intact(snapshot: Snapshot) -> bool:
    """Return whether all of a snapshot's files still exist, and are unchanged."""
    return not altered(snapshot.folder, snapshot.sha256)


def snapshot_name(serial: int, step: int | str) -> str:
    return f"{serial:04d}-step-{step}"


def is_present(snapshot: Snapshot) -> bool:
    """Return whether all of a snapshot's files still exist. Their contents are not checked."""
    return all((snapshot.folder / name).is_file() for name in snapshot.sha256)


def bytes_on_disk(snapshot: Snapshot) -> int:
    return folder_bytes(snapshot.folder)


def megabytes(size: float) -> str:
    return f"{figure(size / 1e6)} MB"
