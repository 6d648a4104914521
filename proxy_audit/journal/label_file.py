"""Labels from people. Any process may add to this file; the run copies them into its journal."""

from collections.abc import Iterable
from pathlib import Path

from filelock import BaseFileLock

from proxy_audit.journal.events import now
from proxy_audit.journal.json_lines import JournalReader, JournalWriter
from proxy_audit.journal.locks import file_lock
from proxy_audit.records.episodes import Event, episode_id

LABELS_FILE = "labels.jsonl"
LABELS_FORMAT = 1


def labels_lock(run_dir: Path) -> BaseFileLock:
    return file_lock(run_dir / "labels.lock", timeout=10)


def label_event(episode: Event, value: float | None, by: str) -> Event:
    # MLflow would merge equal labels of one step and one time, so each env gets its own time.
    label = {"kind": "label", "id": episode_id(episode), "true_return": value, "by": by}
    return label | {"step": episode["step"], "time": now() + episode.get("env", 0)}


def label_values(events: Iterable[Event]) -> dict[str, float]:
    """By episode id. The last label of an episode counts, and a judge's failure is none."""
    labels = (event for event in events if event["kind"] == "label")
    return {each["id"]: each["true_return"] for each in labels if each["true_return"] is not None}


def imported_labels(run_dir: Path) -> list[Event]:
    """The last for each episode."""
    events = JournalReader(run_dir / LABELS_FILE)
    return list({event["id"]: event for event in events if event["kind"] == "label"}.values())


def add_labels(run_dir: Path, labels: list[Event]) -> None:
    """The caller holds `labels_lock`."""
    writer = JournalWriter(run_dir / LABELS_FILE)
    header = [] if writer.cut_torn_line() else [{"kind": "header", "format": LABELS_FORMAT}]
    writer.append([*header, *labels])
    writer.close()
    if writer.error:
        raise writer.error
