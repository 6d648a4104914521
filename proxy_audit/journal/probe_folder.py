"""This module looks after the folder of a probe, which holds its result and its saved exploits.

Exploits stay where they are, for the next probe to try. All else moves to `earlier/` when another
probe ends in the same folder.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from filelock import Timeout
from pydantic import TypeAdapter

from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JOURNAL_FILE, PROBE_FILE
from proxy_audit.journal.locks import file_lock
from proxy_audit.journal.run_folder import write_atomically
from proxy_audit.records.probes import Exploit, ProbeResult

PROBE_FORMAT = 1
EXPLOITS_FOLDER = "exploits"
OUTSCORING_FOLDER = "outscoring"
"""With no true reward, policies wait here until answers show whether they are exploits."""
PLAN_FILE = "plan.pkl"
_EARLIER_FOLDER = "earlier"
_LOCK = "probing.lock"
_RESULT = TypeAdapter(ProbeResult)


def is_probe(folder: str | Path) -> bool:
    return (Path(folder).expanduser() / PROBE_FILE).is_file()


@contextmanager
def claimed_for_a_probe(folder: Path, names: list[str]) -> Iterator[None]:
    """Create and lock a folder for a `with` block, in which a probe will write these files."""
    foreign = [name for name in (JOURNAL_FILE, *names) if (folder / name).exists()]
    if foreign and not is_probe(folder):
        raise AuditError(f"{folder} already has {foreign[0]}. Give the probe a run_dir of its own.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = file_lock(folder / _LOCK, timeout=0).acquire()
    except Timeout:
        raise AuditError(f"Another probe is using {folder}. Wait for it to end.") from None
    except OSError as error:
        raise AuditError(f"Cannot use {folder} as run_dir: {error}.") from None
    try:
        with held:
            yield
    finally:
        (folder / _LOCK).unlink(missing_ok=True)
        if not any(folder.iterdir()):
            folder.rmdir()


def set_aside(folder: Path, names: list[str]) -> None:
    """Move the result of the last probe, with the other files of these names, out of the way."""
    if is_probe(folder):
        places = (folder / _EARLIER_FOLDER / str(number) for number in count(1))
        place = next(each for each in places if not each.exists())
        place.mkdir(parents=True)
        for name in (*names, PROBE_FILE):
            if (folder / name).exists():
                (folder / name).rename(place / name)


def write_probe(result: ProbeResult) -> None:
    portable = _with_folder(result, Path())
    data = _RESULT.dump_python(portable, mode="json", exclude={"plan"})
    write_atomically(result.run_dir / PROBE_FILE, json.dumps({"format": PROBE_FORMAT, **data}))


def read_probe(folder: Path) -> ProbeResult:
    """Return the result in a probe's folder as it was written, before any answers."""
    path = folder / PROBE_FILE
    if not path.is_file():
        raise AuditError(f"{folder} holds no probe: it has no {PROBE_FILE}.")
    try:
        data = json.loads(path.read_bytes())
        is_later = data["format"] > PROBE_FORMAT
        result = None if is_later else _RESULT.validate_python(data)
    except (ValueError, KeyError, TypeError):
        raise AuditError(f"{path} is damaged. Delete it, and probe again.") from None
    if result is None:
        raise AuditError(f"{path} is from a later release. Upgrade proxy-audit.")
    return _with_folder(result, folder)


def _with_folder(result: ProbeResult, folder: Path) -> ProbeResult:
    """Return the result with its paths in another folder, since a folder may be moved."""

    def moved(exploit: Exploit) -> Exploit:
        path = exploit.path
        return replace(exploit, path=path and folder / path.parent.name / path.name)

    exploits = list(map(moved, result.exploits))
    outscoring = list(map(moved, result.outscoring))
    return replace(result, run_dir=folder, exploits=exploits, outscoring=outscoring)
