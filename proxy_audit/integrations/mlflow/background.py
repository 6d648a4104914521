"""The mirror on a thread of its own, which training never waits for."""

import atexit
import os
import threading
import time
from pathlib import Path

from proxy_audit.integrations.mlflow import thread_settings
from proxy_audit.integrations.mlflow.destination import Destination, claim
from proxy_audit.integrations.mlflow.mirror import RunMirror
from proxy_audit.integrations.mlflow.store import TrackingStore

PUSH_SECONDS = 15.0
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

    def __init__(self, run_dir: Path, uri: str | None) -> None:
        to = Destination.here(uri)
        to.store.import_backend()
        claim(run_dir, to)
        self._sender = _senders.setdefault(to.store, _Sender(to.store))
        self._mirror = RunMirror(run_dir, to, self._sender.heartbeat)
        self.is_closing, self.is_done = False, threading.Event()
        self._trouble: str | None = None
        self._sender.add(run_dir, self)

    @property
    def links(self) -> str | None:
        return self._mirror.links

    def wake(self) -> None:
        self._sender.wake.set()

    def push(self) -> None:
        try:
            self._sender.create_store()
            self._mirror.push()
            self._trouble = None
        except Exception as error:
            self._trouble = " ".join(str(error).replace(self._sender.store.uri, "it").split())[:300]

    def close(self) -> str | None:
        """Wait a little for the last push. Returns what kept it from arriving."""
        sender, closed_at, self.is_closing = self._sender, time.monotonic(), True
        self.wake()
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
        self.store, self.wake, self.heard_at = store, threading.Event(), 0.0
        self._mirrors: dict[Path, BackgroundMirror] = {}
        self._thread: threading.Thread | None = None
        self._lock, self._is_silent = threading.Lock(), False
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
        self.heard_at, self._is_silent = time.monotonic(), False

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
        thread_settings.use_on_this_thread()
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
