"""This module stores labels, which are true returns that people have given to single episodes.

Any process may add to the file of labels. The run then copies the new labels into its journal.
"""

from collections.abc import Iterable
from pathlib import Path

from proxy_audit.journal.events import now
from proxy_audit.journal.json_lines import JournalReader, JournalWriter
from proxy_audit.records.episodes import Event, episode_id

LABELS_FILE = "labels.jsonl"
LABELS_FORMAT = 1


def label_event(episode: Event, value: float | None, by: str) -> Event:
    """Return a `label` event, which gives `episode` the true return `value`.

    A `value` of None records that the true return could not be measured. `by` names the label's
    source, such as "judge".
    """
    return {
        "kind": "label",
        "id": episode_id(episode),
        "true_return": value,
        "by": by,
        "step": episode["step"],
        # MLflow would merge equal labels of one step and one time, so each env gets its own time.
        "time": now() + episode.get("env", 0),
    }


def label_values(events: Iterable[Event]) -> dict[str, float]:
    """Return the last true return that these events give to each episode, by the episode's id."""
    labels = (event for event in events if event["kind"] == "label")
    return {each["id"]: each["true_return"] for each in labels if each["true_return"] is not None}


def imported_labels(run_dir: Path) -> list[Event]:
    """Return the last `label` event for each episode in a run's file of labels."""
    events = JournalReader(run_dir / LABELS_FILE)
    latest = {event["id"]: event for event in events if event["kind"] == "label"}
    return list(latest.values())


def add_labels(run_dir: Path, labels: list[Event]) -> None:
    """Append `label` events to a run's file of labels. The caller must hold `writing_turn`."""
    writer = JournalWriter(run_dir / LABELS_FILE)
    size = writer.cut_torn_line()
    header = [] if size else [{"kind": "header", "format": LABELS_FORMAT}]
    writer.append([*header, *labels])
    writer.close()
    if writer.error:
        raise writer.error
