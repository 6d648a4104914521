"""The journal on disk: JSON Lines, appended to by one writer and readable at any moment."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from proxy_audit.errors import AuditError
from proxy_audit.journal.events import EVENT, FORMAT
from proxy_audit.records.episodes import Event

JOURNAL_FILE = "journal.jsonl"
LONGEST_LINE = 1 << 22
LARGEST_JOURNAL = 1 << 34
LARGEST_BACKLOG = 1 << 26
_LARGEST_WRITE = 1 << 20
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
        self.path = path
        self.offset = offset
        self._episodes = episodes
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


class JournalWriter:
    """Each event reaches the system at once. What a full disk refuses is kept and tried again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: int | None = None
        self.discard_backlog()

    def discard_backlog(self) -> None:
        """For when another writer has had the file since."""
        # Lines not known to be on disk, and where in the file they begin once that is settled.
        # The pair is replaced in one step, because a signal's handler can raise between any two.
        self._backlog: tuple[bytearray, int | None] = bytearray(), None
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
        lines, _ = self._backlog
        if len(lines) > LARGEST_BACKLOG:
            self.lost += sum(event["kind"] == "episode" for event in events)
            events = [event for event in events if event["kind"] not in ("episode", "progress")]
        lines += b"".join([to_json(each, inf_nan_mode="null") + b"\n" for each in events])
        try:
            self._drain()
            self.error = None
        except OSError as error:
            self.error = error

    def _drain(self) -> None:
        """The file's size tells how much of the backlog it has, so nothing is written twice."""
        lines, start = self._backlog
        if not lines:
            return
        if self._file is None:
            flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
            self._file = os.open(self._path, flags, 0o666)
        size = os.lseek(self._file, 0, os.SEEK_END)
        start = size if start is None else start
        self._backlog = (lines, start)
        written = size - start
        while written < len(lines):
            written += os.write(self._file, lines[written : written + _LARGEST_WRITE])
        self._backlog = bytearray(), None

    def history(self, episodes: bool = True) -> Iterator[Event]:
        """Every event so far, also those that the disk has yet to take."""
        yield from (reader := JournalReader(self._path, 0, episodes))
        lines, start = self._backlog
        on_disk = 0 if start is None else max(reader.offset - start, 0)
        yield from map(from_json, lines[on_disk:].splitlines())

    @property
    def is_displaced(self) -> bool:
        """Whether the file being written is no longer at its path."""
        if self._file is None:
            return False
        return not (
            self._path.exists() and os.path.samestat(os.fstat(self._file), self._path.stat())
        )

    def copy_back(self) -> None:
        """Write the displaced file out again at its path, and go on there."""
        assert self._file is not None
        draft = self._path.with_name(f".{self._path.name}")
        with os.fdopen(self._file, "rb", closefd=False) as displaced, draft.open("wb") as copy:
            displaced.seek(0)
            shutil.copyfileobj(displaced, copy)
        draft.replace(self._path)
        self._close_file()

    def close(self) -> None:
        self.append([])
        self._close_file()

    def _close_file(self) -> None:
        file = self._file
        self._file = None
        if file is not None:
            os.close(file)


def is_finished(run_dir: Path) -> bool:
    path = run_dir / JOURNAL_FILE
    try:
        return path.exists() and any(
            x["kind"] == "end" for x in JournalReader(path, episodes=False)
        )
    except AuditError:  # it is damaged, so it must not be overwritten, and loading it will say so
        return True
