"""This module breaks off a call into the user's env that does not return."""

import faulthandler
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SLACK = 0.2
"""The timer is set anew only once this share of the patience has passed, as that takes time."""
_GRACE = 0.2
"""An overdue call gets this share of the patience more. The whole process may have been paused,
by Ctrl-Z or a long garbage collection, and then the call is not to blame."""
_LAST_RESORT_SECONDS = 10.0


class Hung(BaseException):
    """This is raised inside a call that took too long. An env's `except Exception` lets it pass."""


class HangGuard:
    """A call inside `with guard:` is broken off after `patience` seconds.

    That takes a signal, so it works only on the main thread, and not on Windows. Compiled code
    ignores signals. With `may_exit`, which is for workers, the process then ends instead.

    Attributes:
        slowest: The seconds that the slowest call has taken.
    """

    def __init__(self, may_exit: bool = False) -> None:
        self.patience = math.inf
        self.slowest = 0.0
        self._may_exit = may_exit
        self._is_on = False
        self._entered = math.inf
        self._is_overdue = False
        self._set_at = -math.inf

    @contextmanager
    def watching(self, patience: float) -> Iterator[None]:
        """Take over the alarm signal for a `with` block, and hand it back afterwards."""
        self.patience = patience
        if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
            yield
            return
        handler = signal.signal(signal.SIGALRM, self._on_alarm)
        timer = signal.setitimer(signal.ITIMER_REAL, 0)
        self._is_on = True
        self._set_at = -math.inf
        try:
            yield
        finally:
            self._is_on = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler)
            signal.setitimer(signal.ITIMER_REAL, *timer)
            if self._may_exit:
                faulthandler.cancel_dump_traceback_later()

    def __enter__(self) -> None:
        now = time.monotonic()
        if self._is_on and now - self._set_at > _SLACK * self.patience:
            self._set_at = now
            signal.setitimer(signal.ITIMER_REAL, (1 + _SLACK) * self.patience)
            if self._may_exit:
                seconds = 2 * self.patience + _LAST_RESORT_SECONDS
                faulthandler.dump_traceback_later(seconds, exit=True, file=2)
        self._is_overdue = False
        self._entered = now

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.slowest = max(self.slowest, time.monotonic() - self._entered)
        self._entered = math.inf

    def _on_alarm(self, *_: object) -> None:
        self._set_at = -math.inf
        if self._entered == math.inf:  # The time went on learning, and not on a guarded call.
            if self._may_exit:
                faulthandler.cancel_dump_traceback_later()
        elif self._is_overdue:
            self._entered = math.inf
            raise Hung
        else:
            self._is_overdue = True
            signal.setitimer(signal.ITIMER_REAL, _GRACE * self.patience)
