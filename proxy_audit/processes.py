"""This module starts worker processes, which never outlive their parent.

The workers come from the loky library, because `multiprocessing` would run the user's training
script again in each worker.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.util import is_exiting
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend import get_context
from joblib.externals.loky.backend.utils import kill_process_tree

ORPHAN_CHECK_SECONDS = 1.0
"""A worker checks this often whether its parent is still alive."""
_LONGEST_WAIT_SECONDS = 2e6
"""The system cannot wait on a pipe for much longer than this, which is about 23 days."""


class WorkerPool:
    """This pool runs functions in up to `size` processes.

    Close it in a `finally` block, because Python waits for an open pool's work before it exits.
    """

    def __init__(self, size: int) -> None:
        self._executor = ProcessPoolExecutor(size, initializer=_set_up, initargs=[os.getpid()])

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with _children_allowed():
            return self._executor.submit(function, *arguments)

    def close(self) -> None:
        """End the workers at once, even if they are in the middle of a call."""
        self._executor.shutdown(kill_workers=True)


class Worker:
    """A `Worker` is one process that runs functions in turn, for as long as training lasts.

    Unlike a pool, it never holds up Python's exit, and is not replaced when its memory grows.
    """

    def __init__(self) -> None:
        if is_exiting():
            raise RuntimeError("Python is exiting.")
        context = get_context("loky")
        self._connection, workers_end = context.Pipe()
        self._process = context.Process(target=_serve, args=[workers_end, os.getpid()], daemon=True)
        with workers_end, _children_allowed():
            self._process.start()

    def call(self, function: Callable[..., Any], *arguments: Any, timeout: float) -> Any:
        """Run a module-level function in the worker, and return its result.

        After either of the errors below, the worker is of no more use and must be closed.

        Raises:
            TimeoutError: If the function has not returned within `timeout` seconds.
            ChildProcessError: If the process has ended, which it does if the function raises.
        """
        try:
            self._connection.send((function, arguments))
            if self._connection.poll(min(timeout, _LONGEST_WAIT_SECONDS)):
                return self._connection.recv()
        except (EOFError, OSError):
            raise ChildProcessError from None
        raise TimeoutError

    def close(self) -> None:
        """End the process at once. Another thread may be waiting in `call` meanwhile."""
        if self._process.is_alive():
            kill_process_tree(self._process)


@contextmanager
def _children_allowed() -> Iterator[None]:
    """Let this process start children even if it is a daemon, as in a `multiprocessing.Pool`.

    Python forbids that in case the children become orphans, but ours end with their parent.
    """
    this_process = multiprocessing.current_process()
    was_daemon = this_process.daemon
    this_process.daemon = False
    try:
        yield
    finally:
        this_process.daemon = was_daemon


def _serve(connection: Connection, parent: int) -> None:
    """Answer a `Worker`'s calls, in its process, until the parent closes the connection."""
    _set_up(parent)
    with connection, _children_allowed(), suppress(EOFError, ConnectionError):
        while True:
            function, arguments = connection.recv()
            connection.send(function(*arguments))


def _set_up(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()


def _exit_with(parent: int) -> None:
    """End this process as soon as the process with the id `parent` has ended."""
    while os.getppid() == parent:
        time.sleep(ORPHAN_CHECK_SECONDS)
    os._exit(1)
