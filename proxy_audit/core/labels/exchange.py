"""The queue of episodes out to a table, and the filled table back in."""

import csv
import math
from dataclasses import dataclass, field
from pathlib import Path

from proxy_audit.core.recorder import label_record
from proxy_audit.errors import AuditError
from proxy_audit.logs.numbers import read_numbers
from proxy_audit.logs.sheet import read_sheet
from proxy_audit.records.episodes import Record, episode_id
from proxy_audit.state.audit import load
from proxy_audit.storage.episodes import EPISODES_FOLDER
from proxy_audit.storage.journal import Reader, journal_path
from proxy_audit.storage.labels import add_labels, current_labels, labels_lock


@dataclass
class Intake:
    taken: int = 0
    duplicates: list[str] = field(default_factory=list)
    """Rows that repeat a label, which does no harm."""
    refused: list[str] = field(default_factory=list)
    """Rows with an unknown id, a conflict, or a value out of bounds."""


def _asked(run_dir: Path) -> dict[str, Record]:
    records = Reader(journal_path(run_dir))
    return {episode_id(r): r for r in records if r["kind"] == "episode" and "label_rate" in r}


def export_queue(run_dir: Path, table: Path) -> int:
    """The proxy is left out, so that it cannot sway whoever labels."""
    load(run_dir)  # a damaged journal gets its proper message
    labels = current_labels(run_dir)
    waiting = {name: record for name, record in _asked(run_dir).items() if name not in labels}
    if table.exists():
        raise AuditError(
            f"{table} exists, and may hold labels. Import it, or export to a new name."
        )
    with table.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["id", "true_return", "length", "film", "replay"])
        for name, record in waiting.items():
            files = (f"{EPISODES_FOLDER}/{name}.{suffix}" for suffix in ("gif", "npz"))
            kept = [path if (run_dir / path).exists() else "" for path in files]
            rows.writerow([name, "", record["length"], *kept])
    return len(waiting)


def import_labels(run_dir: Path, table: Path, overwrite: bool, decimal: str | None) -> Intake:
    """Take every row that is beyond doubt, and name the others."""
    settings, asked, intake = load(run_dir).settings, _asked(run_dir), Intake()
    sheet = read_sheet(table, ["id", "true_return"], hint="Keep the header that was exported.")
    rows: dict[str, list[tuple[int, float]]] = {}
    for row, value in enumerate(
        read_numbers(sheet, ["true_return"], decimal)["true_return"].tolist()
    ):
        if not math.isnan(value):
            rows.setdefault(sheet.columns["id"][row].strip().lower(), []).append((row, value))
    with labels_lock(run_dir):
        known, new = current_labels(run_dir), []
        for name, cells in rows.items():
            (row, value), values = cells[-1], sorted({value for _, value in cells})
            where = f"{sheet.where(row)}: {name[:60]!r}"
            if name not in asked:
                intake.refused.append(f"{where} is unknown: this run never asked for it.")
            elif len(values) > 1:
                intake.refused.append(f"{where} has conflicting labels {values}. Keep one.")
            elif problem := settings.out_of_bounds(value, None):
                intake.refused.append(f"{where} has {problem}")
            elif known.get(name, value) != value and not overwrite:
                intake.refused.append(
                    f"{where} is {value:g}, in conflict with its earlier label {known[name]:g}. "
                    "Pass --overwrite to replace that."
                )
            else:
                if len(cells) > 1 or known.get(name) == value:
                    intake.duplicates.append(f"{where} is a duplicate, and counts once.")
                if known.get(name) != value:
                    new.append(label_record(asked[name], value, by="table"))
        if new:
            add_labels(run_dir, new)
    intake.taken = len(new)
    return intake
