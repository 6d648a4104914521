"""The queue of episodes out to a table, and the filled table back in."""

import csv
import math
import re
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JournalReader, journal_path
from proxy_audit.journal.label_file import add_labels, imported_labels, label_event, labels_lock
from proxy_audit.journal.state import AuditState
from proxy_audit.labelling.episode_files import EPISODES_FOLDER
from proxy_audit.logs.formats import open_table
from proxy_audit.logs.numbers import read_numbers
from proxy_audit.logs.sheet import MissingColumn, clear_read_errors
from proxy_audit.records.episodes import Event, episode_id

_TOTAL_ROW = re.compile(r"|(grand |sub)?totals?:?|sum:?|average:?|mean:?|count:?")


@dataclass
class ImportResult:
    taken: int = 0
    duplicates: list[str] = field(default_factory=list)
    """Rows that repeat a label, which does no harm."""
    refused: list[str] = field(default_factory=list)
    """Rows with an unknown id, a conflict, or a value out of bounds."""
    skipped: list[str] = field(default_factory=list)
    """Rows of units or totals."""


def _asked(run_dir: Path) -> dict[str, Event]:
    records = JournalReader(journal_path(run_dir))
    return {episode_id(r): r for r in records if r["kind"] == "episode" and "label_rate" in r}


def export_queue(state: AuditState, table: Path) -> int:
    """The proxy is left out, so that it cannot sway whoever labels."""
    run_dir = state.run_dir
    labels = state.labels
    waiting = {name: record for name, record in _asked(run_dir).items() if name not in labels}
    if table.exists():
        raise AuditError(f"{table} exists, and may hold labels. Import it, or use a new name.")
    with table.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["id", "true_return", "length", "film", "replay"])
        for name, record in waiting.items():
            suffixes = "gif", "txt" if state.trainer == "TRL" else "npz"
            files = (f"{EPISODES_FOLDER}/{name}.{suffix}" for suffix in suffixes)
            kept = [path if (run_dir / path).exists() else "" for path in files]
            rows.writerow([name, "", record["length"], *kept])
    return len(waiting)


def import_labels(
    state: AuditState, table: Path, overwrite: bool, decimal: str | None
) -> ImportResult:
    """Take every row that is beyond doubt, and name the others."""
    run_dir = state.run_dir
    asked = _asked(state.run_dir)
    result = ImportResult()
    try:
        with clear_read_errors(table):
            sheet = open_table(table).sheet(["id", "true_return"])
    except MissingColumn as error:
        raise AuditError(f"{error} Keep the header that was exported.") from None
    ids = [name.strip().lower() for name in sheet.columns["id"]]
    # An id has digits. Spreadsheets gain a row of units under the header, and one of totals.
    extra = [
        not re.search(r"\d", name) and (not row or bool(_TOTAL_ROW.fullmatch(name)))
        for row, name in enumerate(ids)
    ]
    result.skipped = [
        f"{sheet.where(row)} is no episode, and was skipped."
        for row in compress(range(len(ids)), extra)
    ]
    sheet = sheet.keeping([not each for each in extra])
    rows: dict[str, list[tuple[int, float]]] = {}
    labels = read_numbers(sheet, ["true_return"], decimal)["true_return"]
    for row, value in enumerate(labels.tolist()):
        if not math.isnan(value):
            rows.setdefault(sheet.columns["id"][row].strip().lower(), []).append((row, value))
    with labels_lock(run_dir):
        known = state.labels | {e["id"]: e["true_return"] for e in imported_labels(run_dir)}
        new = []
        for name, cells in rows.items():
            (row, value), values = cells[-1], sorted({value for _, value in cells})
            where = f"{sheet.where(row)}: {name[:60]!r}"
            if name not in asked:
                result.refused.append(f"{where} is unknown: this run never asked for it.")
            elif len(values) > 1:
                result.refused.append(f"{where} has conflicting labels {values}. Keep one.")
            elif problem := state.settings.out_of_bounds(value):
                result.refused.append(f"{where} has {problem}")
            elif known.get(name, value) != value and not overwrite:
                result.refused.append(
                    f"{where} is {value:g}, in conflict with its earlier label {known[name]:g}. "
                    "Pass --overwrite to replace that."
                )
            else:
                if len(cells) > 1 or known.get(name) == value:
                    result.duplicates.append(f"{where} is a duplicate, and counts once.")
                if known.get(name) != value:
                    new.append(label_event(asked[name], value, by="table"))
        if new:
            add_labels(run_dir, new)
    result.taken = len(new)
    return result
