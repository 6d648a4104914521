"""The mirror on a thread of its own, which training never waits for."""

import atexit
import os
import threading
import time
from dataclasses import replace
from pathlib import Path

from proxy_audit.records.outcome import Status
from proxy_audit.records.summary import Summary
from proxy_audit.tracking.destination import Destination, claim
from proxy_audit.tracking.exit_watcher import ExitWatcher
from proxy_audit.tracking.mirror import RunMirror
from proxy_audit.tracking.store import TrackingStore

PUSH_SECONDS = 15.0
SILENT_AFTER_SECONDS = 600.0
"""A run that has not reported for this long is shown as "not heard from"."""
SILENCE_SECONDS = 4.0
"""At the close, how long one call may go unanswered."""
SECOND_SILENCE_SECONDS = 0.25
"""The same, if the store has said nothing since it was last waited for in vain."""
CLOSE_SECONDS = 30.0
"""In all. A server with logins takes half a second for each call."""
CREATION_SECONDS = 60.0
"""Creating a new SQLite store is our own work, not the store's delay, so it is waited for."""


class BackgroundMirror:
    """One period of training, as the store's sender mirrors it."""

    def __init__(
        self,
        run_dir: Path,
        uri: str | None,
        summary: Summary,
    ) -> None:
        to = Destination.here(uri)
        to.store.import_backend()
        claim(run_dir, to)
        self._sender = _senders.setdefault(to.store, _Sender(to.store))
        self._mirror = RunMirror(run_dir, to, self._sender.heartbeat)
        self.is_closing = False
        self.is_done = threading.Event()
        self._trouble: str | None = None
        self._summary = summary
        self._heard_at = time.time()
        self._watcher = (
            ExitWatcher(run_dir, to.store.uri) if summary.status == Status.RUNNING else None
        )
        self._sender.add(run_dir, self)

    @property
    def links(self) -> str | None:
        return self._mirror.links

    def report(self, summary: Summary, urgent: bool) -> None:
        """Training calls this every second or so, which also shows that it is alive."""
        self._summary = summary
        self._heard_at = time.time()
        if urgent:
            self._sender.wake.set()

    def push(self) -> None:
        try:
            self._sender.create_store()
            self._mirror.push(self._current_summary(), self._heard_at)
            self._trouble = None
        except Exception as error:
            self._trouble = " ".join(str(error).replace(self._sender.store.uri, "it").split())[:300]

    def _current_summary(self) -> Summary:
        is_silent = time.time() - self._heard_at > SILENT_AFTER_SECONDS
        if self._summary.status == Status.RUNNING and is_silent:
            return replace(self._summary, status=Status.SILENT)
        return self._summary

    def close(self, summary: Summary) -> str | None:
        """Wait a little for the last push. Returns what kept it from arriving."""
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
        while not self.is_done.wait(0.02):
            if time.monotonic() > sender.deadline(closed_at):
                sender.give_up()
                return self._trouble or f"{sender.store} is slow to answer"
        if self._trouble and time.monotonic() - max(closed_at, sender.heard_at) > 1:  # timed out
            sender.give_up()
        return self._trouble


class _Sender:
    """The one thread that talks to a store, so that a hung store costs one wait and one thread."""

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
        """It takes over from any earlier mirror of the folder that is still behind."""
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
        self.heard_at = time.monotonic()
        self._is_silent = False

    def create_store(self) -> None:
        try:
            self.store.create_if_missing()
        finally:
            self._created_at = self._created_at or time.monotonic()

    def deadline(self, closed_at: float) -> float:
        if self._created_at is None:
            return closed_at + CREATION_SECONDS
        began = max(closed_at, self._created_at)
        silence = SECOND_SILENCE_SECONDS if self._is_silent else SILENCE_SECONDS
        return min(max(began, self.heard_at) + silence, began + CLOSE_SECONDS)

    def give_up(self) -> None:
        self._is_silent = True
        if not self.store.is_remote:  # a busy database: its turn will come
            atexit.unregister(self._wait_at_exit)
            atexit.register(self._wait_at_exit)

    def _wait_at_exit(self) -> None:
        if thread := self._thread:
            thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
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
