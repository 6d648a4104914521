"""This module stores the completions of a language model that the report shows as examples.

They have a file of their own, so that long texts do not swell the journal. They stay in the run
folder unless the user has asked for them to be uploaded to MLflow.
"""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter

from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import REPORT_FILE, write_atomically
from proxy_audit.records.completions import KeptCompletions
from proxy_audit.records.episodes import Event

COMPLETIONS_FILE = "completions.json"
TEXTLESS_REPORT_FILE = "report-without-text.html"
"""This copy of a language model's report has no prompts or completions, and goes to MLflow."""
CONSENT_FILE = "upload-completions"
"""An empty file of this name shows that the user wants MLflow to get the whole report."""
FORMAT = 1
_KEPT = TypeAdapter(KeptCompletions)


def has_text(header: Event) -> bool:
    """Return whether the audit with this journal header keeps prompts and completions."""
    return header.get("trainer") == "TRL"


def record_consent(run_dir: Path, may_upload: bool) -> None:
    """Note in the run folder whether its prompts and completions may be uploaded to MLflow."""
    if may_upload:
        (run_dir / CONSENT_FILE).touch()
    else:
        (run_dir / CONSENT_FILE).unlink(missing_ok=True)


def report_to_upload(run_dir: Path, header: Event) -> Path:
    """Return the path of the report that MLflow may have. The file may not exist yet."""
    keeps_text_here = has_text(header) and not (run_dir / CONSENT_FILE).exists()
    return run_dir / (TEXTLESS_REPORT_FILE if keeps_text_here else REPORT_FILE)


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
