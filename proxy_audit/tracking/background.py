"""This module sends an audit to MLflow from a background thread, so that training never waits."""

import atexit
import os
import threading
import time
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.records.outcome import Status
from proxy_audit.records.summary import Summary
from proxy_audit.tracking.destination import Destination, claim
from proxy_audit.tracking.exit_watcher import ExitWatcher
from proxy_audit.tracking.mirror import RunMirror
from proxy_audit.tracking.store import TrackingStore

PUSH_SECONDS = 15.0
"""News of a running audit is sent to MLflow this often, unless it is urgent."""
SILENCE_SECONDS = 4.0
"""When training has ended, the audit stops waiting for MLflow if the store gives no answer for this
many seconds."""
SECOND_SILENCE_SECONDS = 0.25
"""This shorter limit replaces `SILENCE_SECONDS` if an earlier wait for the MLflow store failed and
the store has not answered since."""
CLOSE_SECONDS = 30.0
"""When training has ended, the audit waits at most this long in all for MLflow.

It is this long because a server that requires a login takes half a second for each call.
"""
CREATION_SECONDS = 60.0
"""When training has ended, the audit waits this long for a new SQLite store to be created."""
_POLL_SECONDS = 0.02
_TIMED_OUT_SECONDS = 1.0
"""A call to MLflow that fails after this long with no answer is taken to have timed out."""
_LONGEST_ERROR = 300


class BackgroundMirror:
    """A `BackgroundMirror` keeps an audit's MLflow run current for one stretch of training.

    Training calls `report` now and then, and `close` at its end. A background thread calls `push`.
    """

    def __init__(self, run_dir: Path, uri: str | None, summary: Summary) -> None:
        to = Destination.here(uri)
        to.store.import_backend()
        claim(run_dir, to)
        self._sender = _senders.setdefault(to.store, _Sender(to.store))
        self._mirror = RunMirror(run_dir, to, self._sender.heartbeat)
        self.is_closing = False
        self.is_done = threading.Event()
        self._trouble: str | None = None
        self._summary = summary
        self._watcher: ExitWatcher | None = None
        if summary.status == Status.RUNNING:
            self._watcher = ExitWatcher(run_dir, to.store.uri)
        self._sender.add(run_dir, self)

    @property
    def links(self) -> str | None:
        """Return text that tells the user how to open the run in MLflow, once the run exists."""
        return self._mirror.links

    def report(self, summary: Summary, urgent: bool) -> None:
        """Take the run's latest summary, and have it sent to MLflow at once if it is `urgent`."""
        self._summary = summary
        if urgent:
            self._sender.wake.set()

    def push(self) -> None:
        """Send MLflow whatever is new. An error is kept for `close` to return, and never raised."""
        store = self._sender.store
        try:
            with store.clear_errors():
                self._sender.create_store()
                self._mirror.push(self._summary.as_of(time.time()))
            self._trouble = None
        except AuditError as error:
            self._trouble = " ".join(str(error).split())
        except Exception as error:
            self._trouble = store.quote(error)[:_LONGEST_ERROR]

    def close(self, summary: Summary) -> str | None:
        """Send MLflow the run's last summary, and wait a little for it to arrive.

        Returns:
            None if it arrived, and otherwise the reason why it did not.
        """
        self.report(summary, urgent=False)
        sender = self._sender
        closed_at = time.monotonic()
        self.is_closing = True
        sender.wake.set()
        try:
            return self._wait_for_last_push(sender, closed_at)
        finally:
            if self._watcher:
                self._watcher.dismiss()

    def _wait_for_last_push(self, sender: "_Sender", closed_at: float) -> str | None:
        while not self.is_done.wait(_POLL_SECONDS):
            if time.monotonic() > sender.deadline(closed_at):
                sender.give_up()
                return self._trouble or f"{sender.store} is slow to answer"
        silence = time.monotonic() - max(closed_at, sender.heard_at)
        if self._trouble and silence > _TIMED_OUT_SECONDS:
            sender.give_up()
        return self._trouble


class _Sender:
    """A `_Sender` runs the one thread that sends all of this process's audits to one MLflow store.

    A store that hangs therefore costs one thread and one long wait, however many audits there are.
    """

    def __init__(self, store: TrackingStore) -> None:
        self.store = store
        self.wake = threading.Event()
        self.heard_at = 0.0
        self._mirrors: dict[Path, BackgroundMirror] = {}
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._is_silent = False
        self._created_at: float | None = None

    def add(self, run_dir: Path, mirror: BackgroundMirror) -> None:
        """Have the thread push this mirror to MLflow, in place of any earlier one of `run_dir`."""
        with self._lock:
            self._mirrors[run_dir] = mirror
            if self._thread is None:
                self._created_at = None
                self._thread = threading.Thread(
                    target=self._run, name="proxy-audit mirror", daemon=True
                )
                self._thread.start()
        self.wake.set()

    def heartbeat(self) -> None:
        """Note that the MLflow store has just answered a call."""
        self.heard_at = time.monotonic()
        self._is_silent = False

    def create_store(self) -> None:
        """Create the SQLite store if it is missing, and note when the first attempt ended.

        `deadline` starts to count the store's silence only from then.
        """
        try:
            self.store.create_if_missing()
        finally:
            self._created_at = self._created_at or time.monotonic()

    def deadline(self, closed_at: float) -> float:
        """Return the time at which to stop waiting for MLflow, if training ended at `closed_at`."""
        if self._created_at is None:
            return closed_at + CREATION_SECONDS
        began = max(closed_at, self._created_at)
        silence = SECOND_SILENCE_SECONDS if self._is_silent else SILENCE_SECONDS
        return min(max(began, self.heard_at) + silence, began + CLOSE_SECONDS)

    def give_up(self) -> None:
        """Note that a wait for the MLflow store has failed, so that the next wait is short."""
        self._is_silent = True
        if self.store.is_local:  # A file on this machine is only busy, so our turn will come.
            atexit.unregister(self._wait_at_exit)
            atexit.register(self._wait_at_exit)

    def _wait_at_exit(self) -> None:
        if thread := self._thread:
            thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        """Send each audit's news to MLflow in turn, until all are closed and sent a last time."""
        while True:
            self.wake.clear()
            for run_dir, mirror in list(self._mirrors.items()):
                is_last = mirror.is_closing
                mirror.push()
                if is_last:
                    with self._lock:
                        if self._mirrors.get(run_dir) is mirror:
                            del self._mirrors[run_dir]
                    mirror.is_done.set()
            with self._lock:
                if not self._mirrors:
                    self._thread = None
                    return
            self.wake.wait(PUSH_SECONDS)


_senders: dict[TrackingStore, _Sender] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_senders.clear)
