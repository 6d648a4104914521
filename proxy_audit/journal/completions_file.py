"""This module stores the completions of a language model that the report shows as examples.

They have a file of their own, so that long texts do not swell the journal.
"""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import write_atomically
from proxy_audit.records.completions import KeptCompletions

COMPLETIONS_FILE = "completions.json"
FORMAT = 1
_KEPT = TypeAdapter(KeptCompletions)


def write_completions(run_dir: Path, kept: KeptCompletions) -> None:
    write_atomically(run_dir / COMPLETIONS_FILE, json.dumps({"format": FORMAT, **asdict(kept)}))


def read_completions(run_dir: Path) -> KeptCompletions:
    """Return the example completions that a run has stored. The result is empty if it has none."""
    path = run_dir / COMPLETIONS_FILE
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] <= FORMAT:
            return _KEPT.validate_python(stored)
    except FileNotFoundError:
        return KeptCompletions()
    except (ValueError, TypeError, KeyError):
        pass
    raise AuditError(
        f"{path} is damaged, or from a later release. Upgrade proxy-audit, or delete the file: "
        "the verdict does not rest on it."
    )
