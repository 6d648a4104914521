"""Labels that arrive apart from their episodes. Any process may add to them, at any time."""

from pathlib import Path

from filelock import FileLock

from proxy_audit.records.episodes import Record
from proxy_audit.storage.events import FORMAT
from proxy_audit.storage.journal import Reader, append_after

LABELS_FILE = "labels.jsonl"


def labels_lock(run_dir: Path) -> FileLock:
    return FileLock(run_dir / "labels.lock", timeout=10, is_singleton=True)


def read_labels(run_dir: Path, offset: int = 0) -> tuple[list[Record], int]:
    """The labels past `offset`, oldest first, and the offset after them."""
    reader = Reader(run_dir / LABELS_FILE, offset)
    labels = (
        [record for record in reader if record["kind"] == "label"] if reader.path.exists() else []
    )
    return labels, reader.offset


def current_labels(run_dir: Path) -> dict[str, float]:
    return {label["id"]: label["true_return"] for label in read_labels(run_dir)[0]}


def add_labels(run_dir: Path, labels: list[Record], known: int = 0) -> None:
    """`known` is an offset up to which the file has been read already."""
    with labels_lock(run_dir):
        whole = read_labels(run_dir, known)[1]
        header = [] if whole else [{"kind": "header", "format": FORMAT}]
        if error := append_after(run_dir / LABELS_FILE, whole, [*header, *labels]):
            raise error
