"""This module writes a table of episodes for people to give true returns to, and reads it back."""

import csv
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JournalReader, journal_path
from proxy_audit.journal.label_file import add_labels, imported_labels, label_event
from proxy_audit.journal.locks import writing_turn
from proxy_audit.journal.state import AuditState
from proxy_audit.labelling.episode_files import EPISODES_FOLDER
from proxy_audit.logs.formats import open_file
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import MissingColumn, as_texts, clear_read_errors
from proxy_audit.logs.unused_options import refuse_unused, unused_decimal
from proxy_audit.records.episodes import Event, episode_id

_ID = "id"
_LABEL = "true_return"
_TOTAL_ROW = re.compile(r"|(grand |sub)?totals?:?|sum:?|average:?|mean:?|count:?")
"""This matches the id cell of a spreadsheet's row of totals, which is empty or has a word such as
"Total"."""
_LONGEST_ID_SHOWN = 60


@dataclass
class ImportResult:
    """This class says how many labels were stored from a table, and why other rows were not."""

    taken: int = 0
    duplicates: list[str] = field(default_factory=list)
    """There is a message here for each label that was given again, which does no harm."""
    refused: list[str] = field(default_factory=list)
    """There is a message here for each label that has an unknown episode id, contradicts another
    label, or is out of bounds."""
    skipped: list[str] = field(default_factory=list)
    """There is a message here for each row that holds a spreadsheet's units or totals, and no
    episode."""


@dataclass(frozen=True)
class _FilledRow:
    label: float
    place: str
    """These words tell the user where the row is, such as "queue.csv, line 7"."""


def chosen_episodes(run_dir: Path) -> dict[str, Event]:
    """Return the episodes that the audit chose to have labelled, by their ids."""
    return {
        episode_id(event): event
        for event in JournalReader(journal_path(run_dir))
        if event["kind"] == "episode" and "label_rate" in event
    }


def export_queue(state: AuditState, table: Path) -> int:
    """Write the episodes that await a label to a new CSV file, and return how many there are.

    The proxy return is left out, so that it cannot sway the person who labels.
    """
    labels = state.labels
    chosen = chosen_episodes(state.run_dir)
    waiting = {name: episode for name, episode in chosen.items() if name not in labels}
    try:
        table.touch(exist_ok=False)  # Of two exports to one name, only the first gets the file.
    except FileExistsError:
        raise AuditError(
            f"{table} exists, and may hold labels. Import it, or use a new name."
        ) from None
    recording_suffix = "txt" if state.trainer == "TRL" else "npz"
    with table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([_ID, _LABEL, "length", "film", "replay"])
        for name, episode in waiting.items():
            film = _episode_file(state.run_dir, f"{name}.gif")
            recording = _episode_file(state.run_dir, f"{name}.{recording_suffix}")
            writer.writerow([name, "", episode["length"], film, recording])
    return len(waiting)


def _episode_file(run_dir: Path, file_name: str) -> str:
    """Return the path of an episode's file within the run folder, or "" if it was not kept."""
    path = f"{EPISODES_FOLDER}/{file_name}"
    return path if (run_dir / path).exists() else ""


def import_labels(
    state: AuditState, table: Path, overwrite: bool, decimal: str | None
) -> ImportResult:
    """Store the valid labels of a filled-in table, and report on the rows that were not taken.

    With `overwrite`, a label may replace a different one that its episode already has. `decimal` is
    the table's decimal mark, or None to work it out from the file.
    """
    run_dir = state.run_dir
    chosen = chosen_episodes(run_dir)
    rows_by_id, skipped = _read_labels(table, decimal)
    result = ImportResult(skipped=skipped)
    with writing_turn(run_dir):
        imported = {event["id"]: event["true_return"] for event in imported_labels(run_dir)}
        known = state.labels | imported
        new_events = []
        for name, rows in rows_by_id.items():
            label = rows[-1].label
            different_labels = sorted({row.label for row in rows})
            earlier = known.get(name)
            subject = f"{rows[-1].place}: {name[:_LONGEST_ID_SHOWN]!r}"
            if name not in chosen:
                result.refused.append(f"{subject} is unknown: this run never asked for it.")
            elif len(different_labels) > 1:
                result.refused.append(
                    f"{subject} has conflicting labels {different_labels}. Keep one."
                )
            elif problem := state.settings.out_of_bounds(label):
                result.refused.append(f"{subject} has {problem}")
            elif earlier is not None and earlier != label and not overwrite:
                result.refused.append(
                    f"{subject} is {label:g}, in conflict with its earlier label {earlier:g}. "
                    "Pass --overwrite to replace that."
                )
            else:
                if len(rows) > 1 or earlier == label:
                    result.duplicates.append(f"{subject} is a duplicate, and counts once.")
                if earlier != label:
                    new_events.append(label_event(chosen[name], label, by="table"))
        if new_events:
            add_labels(run_dir, new_events)
    result.taken = len(new_events)
    return result


def _read_labels(table: Path, decimal: str | None) -> tuple[dict[str, list[_FilledRow]], list[str]]:
    """Return the labelled rows, grouped by episode id, and a message for each skipped row."""
    hints = Hints(expected_columns=[_ID, _LABEL], text_columns=[_ID], decimal=decimal)
    try:
        with clear_read_errors(table):
            log = open_file(table, hints)
            frame = log.read([_ID, _LABEL])
    except MissingColumn as error:
        raise AuditError(f"{error} Keep the header that was exported.") from None
    refuse_unused([unused_decimal(log, decimal)])
    ids = [name.lower() for name in as_texts(frame[_ID])]
    episode_rows = []
    skipped = []
    for row, name in enumerate(ids):
        if _is_units_or_total(row, name):
            skipped.append(f"{log.place(frame.index, row)} is no episode, and was skipped.")
        else:
            episode_rows.append(row)
    labels = log.numbers(frame[_LABEL].iloc[episode_rows])
    rows_by_id = defaultdict(list)
    for row, label in zip(episode_rows, labels.tolist(), strict=True):
        if not math.isnan(label):
            rows_by_id[ids[row]].append(_FilledRow(label, log.place(frame.index, row)))
    return rows_by_id, skipped


def _is_units_or_total(row: int, name: str) -> bool:
    """Return whether a row holds a spreadsheet's units or totals, and not an episode.

    `row` is the row's index, and `name` is the text in its id column. Every real id has digits.
    """
    if re.search(r"\d", name):
        return False
    return row == 0 or bool(_TOTAL_ROW.fullmatch(name))
