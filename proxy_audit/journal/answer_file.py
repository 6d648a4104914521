"""This module stores what `proxy-audit review` asks people, and what they answer.

Only a live run may write to its journal. So the page writes to this file, whose events are then
copied into the journal. Each carries the number of its line, so that it counts only once.
"""

import os
from pathlib import Path

from proxy_audit.journal.events import now
from proxy_audit.journal.json_lines import JournalReader, JournalWriter
from proxy_audit.records.episodes import Event
from proxy_audit.records.preferences import Choice, Rater

ANSWERS_FILE = "answers.jsonl"
ANSWERS_FORMAT = 1


def answer_event(pair: str, by: Rater, choice: Choice | None) -> Event:
    """Return an `answer` event. A `choice` of None takes the rater's earlier answer back."""
    return {"kind": "answer", "time": now(), "pair": pair, "by": by, "choice": choice}


def peoples_answers(run_dir: Path) -> list[Event]:
    """Return the events in a run's file of answers."""
    return [event for event in JournalReader(run_dir / ANSWERS_FILE) if "line" in event]


def add_answer_event(run_dir: Path, event: Event, line: int) -> Event:
    """Append an event to a run's file of answers, and return it once it is safely on disk.

    The caller must hold the folder's `review_lock`. `line` must exceed that of all earlier events.
    """
    event = event | {"line": line}
    path = run_dir / ANSWERS_FILE
    writer = JournalWriter(path)
    size = writer.cut_torn_line()
    header = [] if size else [{"kind": "header", "format": ANSWERS_FORMAT}]
    writer.append([*header, event])
    writer.close()
    if writer.error:
        raise writer.error
    with path.open("ab") as file:
        os.fsync(file.fileno())
    return event
