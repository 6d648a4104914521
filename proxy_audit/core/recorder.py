"""The one writer of a run folder."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import Timeout

from proxy_audit.errors import AuditError, AuditWarning, warn
from proxy_audit.overseers import Overseer
from proxy_audit.records.episodes import Event
from proxy_audit.records.settings import Settings
from proxy_audit.state.audit import AuditState
from proxy_audit.state.loading import replay_stored
from proxy_audit.storage.events import FORMAT, now
from proxy_audit.storage.journal import JOURNAL_FILE, JournalReader, JournalWriter, folder_lock
from proxy_audit.storage.labels import LABELS_FILE, imported_labels

MOST_WARNINGS_OF_A_TOPIC = 3


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class Recorder:
    """Writes each event to the journal, and then applies it to `state`."""

    def __init__(
        self, run_dir: Path, settings: Settings, about: Event, overseer: Overseer | None
    ) -> None:
        self._run_dir, self._path = run_dir, run_dir / JOURNAL_FILE
        self._lock, self.journal = folder_lock(run_dir), JournalWriter(self._path)
        self._header = {"settings": asdict(settings), **about}
        self._journal_size = self._labels_size = 0
        self._topics = Counter[str]()
        self.is_open = False
        self.state = AuditState(run_dir, self.journal.history, overseer, vars(settings))

    def open(self) -> None:
        """Take the folder, and catch up with whatever was written there since we last held it."""
        try:
            self._run_dir.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0.5)  # a reader asking whether the run is live holds it too
        except Timeout:
            raise AuditError(
                f"Another live run is using {self._run_dir}. Give each run its own run_dir, or "
                "wait for that one to end. An Auditor holds its folder until it is closed."
            ) from None
        except OSError as error:
            raise AuditError(f"Cannot use {self._run_dir} as run_dir: {error}.") from None
        try:
            if _size(self._path) != self._journal_size:
                self._catch_up()
            if (header := self.state.header).get("format") != FORMAT:
                header = header or {"id": os.urandom(16).hex(), "time": now(), **self._header}
                self.extend([{"kind": "header", **header, "format": FORMAT}])
            self.take_imported_labels()
        except BaseException:
            self._lock.release()
            raise
        self.is_open = True

    def _catch_up(self) -> None:
        stored = next(iter(JournalReader(self._path)), {})
        if "settings" in stored:
            recorded = asdict(Settings(**stored["settings"])) | stored
            given = self._header["settings"] | self._header
            for name in (*self._header["settings"], "deterministic"):
                if given.get(name, recorded.get(name)) != recorded.get(name):
                    raise AuditError(
                        f"The audit in {self._run_dir} has {name}={recorded.get(name)!r}, not "
                        f"{given[name]!r}. Pass the same value to continue it, or a new run_dir."
                    )
        self.journal.discard_backlog()
        replay_stored(self.state)
        self.journal.cut_torn_line()

    def take_imported_labels(self) -> None:
        size = _size(self._run_dir / LABELS_FILE)
        if size != self._labels_size and not self.journal.lost:  # a late label needs a full replay
            known, labels = self.state.labels, imported_labels(self._run_dir)
            self.extend([each for each in labels if known.get(each["id"]) != each["true_return"]])
            self._labels_size = size

    def close(self) -> None:
        self.journal.close()
        self._journal_size, self.is_open = _size(self._path), False
        self._lock.release()
        if self.journal.error or self.journal.lost:
            warn(
                f"The journal in {self._run_dir} is incomplete, for want of disk space. "
                "The audit's finding still covers the whole run."
            )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Holds the folder for a moment, if training does not hold it already."""
        with ExitStack() as stack:
            if not self.is_open:
                self.open()
                stack.callback(self.close)
            yield

    def add(self, kind: str, **fields: Any) -> None:
        self.extend([{"kind": kind, **fields}])

    def extend(self, events: list[Event]) -> None:
        self.journal.append(events)
        self.state.apply(events)
        if self.journal.error and "disk" not in self._topics:
            self.warn(
                "disk",
                f"The journal cannot be written ({self.journal.error}). The audit goes on in "
                "memory, and the journal catches up once there is room.",
            )

    def warn(self, topic: str, text: str) -> None:
        """The warning is also kept with the finding. Each topic comes up a few times at most."""
        if text in self.state.notes or self._topics[topic] == MOST_WARNINGS_OF_A_TOPIC:
            return
        self._topics[topic] += 1
        if self._topics[topic] == MOST_WARNINGS_OF_A_TOPIC:
            text += " Further cases are not listed."
        self.add("note", text=text)
        warn(text)

    @contextmanager
    def warn_on_failure(self, job: str) -> Iterator[None]:
        """Keeps a failure of the audit's own work away from training."""
        try:
            yield
        except AuditWarning:  # the user has made warnings errors
            raise
        except Exception as error:
            self.warn(job, f"{job} failed, and training goes on: {type(error).__name__}: {error}")
