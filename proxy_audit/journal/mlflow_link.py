"""This module reads and writes `mlflow.json`, which links a run folder to its run in MLflow.

The file also says how much of the folder's journal has been sent to that run. It names the
store by the public form of its URI, which has no secret.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import journal_path
from proxy_audit.journal.locks import is_live
from proxy_audit.journal.run_folder import write_atomically

LINK_FILE = "mlflow.json"
LINK_FORMAT = 2
"""This is the version of the format of `mlflow.json`. Version 1 lacks `folder` and `id`."""
Link = dict[str, Any]
_REQUIRED_FIELDS = {"run_id", "store", "owned", "sent"}


def read_link(run_dir: Path) -> Link | None:
    """Return the content of a run folder's `mlflow.json`, or None if it has no such file."""
    path = run_dir / LINK_FILE
    try:
        link = json.loads(path.read_bytes())
        if link["format"] in (1, LINK_FORMAT) and _REQUIRED_FIELDS.issubset(link):
            return link
    except FileNotFoundError:
        return None
    except (ValueError, TypeError, KeyError):
        pass
    raise AuditError(
        f"{path} is damaged, or from a later release. Upgrade proxy-audit, or delete the file "
        "and run `proxy-audit sync` to mirror the audit anew."
    )


def write_link(run_dir: Path, link: Link) -> None:
    here = {"format": LINK_FORMAT, "folder": str(run_dir.resolve())}
    write_atomically(run_dir / LINK_FILE, json.dumps(link | here))


def is_mlflow_behind(run_dir: Path) -> bool:
    """Return whether a run is over, and MLflow has not been told all of it.

    A folder that was copied or moved here may name anybody's server, so it never counts as behind.
    """
    link = read_link(run_dir)
    if link is None or link.get("folder") != str(run_dir.resolve()):
        return False
    size = journal_path(run_dir).stat().st_size
    return link.get("ended_at", link["sent"]) != size and not is_live(run_dir)


def link_of_original(run_dir: Path, link: Link) -> Link | None:
    """If `run_dir` is a copy of another run folder, return the original's `mlflow.json`, else None.

    `link` is the content of the `mlflow.json` in `run_dir`. That file names the folder in which it
    was written. A moved folder does not count as a copy, because nothing is left at its old path.
    """
    written_in = Path(link.get("folder", run_dir))
    with suppress(OSError, AuditError):
        original = None if written_in.samefile(run_dir) else read_link(written_in)
        if original is None or original.get("id") != link.get("id"):
            return None
        if link["run_id"] in (None, original["run_id"]):
            return original
    return None


def linked_run(run_dir: Path) -> str | None:
    """Return the id of the MLflow run that mirrors a run folder, or None if there is none.

    A copy of a folder shares the original's MLflow run, but only while both folders have sent the
    same amount of their journals to MLflow.
    """
    link = read_link(run_dir)
    if link is None:
        return None
    original = link_of_original(run_dir, link)
    if original and original["sent"] != link["sent"]:
        return None
    return link["run_id"]
