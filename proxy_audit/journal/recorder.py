"""This module holds the `Recorder`, through which every event reaches a run's journal."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import Timeout

from proxy_audit.errors import AuditError, warn, warn_on_failure
from proxy_audit.journal.answer_file import ANSWERS_FILE, peoples_answers
from proxy_audit.journal.encoding import storable_text
from proxy_audit.journal.events import FORMAT, now
from proxy_audit.journal.json_lines import JOURNAL_FILE, JournalReader, JournalWriter
from proxy_audit.journal.label_file import LABELS_FILE, imported_labels
from proxy_audit.journal.locks import folder_lock
from proxy_audit.journal.opening import rebuild_from_disk
from proxy_audit.journal.run_folder import INCOMPLETE_FILE
from proxy_audit.journal.state import AuditState
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.episodes import Event
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import phase_name

MOST_WARNINGS_OF_A_TOPIC = 3
_UNKNOWN_SIZE = -1


def _in_words(settings: Settings) -> str:
    """Return the objective of an audit with these settings, in words."""
    return str(settings.scoring or "a single reward")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class Recorder:
    """A `Recorder` writes each event to a run's journal, and then updates `state` with the event.

    Between `open` and `close` the recorder holds the lock on the run folder, so it is the only
    writer. `about` holds the fields that the journal's header gets in addition to `settings`. It
    is None for a recorder that only amends an audit, of whatever kind.
    """

    def __init__(
        self, run_dir: Path, settings: Settings, about: Event | None, overseer: Overseer | None
    ) -> None:
        self._run_dir = run_dir
        self._path = run_dir / JOURNAL_FILE
        self._held = ExitStack()
        self.journal = JournalWriter(self._path)
        self._header = {"settings": asdict(settings), **(about or {})}
        self._is_training = about is not None and "replay" not in about
        self._journal_size = 0
        """This is the journal's size at the last `close`. If the size differs at the next `open`,
        another writer has changed the journal."""
        self._labels_size = 0
        self._answers_size = 0
        self._topics = Counter[str]()
        self._is_extending = False
        self._is_marked_incomplete = False
        self.is_open = False
        self.is_displaced = False
        """This is true while the run folder has been moved away and could not be made again."""
        self.state = AuditState(run_dir, self.journal.history, overseer, vars(settings))

    def open(self) -> None:
        """Lock the run folder, and rebuild the state if the journal has changed since `close`."""
        self._take_folder()
        self._begin_writing()

    def _begin_writing(self) -> None:
        """Bring the state and the journal up to date with the files in the run folder."""
        was_removed = self._journal_size != 0 and not self._path.exists()
        self.is_displaced = False
        try:
            if _size(self._path) != self._journal_size:
                self._catch_up()
            header = self.state.header
            if header.get("format") != FORMAT:
                header = header or {"id": os.urandom(16).hex(), "time": now(), **self._header}
                self.extend([{"kind": "header", **header, "format": FORMAT}])
            if not self._is_marked_incomplete and (self._run_dir / INCOMPLETE_FILE).exists():
                self._is_marked_incomplete = True
                self.add("gap")
                self.warn("gap", "A part of an earlier training is missing: the disk was full.")
            self.take_imported_labels()
            self.take_peoples_answers()
            if was_removed:
                self.warn(
                    "moved",
                    f"{self._run_dir} was moved or deleted, so a new audit begins there. To go on "
                    "with the old one, pass its new place as the run_dir of a new audit.",
                )
        except BaseException:
            self._held.close()
            raise
        self.is_open = True

    def _take_folder(self) -> None:
        try:
            self._run_dir.mkdir(parents=True, exist_ok=True)
            self._held.enter_context(folder_lock(self._run_dir))
        except Timeout:
            raise AuditError(
                f"Another live run is using {self._run_dir}. Give each run its own run_dir, or "
                "wait for that one to end. An Auditor holds its folder until it is closed."
            ) from None
        except OSError as error:
            raise AuditError(f"Cannot use {self._run_dir} as run_dir: {error}.") from None

    def keep_journal(self) -> None:
        """Write the journal out again if the run folder was moved or deleted during training."""
        self.is_displaced = self.journal.is_displaced
        if not self.is_displaced:
            return
        header_there = next(iter(JournalReader(self._path)), self.state.header)
        if header_there.get("id") != self.state.header["id"]:
            raise AuditError(f"{self._run_dir} was moved, and another audit has taken its place.")
        self._run_dir.mkdir(parents=True, exist_ok=True)
        self.journal.copy_back()
        self._held.close()
        self._take_folder()
        self.is_displaced = False
        self.warn(
            "moved",
            f"{self._run_dir} was moved or deleted during training. The audit goes on there "
            "with its whole journal, but without the snapshots and other files that it had.",
        )

    def _catch_up(self) -> None:
        """Rebuild the state from the journal on disk.

        Raise an `AuditError` if that journal was written with other settings than this recorder
        has.
        """
        stored = next(iter(JournalReader(self._path)), {})
        if "replay" in stored and self._is_training:
            raise AuditError(f"{self._run_dir} holds a replay. Give training a new run_dir.")
        if "settings" in stored:
            recorded = asdict(Settings(**stored["settings"])) | stored
            given = self._header["settings"] | self._header
            if given.get("scoring") != recorded["scoring"]:
                was = _in_words(Settings(**stored["settings"]))
                wanted = _in_words(Settings(**self._header["settings"]))
                raise AuditError(
                    f'The audit in {self._run_dir} has the true_reward "{was}", not "{wanted}". A '
                    "folder keeps one objective, with its limits. Give a new run_dir, where the "
                    "same model can train on, or pass the earlier true_reward."
                )
            for name in (*self._header["settings"], "deterministic", "trainer"):
                if given.get(name, recorded.get(name)) != recorded.get(name):
                    raise AuditError(
                        f"The audit in {self._run_dir} has {name}={recorded.get(name)!r}, not "
                        f"{given[name]!r}. Pass the same value to continue it, or a new run_dir."
                    )
        self.journal.discard_backlog()
        self._is_marked_incomplete = False
        rebuild_from_disk(self.state)
        self.journal.cut_torn_line()

    def take_imported_labels(self) -> None:
        """Copy into the journal any new true returns that `proxy-audit label` has imported."""
        size = _size(self._run_dir / LABELS_FILE)
        # A late label rebuilds the state from the journal, which must then have every episode.
        if size != self._labels_size and not self.journal.lost:
            known = self.state.labels
            labels = imported_labels(self._run_dir)
            self.extend([each for each in labels if known.get(each["id"]) != each["true_return"]])
            self._labels_size = size

    def take_peoples_answers(self) -> None:
        """Copy into the journal what `proxy-audit review` has asked and been told since."""
        size = _size(self._run_dir / ANSWERS_FILE)
        if size != self._answers_size:
            known = self.state.answer_lines
            self.extend([each for each in peoples_answers(self._run_dir) if each["line"] > known])
            self._answers_size = size

    def close(self) -> None:
        """Close the journal and unlock the run folder. The recorder can be opened again."""
        self.journal.close()
        self._journal_size = _UNKNOWN_SIZE if self.is_displaced else _size(self._path)
        self.is_open = False
        self._mark_if_incomplete()
        self._held.close()
        if self.journal.error or self.journal.lost:
            warn(
                f"The journal in {self._run_dir} is incomplete, for want of disk space. "
                "The audit's finding still covers the whole run."
            )

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Open the recorder for a `with` block, and then close it unless it was open before."""
        with ExitStack() as stack:
            if not self.is_open:
                self.open()
                stack.callback(self.close)
            yield

    @contextmanager
    def amending(self) -> Iterator[None]:
        """Open the recorder for a `with` block, without making the run look live.

        The caller must hold the folder's `writing_turn`, and must have seen that no run is live.
        """
        self._begin_writing()
        try:
            yield
        finally:
            self.close()

    def add(self, kind: str, **fields: Any) -> None:
        """Record one event of this kind, with these fields.

        A phase whose name is too long raises an `AuditError`, and is not recorded.
        """
        if kind == "phase":
            fields["name"] = phase_name(fields["name"])
        self.extend([{"kind": kind, **fields}])

    def extend(self, events: list[Event]) -> None:
        """Write events to the journal, and apply them to the state as they were written.

        Very long texts are shortened. A value that no reader would accept is left out with a
        warning, so that no event can make the journal unreadable or stop training.
        """
        if self._is_extending:  # A signal's handler raised, so the state may lack the last events.
            self.state.rebuild()
        self._is_extending = True
        self.state.heard_at = time.time()
        stored = self.journal.append(events)
        self.state.apply([each.event for each in stored if each.event])
        self._is_extending = False
        for each in stored:
            if each.fault:
                self.warn("invalid event", each.fault)
        if self.journal.error or self._is_marked_incomplete:
            self._mark_if_incomplete()
        if self.journal.error and "disk" not in self._topics:
            self.warn(
                "disk",
                f"The journal cannot be written ({self.journal.error}). The audit goes on in "
                "memory, and the journal catches up once there is room.",
            )

    def _mark_if_incomplete(self) -> None:
        """Create a marker file if some events could not be written, and delete it once they are.

        If this process is killed, the marker tells the next one that the journal has a gap.
        """
        is_incomplete = bool(self.journal.error or self.journal.lost)
        if is_incomplete == self._is_marked_incomplete:
            return
        marker = self._run_dir / INCOMPLETE_FILE
        with suppress(OSError):
            if is_incomplete:
                marker.touch()
            else:
                marker.unlink(missing_ok=True)
            self._is_marked_incomplete = is_incomplete

    def warn(self, topic: str, text: str) -> None:
        """Warn the user, and keep the warning in the journal.

        `topic` groups similar warnings. Only the first few on each topic are given.
        """
        self._is_extending = False  # If an event has just failed, a rebuild would fail too.
        text = storable_text(text)
        if text in self.state.notes or self._topics[topic] == MOST_WARNINGS_OF_A_TOPIC:
            return
        self._topics[topic] += 1
        if self._topics[topic] == MOST_WARNINGS_OF_A_TOPIC:
            text += " Further cases are not listed."
        self.add("note", text=text)
        warn(text)

    def warn_on_failure(self, job: str) -> AbstractContextManager[None]:
        """Return a context in which an exception becomes a warning that `job` has failed."""
        return warn_on_failure(self.warn, job)
