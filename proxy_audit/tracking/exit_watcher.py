"""Keeping a run that has died from looking alive in MLflow."""

import os
import subprocess
import sys
from pathlib import Path

_WAIT_THEN_RUN = "import os, sys; sys.stdin.read(); os.execv(sys.executable, sys.argv[1:])"


class ExitWatcher:
    """A small process that runs `proxy-audit sync` if this one is killed.

    It waits for the end of a pipe, which the system closes however this process ends.
    """

    def __init__(self, run_dir: Path, tracking_uri: str) -> None:
        sync = [sys.executable, "-m", "proxy_audit", "sync", str(run_dir)]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WAIT_THEN_RUN, *sync],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"MLFLOW_TRACKING_URI": tracking_uri},  # it may hold a password
            start_new_session=True,  # a signal to the whole job must not reach it
        )
        _watchers.add(self)

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        self._close_pipe()

    def _close_pipe(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()
        _watchers.discard(self)


def _close_pipes() -> None:
    """A forked worker that outlived its parent would hold them open."""
    for watcher in list(_watchers):
        watcher._close_pipe()


_watchers: set[ExitWatcher] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_pipes)
