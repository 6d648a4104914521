"""Calls into a simulator that may never return."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
SECONDS_AFTER_REQUEST = 5.0
"""How long a call is waited for once a person has asked for a shutdown."""


class EnvHung(Exception):
    """The env has stopped answering, and is called no more."""


class Watchdog:
    """Runs calls one by one on a thread of its own, which can be left behind if one hangs.

    Without a `timeout` they run on the caller's thread, for as long as they take.
    """

    def __init__(
        self, timeout: float | None = None, shutdown_requested: Callable[[], bool] = bool
    ) -> None:
        self.has_hung = False
        self._timeout = timeout
        self._shutdown_requested = shutdown_requested
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] | None = None

    def call(self, function: Callable[[], T]) -> T:
        if self.has_hung:
            raise EnvHung("eval_env hung earlier.")
        if self._timeout is None:
            return function()
        if self._calls is None:
            self._calls = queue.SimpleQueue()
            # Not a pool's thread, which Python would wait for when it exits.
            name = "proxy-audit eval_env"
            threading.Thread(target=_serve, args=[self._calls], name=name, daemon=True).start()
        answer = Future[T]()
        began = time.monotonic()
        self._calls.put((function, answer))
        while not _is_done(answer, min(self._timeout, 0.25)):
            self.yield_to_shutdown(began)
            if (waited := time.monotonic() - began) > self._timeout:
                self.give_up()
                raise EnvHung(
                    f"eval_env has not answered for {waited:.0f} s, so it is used no more. "
                    "If it is only slow, raise eval_timeout."
                )
        return answer.result()

    def yield_to_shutdown(self, began: float) -> None:
        """For a call or an episode that has been going since `began`."""
        if time.monotonic() - began > SECONDS_AFTER_REQUEST and self._shutdown_requested():
            self.give_up()
            raise EnvHung("eval_env was holding up a shutdown, so it is used no more.")

    def give_up(self) -> None:
        self.has_hung = True
        self.close()

    def close(self) -> None:
        """Ends the thread. The next call starts another."""
        calls = self._calls
        self._calls = None
        if calls:
            calls.put(None)


def _is_done(answer: Future[Any], seconds: float) -> bool:
    try:
        answer.exception(seconds)
    except TimeoutError:
        return False
    return True


def _serve(calls: queue.SimpleQueue[Any]) -> None:
    for function, answer in iter(calls.get, None):
        try:
            answer.set_result(function())
        except SystemExit as error:  # a simulator's way of dying must not end training
            answer.set_exception(RuntimeError(f"eval_env exited with {error.code!r}"))
        except BaseException as error:
            answer.set_exception(error)
