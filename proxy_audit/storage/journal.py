"""The journal on disk: JSON Lines, appended to by one writer and readable at any moment."""

import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import Event
from proxy_audit.storage.events import EVENT, FORMAT

JOURNAL_FILE = "journal.jsonl"
LONGEST_LINE = 1 << 22
LARGEST_JOURNAL = 1 << 34
LARGEST_BACKLOG = 1 << 26
_EPISODE_LINE = b'{"kind":"episode"'


def journal_path(run_dir: Path) -> Path:
    path = run_dir / JOURNAL_FILE
    if not path.is_file():
        raise AuditError(
            f"{run_dir} is not a run folder: it has no {JOURNAL_FILE}. "
            "Give the folder that the audit printed (its `run_dir`)."
        )
    return path


class JournalReader:
    """Yields the events from `offset` on. A torn last line is a write still under way."""

    def __init__(self, path: Path, offset: int = 0, episodes: bool = True) -> None:
        self.path, self.offset, self._episodes = path, offset, episodes
        self.line = 0

    def __iter__(self) -> Iterator[Event]:
        if not self.path.exists():
            return
        if self.path.stat().st_size > LARGEST_JOURNAL:
            raise AuditError(f"{self.path} is over the limit of {LARGEST_JOURNAL >> 30} GiB.")
        with self.path.open("rb") as file:
            file.seek(self.offset)
            while line := file.readline(LONGEST_LINE):
                self.line += 1
                if not line.endswith(b"\n"):
                    if b"\r{" in line:
                        raise damaged(self.path, self.line, "its line ends are carriage returns")
                    if len(line) < LONGEST_LINE:
                        return
                    raise damaged(self.path, self.line, f"it is over {LONGEST_LINE >> 20} MiB long")
                self.offset += len(line)
                if line.strip() and (self._episodes or not line.startswith(_EPISODE_LINE)):
                    yield self._parse(line)

    def _parse(self, line: bytes) -> Event:
        try:
            return EVENT.validator.validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
        if fault["loc"] == ("header", "format") and isinstance(fault["input"], int):
            raise AuditError(
                f"{self.path} has format {fault['input']}, and this release reads up to "
                f"format {FORMAT}. Upgrade proxy-audit."
            )
        raise damaged(self.path, self.line, " ".join(map(str, [*fault["loc"], fault["msg"]])))


def damaged(path: Path, line: int, cause: str) -> AuditError:
    return AuditError(
        f"{path} is damaged at or shortly before line {line}: {cause}. "
        "Restore it from a copy, or remove that line."
    )


def folder_lock(run_dir: Path) -> FileLock:
    """Held by the live run. The system drops it when the process dies, however it dies."""
    return FileLock(run_dir / "journal.lock", timeout=0, thread_local=False)


def is_live(run_dir: Path) -> bool:
    try:
        with folder_lock(run_dir):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False


class JournalWriter:
    """Each event reaches the system at once. What a full disk refuses is kept and tried again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: int | None = None
        self.discard_backlog()

    def discard_backlog(self) -> None:
        """For when another writer has had the file since."""
        self._backlog = bytearray()
        self._torn = b""  # the part of the backlog's first line that is on disk already
        self.error: OSError | None = None
        self.lost = 0

    def cut_torn_line(self) -> int:
        """Drop the half-written line that a kill may have left. Returns the file's size."""
        with self._path.open("a+b") as file:
            start = file.seek(max(file.tell() - LONGEST_LINE, 0))
            tail = file.read()
            if not tail.endswith(b"\n"):
                file.truncate(start + tail.rfind(b"\n") + 1)
            return file.seek(0, os.SEEK_END)

    def append(self, events: list[Event]) -> None:
        if len(self._backlog) > LARGEST_BACKLOG:
            self.lost += sum(event["kind"] == "episode" for event in events)
            events = [event for event in events if event["kind"] not in ("episode", "progress")]
        self._backlog += b"".join([to_json(each, inf_nan_mode="null") + b"\n" for each in events])
        try:
            self._drain()
            self.error = None
        except OSError as error:
            self.error = error

    def _drain(self) -> None:
        while self._backlog:
            if self._file is None:
                flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
                self._file = os.open(self._path, flags, 0o666)
            written = os.write(self._file, self._backlog)
            self._torn = (self._torn + self._backlog[:written]).rpartition(b"\n")[2]
            del self._backlog[:written]

    def history(self, episodes: bool = True) -> Iterator[Event]:
        """Every event so far, also those that the disk has yet to take."""
        yield from JournalReader(self._path, 0, episodes)
        yield from map(from_json, (self._torn + self._backlog).splitlines())

    def close(self) -> None:
        self.append([])
        if self._file is not None:
            os.close(self._file)
            self._file = None
