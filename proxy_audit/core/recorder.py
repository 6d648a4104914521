"""The one writer of a run folder."""

import itertools
import os
import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import Timeout

from proxy_audit.errors import AuditError, AuditWarning
from proxy_audit.overseers.patient import Overseer
from proxy_audit.records.episodes import Record, episode_id
from proxy_audit.records.settings import Settings
from proxy_audit.state.audit import SNAPSHOTS_FOLDER, Audit, replay
from proxy_audit.storage.events import FORMAT
from proxy_audit.storage.journal import JOURNAL_FILE, Reader, Writer, folder_lock
from proxy_audit.storage.labels import LABELS_FILE

MOST_NOTES_OF_A_KIND = 3


def now() -> int:
    return time.time_ns() // 1_000_000


def label_record(episode: Record, value: float, by: str) -> Record:
    # MLflow would merge equal labels of one step and one time, so each env gets its own time.
    label = {"kind": "label", "id": episode_id(episode), "true_return": value, "by": by}
    return label | {"step": episode["step"], "time": now() + episode["env"]}


class Recorder:
    """Writes each record to the journal and applies it to the audit."""

    def __init__(
        self, run_dir: Path, settings: Settings, about: Record, overseer: Overseer | None
    ) -> None:
        self.audit = Audit(run_dir, settings, overseer)
        self.is_open = False
        self._path = run_dir / JOURNAL_FILE
        self._settings, self._about, self._overseer = settings, about, overseer
        self._writer = Writer(self._path)
        self._lock = folder_lock(run_dir)
        self._left_at = [0, 0]
        self._noted: dict[str, int] = {}

    def open(self) -> None:
        """Take the folder, and catch up with whatever was written there since we last held it."""
        run_dir = self.audit.run_dir
        try:
            run_dir.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0.5)  # a reader asking whether the run is live holds it too
        except Timeout:
            raise AuditError(
                f"Another live run is using {run_dir}. Give each run its own run_dir, or wait "
                "for that one to end."
            ) from None
        except OSError as error:
            raise AuditError(f"Cannot use {run_dir} as run_dir: {error}. Choose another.") from None
        try:
            self._catch_up()
        except BaseException:
            self._lock.release()
            raise
        self.is_open = True
        self.audit.history = self._history
        if not self.audit.header:
            header = {"format": FORMAT, "id": os.urandom(16).hex(), "time": now()}
            self.add("header", **header, settings=asdict(self._settings), **self._about)

    def _sizes(self) -> list[int]:
        files = self._path, self._path.with_name(LABELS_FILE)
        return [file.stat().st_size if file.exists() else 0 for file in files]

    def _catch_up(self) -> None:
        if not self._path.exists() or self._sizes() == self._left_at:
            return
        audit, whole = replay(self.audit.run_dir, self._overseer)
        if audit.header:
            self._require_same_audit(audit)
        self.audit, self._writer = (audit if audit.header else self.audit), Writer(self._path)
        self._writer.cut_torn_line(whole)
        kept = {snapshot.folder for snapshot in audit.snapshots}
        for leftover in set((audit.run_dir / SNAPSHOTS_FOLDER).glob("*-step-*")) - kept:
            shutil.rmtree(leftover, ignore_errors=True)

    def _require_same_audit(self, audit: Audit) -> None:
        recorded, given = asdict(audit.settings), asdict(self._settings)
        recorded["deterministic"] = audit.header.get("deterministic")
        given["deterministic"] = self._about.get("deterministic")
        for name, value in recorded.items():
            if given[name] != value:
                raise AuditError(
                    f"The audit in {audit.run_dir} has {name}={value!r}, not {given[name]!r}. "
                    "Pass the same value to continue it, or choose a new run_dir."
                )

    def rebuild(self) -> None:
        """Weigh every episode again, because labels have come for some that were weighed."""
        if not self._writer.error:
            self.audit = replay(self.audit.run_dir, self._overseer, self.audit.awaited)[0]
            self.audit.history = self._history

    def _history(self) -> Iterator[Record]:
        written = Reader(self._path) if self._path.exists() else ()
        return itertools.chain(written, self._writer.unwritten())

    def close(self) -> None:
        self._writer.close()
        self._left_at = self._sizes()
        self._lock.release()
        self.is_open = False
        if self._writer.error or self._writer.lost:
            warnings.warn(
                f"The journal in {self.audit.run_dir} is incomplete, for want of disk space. "
                "The callback's finding still covers the whole run.",
                AuditWarning,
                stacklevel=2,
            )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """For a record made between two calls of `learn`."""
        if self.is_open:
            yield
            return
        self.open()
        try:
            yield
        finally:
            self.close()

    def add(self, kind: str, **fields: Any) -> None:
        self.extend([{"kind": kind, **fields}])

    def extend(self, records: list[Record]) -> None:
        self._writer.append(records)
        for record in records:
            self.audit.apply(record)
        if self._writer.error and "disk" not in self._noted:
            self.note(
                "disk",
                f"The journal cannot be written ({self._writer.error}). The audit goes on in "
                "memory, and the journal catches up once there is room.",
            )

    def note(self, topic: str, text: str) -> None:
        """Warn, and keep the warning with the finding. Each topic comes up a few times at most."""
        self._noted[topic] = self._noted.get(topic, 0) + 1
        if self._noted[topic] > MOST_NOTES_OF_A_KIND or text in self.audit.notes:
            return
        if self._noted[topic] == MOST_NOTES_OF_A_KIND:
            text += " Further cases are not listed."
        self.add("note", text=text)
        warnings.warn(text, AuditWarning, stacklevel=2)

    @contextmanager
    def shielded(self, job: str) -> Iterator[None]:
        """Keep a failure of the audit's own work away from training."""
        try:
            yield
        except AuditWarning:  # the user has made warnings errors
            raise
        except Exception as error:
            self.note(job, f"{job} failed, and training goes on: {type(error).__name__}: {error}")
