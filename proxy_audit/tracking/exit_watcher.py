"""This module keeps a run whose training was killed from looking alive in MLflow."""

import os
import subprocess
import sys
from pathlib import Path

_WAIT_THEN_RUN = """
import os, signal, sys
for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"):
    if hasattr(signal, name):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
sys.stdin.read()
os.execv(sys.executable, sys.argv[1:])
"""
"""A scheduler sends one of these signals to every process of a job that it cancels. The watcher
ignores them, and so does the command that it becomes, which ends by itself."""


class ExitWatcher:
    """An `ExitWatcher` runs `proxy-audit sync` to update MLflow if the training process is killed.

    It starts a small process that waits for a pipe from the training process to close. The system
    closes that pipe however the training process ends.
    """

    def __init__(self, run_dir: Path, tracking_uri: str) -> None:
        sync = [sys.executable, "-m", "proxy_audit", "sync", str(run_dir)]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WAIT_THEN_RUN, *sync],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # The URI may hold a password, which other users could read in an argument.
            env=os.environ | {"MLFLOW_TRACKING_URI": tracking_uri},
            start_new_session=True,  # A signal to the whole job must not reach the watcher.
        )
        _watchers.add(self)

    def dismiss(self) -> None:
        """End the watching process without letting it run `proxy-audit sync`."""
        self._process.kill()
        self._process.wait()
        self._close_pipe()

    def _close_pipe(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        _watchers.discard(self)


def _close_pipes() -> None:
    """In a forked child, close the inherited pipes to the watching processes.

    If the child kept them open, the watchers would not notice that the parent had died.
    """
    for watcher in list(_watchers):
        watcher._close_pipe()


_watchers: set[ExitWatcher] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_pipes)
