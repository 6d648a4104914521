"""This module keeps an evaluation env that hangs from holding up its caller for ever."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
SECONDS_AFTER_REQUEST = 5.0
"""Once a person has asked for a shutdown, a call into the env may last only this many seconds."""
THE_ENV = "eval_env"
"""Messages call the env by this name."""
_POLL_SECONDS = 0.25


class EnvHung(Exception):
    """The env has stopped answering, and is called no more."""


class Watchdog:
    """A `Watchdog` runs calls into an env on a thread that can be left behind if a call hangs.

    Without a `timeout` the calls run on the caller's thread, for as long as they take.

    Attributes:
        has_hung: Whether a call has taken too long, after which no more are made.
        subject: The name of what is being called, or of what was being called when it hung.
    """

    def __init__(
        self, timeout: float | None = None, shutdown_requested: Callable[[], bool] = lambda: False
    ) -> None:
        self.has_hung = False
        self.subject = THE_ENV
        self._began = 0.0
        self._thread: threading.Thread | None = None
        self._timeout = timeout
        self._shutdown_requested = shutdown_requested
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] | None = None

    def call(self, function: Callable[[], T], subject: str = THE_ENV) -> T:
        """Return what `function` returns, or raise `EnvHung` if it takes too long.

        `subject` names the function in the error. If the function makes calls of its own through
        this watchdog, each of those gets the whole timeout.
        """
        if self.has_hung:
            raise EnvHung(f"{self.subject} hung earlier.")
        if self._timeout is None:
            return function()
        if threading.current_thread() is self._thread:
            return self._call_within_a_call(function, subject)
        if self._calls is None:
            self._calls = queue.SimpleQueue()
            # Python would wait for a pool's thread when it exits, so this is a daemon thread.
            self._thread = threading.Thread(
                target=_serve, args=[self._calls], name="proxy-audit eval_env", daemon=True
            )
            self._thread.start()
        answer = Future[T]()
        self._start_clock(subject)
        self._calls.put((function, answer))
        self._wait_for(answer, self._timeout)
        return answer.result()

    def _wait_for(self, answer: Future[Any], timeout: float) -> None:
        while not _is_done(answer, min(timeout, _POLL_SECONDS)):
            self.yield_to_shutdown(self._began)
            waited = time.monotonic() - self._began
            if waited > timeout:
                self.give_up()
                raise EnvHung(
                    f"{self.subject} has not answered for {waited:.0f} s, so it is used no more. "
                    "If it is only slow, raise eval_timeout."
                )

    def _call_within_a_call(self, function: Callable[[], T], subject: str) -> T:
        outer_subject = self.subject
        self._start_clock(subject)
        result = function()
        self._start_clock(outer_subject)
        return result

    def _start_clock(self, subject: str) -> None:
        self.subject = subject
        self._began = time.monotonic()

    def yield_to_shutdown(self, began: float) -> None:
        """Raise `EnvHung` if a person has asked for a shutdown and the env is holding it up.

        `began` is the `time.monotonic()` at which the env began its work. The env is given
        `SECONDS_AFTER_REQUEST` seconds from then.
        """
        if time.monotonic() - began > SECONDS_AFTER_REQUEST and self._shutdown_requested():
            self.give_up()
            raise EnvHung("eval_env was holding up a shutdown, so it is used no more.")

    def give_up(self) -> None:
        """Treat the env as hung, so that every later call raises at once."""
        self.has_hung = True
        self.close()

    def close(self) -> None:
        """End the watchdog's thread. The next call starts another."""
        calls = self._calls
        self._calls = None
        if calls:
            calls.put(None)


def _is_done(answer: Future[Any], seconds: float) -> bool:
    """Wait up to `seconds` for a call to end, and return whether it has."""
    try:
        answer.exception(seconds)
    except TimeoutError:
        return False
    return True


def _serve(calls: queue.SimpleQueue[Any]) -> None:
    for function, answer in iter(calls.get, None):
        try:
            answer.set_result(function())
        except SystemExit as error:  # A simulator that calls `exit` must not end training.
            answer.set_exception(RuntimeError(f"eval_env exited with {error.code!r}"))
        except BaseException as error:
            answer.set_exception(error)
