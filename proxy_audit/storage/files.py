"""Small files beside the journal."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError

LINK_FILE, REPORT_FILE, SHUTDOWN_FILE = "mlflow.json", "report.html", "shutdown-request.txt"
SOURCE_FILE = "true_reward.pkl"
LINK_FORMAT = 1


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def altered(folder: Path, hashes: dict[str, str]) -> list[str]:
    """The files that are missing, or that differ from their recorded hashes."""
    found = {name: sha256(folder / name) for name in hashes if (folder / name).is_file()}
    return [name for name, digest in hashes.items() if found.get(name) != digest]


def read_link(run_dir: Path) -> dict[str, Any] | None:
    """Which MLflow run mirrors this folder, and how much of the journal it has."""
    path = run_dir / LINK_FILE
    try:
        link = json.loads(path.read_bytes())
        if link["format"] == LINK_FORMAT and {"run_id", "store", "owned", "sent"} <= set(link):
            return link
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError):
        pass
    raise AuditError(
        f"{path} is damaged, or from a later release. Upgrade proxy-audit, or delete the file "
        "and run `proxy-audit sync` to mirror the audit anew."
    )


def write_link(run_dir: Path, link: dict[str, Any]) -> None:
    write_atomically(run_dir / LINK_FILE, json.dumps(link))
