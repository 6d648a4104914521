"""This module names the small files in a run's folder, and helps to write and to check files."""

import hashlib
import json
import os
from pathlib import Path

REPLAY_FILE = "replay.json"
SNAPSHOTS_FOLDER = "snapshots"
REPORT_FILE = "report.html"
SHUTDOWN_FILE = "shutdown-request.txt"
SOURCE_FILE = "true_reward.pkl"
INCOMPLETE_FILE = "journal.incomplete"
"""A file of this name shows that some events could not be written to the journal. The file is
empty, so that it can be created on a full disk."""


def write_atomically(path: Path, text: str) -> None:
    """Write a text file in such a way that no reader ever sees only a part of it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_json(path: Path) -> object:
    """Return a JSON file's parsed content, or None if the file is missing or is not valid JSON."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> list[Path]:
    """Return the files in a folder and all its subfolders. A missing folder has none."""
    return sorted(filter(Path.is_file, folder.rglob("*")))


def folder_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in files_in(folder))


def altered(folder: Path, hashes: dict[str, str]) -> list[str]:
    """Return the names of the files that are missing, or that differ from their recorded hashes."""
    found = {name: sha256(folder / name) for name in hashes if (folder / name).is_file()}
    return [name for name, digest in hashes.items() if found.get(name) != digest]
