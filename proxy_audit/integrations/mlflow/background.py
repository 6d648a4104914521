"""The mirror on a thread of its own, which training never waits for."""

import atexit
import threading
import time
from pathlib import Path

from proxy_audit.integrations.mlflow import thread_settings
from proxy_audit.integrations.mlflow.mirror import Destination, RunMirror, claim

PUSH_SECONDS = 15.0
SILENCE_SECONDS = 4.0
"""At the close, how long one call may go unanswered."""
CLOSE_SECONDS = 10.0
CREATION_SECONDS = 60.0
"""Creating a new SQLite store is our own work, not the store's delay, so it is waited for."""


class BackgroundMirror:
    def __init__(self, run_dir: Path, uri: str | None) -> None:
        self._to = Destination.here(uri)
        self._to.store.import_backend()
        claim(run_dir, self._to)
        self._mirror = RunMirror(run_dir, self._to, self._heartbeat)
        self._wake = threading.Event()
        self._closing = False
        self._trouble: str | None = None
        self._created_at: float | None = None
        self._heard_at = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="proxy-audit mirror", daemon=True)
        self._thread.start()

    @property
    def links(self) -> str | None:
        return self._mirror.links

    def wake(self) -> None:
        self._wake.set()

    def close(self) -> str | None:
        """Wait a little for the last push. Returns what kept it from arriving."""
        self._closing = True
        self._wake.set()
        closed_at = time.monotonic()
        while self._thread.is_alive():
            deadline = closed_at + CREATION_SECONDS
            if self._created_at is not None:
                began = max(closed_at, self._created_at)
                deadline = min(max(began, self._heard_at) + SILENCE_SECONDS, began + CLOSE_SECONDS)
            if time.monotonic() > deadline:
                if not self._to.store.is_server:  # a busy database: its turn will come
                    atexit.register(self._thread.join, 2 * CLOSE_SECONDS)
                return self._trouble or f"{self._to.store} is slow to answer"
            self._thread.join(0.05)
        return self._trouble

    def _heartbeat(self) -> None:
        self._heard_at = time.monotonic()

    def _run(self) -> None:
        thread_settings.use_on_this_thread()
        while True:
            self._wake.clear()
            last = self._closing
            try:
                try:
                    self._to.store.create_if_missing()
                finally:
                    self._created_at = self._created_at or time.monotonic()
                self._mirror.push()
                self._trouble = None
            except Exception as error:
                self._trouble = " ".join(str(error).replace(self._to.store.uri, "it").split())[:300]
            if last:
                return
            if not self._closing:
                self._wake.wait(PUSH_SECONDS)
