"""This module starts worker processes.

They come from loky, because `multiprocessing` would run the user's training script again in each.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

ORPHAN_CHECK_SECONDS = 1.0


class WorkerPool:
    """This pool runs functions in up to `size` processes, which never outlive their parent."""

    def __init__(self, size: int) -> None:
        self._executor = ProcessPoolExecutor(size, initializer=_set_up, initargs=[os.getpid()])

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        # A daemon, such as a worker of `multiprocessing.Pool`, may have no children, in case they
        # become orphans. Ours end with their parent.
        this_process = multiprocessing.current_process()
        was_daemon = this_process.daemon
        this_process.daemon = False
        try:
            return self._executor.submit(function, *arguments)
        finally:
            this_process.daemon = was_daemon

    def close(self) -> None:
        """End the workers at once, even if they are in the middle of a call."""
        self._executor.shutdown(kill_workers=True)


def _set_up(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(ORPHAN_CHECK_SECONDS)
    os._exit(1)
