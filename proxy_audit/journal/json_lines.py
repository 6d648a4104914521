"""This module reads and writes a run's journal, which is a file with one JSON event on each line.

One writer appends to the file, and any process may read it at any moment.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import from_json

from proxy_audit.errors import AuditError
from proxy_audit.journal.encoding import Encoded, encode
from proxy_audit.journal.events import EVENT, FORMAT
from proxy_audit.records.episodes import Event

JOURNAL_FILE = "journal.jsonl"
PROBE_FILE = "probe.json"
"""A probe's folder has this file, and no journal."""
LONGEST_LINE = 1 << 22
"""A line of more bytes than this is read to its end only if it begins like an event."""
LARGEST_JOURNAL = 1 << 34
LARGEST_BACKLOG = 1 << 26
"""While the disk is full, up to this many bytes of events wait in memory. Beyond that, new episodes
are not recorded."""
_DISPENSABLE = ("episode", "progress")
"""Events of these kinds are dropped once the backlog is full."""
_LARGEST_WRITE = 1 << 20
_EVENT_LINE = b'{"kind":'
_EPISODE_LINE = b'{"kind":"episode"'


def journal_path(run_dir: Path) -> Path:
    """Return the path of a run's journal, or raise an `AuditError` if the folder has none."""
    path = run_dir / JOURNAL_FILE
    if (run_dir / PROBE_FILE).is_file():
        raise AuditError(
            f"{run_dir} holds a probe, and no audit. Open it with `load_probe`, or with the "
            "commands `report` and `repair`."
        )
    if not path.is_file():
        raise AuditError(
            f"{run_dir} is not a run folder: it has no {JOURNAL_FILE}. "
            "Give the folder that the audit printed (its `run_dir`)."
        )
    return path


def is_finished(run_dir: Path) -> bool:
    """Return whether a run's journal has an `end` event, or is damaged."""
    try:
        events = JournalReader(run_dir / JOURNAL_FILE, episodes=False)
        return any(event["kind"] == "end" for event in events)
    except AuditError:  # A damaged journal must not be overwritten, and loading it will say why.
        return True


class JournalReader:
    """Iterate over a `JournalReader` to get a journal's events, from the byte at `offset` on.

    An unfinished last line is skipped, because its write may still be under way. With
    `episodes=False` the episodes are skipped too, which is much faster.
    """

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
                is_event = line.startswith(_EVENT_LINE)
                if is_event and len(line) == LONGEST_LINE and not line.endswith(b"\n"):
                    line += file.readline()
                if not line.endswith(b"\n"):
                    if b"\r{" in line:
                        raise damaged(self.path, self.line, "its line ends are carriage returns")
                    if is_event or len(line) < LONGEST_LINE:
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
    """Return the error to raise for a journal that cannot be read at this line."""
    return AuditError(
        f"{path} is damaged at or shortly before line {line}: {cause}. "
        "Restore it from a copy, or remove that line."
    )


class JournalWriter:
    """This class appends events to a journal without buffering, so that a kill loses none.

    Events that a full disk refuses wait in a backlog, which is tried again with each later event.

    Attributes:
        error: Why the latest write failed, or None if it did not.
        lost: The number of episodes that were dropped because the backlog was full too.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: int | None = None
        self.discard_backlog()

    def discard_backlog(self) -> None:
        """Forget the events that wait to be written, as another writer has changed the file."""
        # The backlog is the lines that may not be on disk yet, and their offset in the file. The
        # pair is replaced in one step, because a signal's handler can raise between any two steps.
        self._backlog: tuple[bytearray, int | None] = bytearray(), None
        self.error: OSError | None = None
        self.lost = 0

    def cut_torn_line(self) -> int:
        """Remove the half-written line that a kill may have left, and return the file's size."""
        with self._path.open("a+b") as file:
            size = file.tell()
            end = size
            while end:
                start = file.seek(max(end - LONGEST_LINE, 0))
                whole_lines = file.read(end - start).rfind(b"\n") + 1
                end = start + whole_lines
                if whole_lines:
                    break
            if end < size:
                file.truncate(end)
            return end

    def append(self, events: list[Event]) -> list[Encoded]:
        """Write events to the file, and return each of them in the form in which it is stored.

        If the write fails, set `error` and keep the events for the next try.
        """
        encoded = list(map(encode, events))
        new_lines = [each.line for each in encoded]
        lines, _ = self._backlog
        if len(lines) > LARGEST_BACKLOG:
            self.lost += sum(event["kind"] == "episode" for event in events)
            pairs = zip(events, new_lines, strict=True)
            new_lines = [line for event, line in pairs if event["kind"] not in _DISPENSABLE]
        lines += b"".join(new_lines)
        try:
            self._drain()
            self.error = None
        except OSError as error:
            self.error = error
        return encoded

    def _drain(self) -> None:
        """Write the events that are waiting in memory, except what an earlier try already wrote."""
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
        """Yield every event so far, including the ones that a full disk has kept in memory."""
        reader = JournalReader(self._path, 0, episodes)
        yield from reader
        lines, start = self._backlog
        on_disk = 0 if start is None else max(reader.offset - start, 0)
        yield from map(from_json, lines[on_disk:].splitlines())

    @property
    def is_displaced(self) -> bool:
        """Return whether the open journal has been moved or deleted from its path."""
        if self._file is None:
            return False
        if not self._path.exists():
            return True
        return not os.path.samestat(os.fstat(self._file), self._path.stat())

    def copy_back(self) -> None:
        """Copy a moved or deleted journal back to its path, and append to that copy from now on."""
        assert self._file is not None
        draft = self._path.with_name(f".{self._path.name}")
        with os.fdopen(self._file, "rb", closefd=False) as displaced, draft.open("wb") as copy:
            displaced.seek(0)
            shutil.copyfileobj(displaced, copy)
        draft.replace(self._path)
        self._close_file()

    def close(self) -> None:
        """Try once more to write the backlog, and close the file."""
        self.append([])
        self._close_file()

    def _close_file(self) -> None:
        file = self._file
        self._file = None
        if file is not None:
            os.close(file)
