"""This module brings imported labels into a run's journal, whether or not the run is live."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path

from proxy_audit.audit.ending import ending_fields
from proxy_audit.audit.progress import progress_event, verdict_metrics
from proxy_audit.errors import AuditError, AuditWarning
from proxy_audit.journal.events import now
from proxy_audit.journal.json_lines import JournalReader, journal_path
from proxy_audit.journal.label_file import imported_labels, label_values
from proxy_audit.journal.locks import TURN_SECONDS, is_live, writing_turn
from proxy_audit.journal.opening import load
from proxy_audit.journal.recorder import Recorder
from proxy_audit.records.episodes import Event
from proxy_audit.records.settings import Settings
from proxy_audit.report.audit_page import refresh_report

PICK_UP_SECONDS = 3.0
"""An import waits this long for a run that is training to take up the labels."""
_LOOK_SECONDS = 0.1


def deliver_labels(run_dir: Path, settings: Settings) -> bool:
    """Copy the imported labels into a run's journal, refresh its report, and return True.

    Return False if the run is training, since it then copies the labels itself. A run whose
    training is over may still hold its folder to evaluate snapshots. It takes no more labels, so
    this function waits for its end.
    """
    live_run = _LiveRun(run_dir)
    began = time.monotonic()
    while not record_unless_live(run_dir, settings):
        live_run.catch_up()
        waited = time.monotonic() - began
        if live_run.has_all_labels or (live_run.is_training and waited >= PICK_UP_SECONDS):
            return False
        if waited >= TURN_SECONDS:
            raise AuditError(
                f"The labels are stored, but the run in {run_dir} is still closing, so MLflow and "
                "the gate do not know of them. Repeat the import once it has ended."
            )
        time.sleep(_LOOK_SECONDS)
    return True


class _LiveRun:
    """This class follows a live run's journal, to learn whether the run will take the labels."""

    def __init__(self, run_dir: Path) -> None:
        self.is_training = False
        self._imported = label_values(imported_labels(run_dir))
        self._recorded: dict[str, float] = {}
        self._journal = JournalReader(journal_path(run_dir), episodes=False)

    @property
    def has_all_labels(self) -> bool:
        return self._imported.items() <= self._recorded.items()

    def catch_up(self) -> None:
        """Read the events that the run has written since the last call."""
        events = list(self._journal)
        self._recorded.update(label_values(events))
        for event in events:
            is_last_review = event["kind"] == "review" and event.get("final")
            if event["kind"] == "start":
                self.is_training = True
            elif event["kind"] == "end" or is_last_review:
                self.is_training = False


def record_unless_live(run_dir: Path, settings: Settings, events: Sequence[Event] = ()) -> bool:
    """Write people's labels or answers, and the verdict, to the journal, unless the run is live.

    Any further `events` are written too. Return whether all that was done.
    """
    with writing_turn(run_dir):
        if is_live(run_dir):
            return False
        recorder = Recorder(run_dir, settings, None, None)
        with warnings.catch_warnings(action="ignore", category=AuditWarning), recorder.amending():
            state = recorder.state
            recorder.extend(list(events))
            recorder.extend([progress_event(state, now(), verdict_metrics(state))])
            if state.status == "finished":
                recorder.extend([state.last_end | ending_fields(state, state.final)])
        if error := recorder.journal.error:
            raise AuditError(
                f"The labels are stored, but the journal in {run_dir} cannot be written ({error}), "
                "so MLflow and the gate do not know of them. Make room, and repeat the command."
            )
        refresh_report(load(run_dir))
    return True
