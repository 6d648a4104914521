"""`mlflow.json`: which MLflow run mirrors a folder, and how much of the journal it has."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import write_atomically

LINK_FILE = "mlflow.json"
LINK_FORMAT = 2
"""Format 1 lacks `folder` and `id`."""
Link = dict[str, Any]


def read_link(run_dir: Path) -> Link | None:
    path = run_dir / LINK_FILE
    try:
        link = json.loads(path.read_bytes())
        if link["format"] in (1, LINK_FORMAT) and {"run_id", "store", "owned", "sent"} <= set(link):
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


def link_of_original(run_dir: Path, link: Link) -> Link | None:
    """If this folder is a copy, the link in the folder that it was copied from.

    A folder that was moved is no copy: nothing is left where its link was written.
    """
    written_in = Path(link.get("folder", run_dir))
    with suppress(OSError, AuditError):
        original = None if written_in.samefile(run_dir) else read_link(written_in)
        is_same_audit = original and original.get("id") == link.get("id")
        if original and is_same_audit and link["run_id"] in (None, original["run_id"]):
            return original
    return None


def linked_run(run_dir: Path) -> str | None:
    """A copy shares the original's run only until either of them goes on."""
    link = read_link(run_dir)
    if link is None or (link_of_original(run_dir, link) or link)["sent"] != link["sent"]:
        return None
    return link["run_id"]
