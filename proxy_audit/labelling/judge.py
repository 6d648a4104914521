"""This module calls the user's judge in a worker process, where it cannot harm training.

A judge is a slow or costly function. It gives an episode's true return, which is its label, or it
says which of two episodes is better.
"""

import pickle
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from typing import Any

import cloudpickle

from proxy_audit.errors import AuditError
from proxy_audit.processes import Worker

LOAD_SECONDS = 120.0
"""A worker may take this long to load the judge and an episode, on top of the user's timeout."""
TRIES = 3
"""The judge is asked up to this many times for the true return of one evaluation episode."""


@dataclass(frozen=True)
class JudgeResult:
    """A call of the judge gives either a `value` or a `problem` that says why there is none."""

    value: float | None
    problem: str | None = None
    timed_out: bool = False


UNANSWERED = JudgeResult(None, "had not answered when training ended")


class JudgeProcess:
    """This class runs the judge in one worker process, which it replaces if it hangs or dies."""

    def __init__(self, judge: Callable[[Any], Any], timeout: float) -> None:
        try:
            self._pickled_judge = cloudpickle.dumps(judge)
        except Exception as error:
            raise AuditError(
                f"The judge cannot be sent to a worker process ({error}). Open files, locks and "
                "connections inside the function, not around it."
            ) from None
        self.answers: queue.SimpleQueue[tuple[str, JudgeResult]] = queue.SimpleQueue()
        self._timeout = timeout
        self._questions: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self._worker: Worker | None = None
        self._is_closed = False
        self._lock = threading.Lock()
        threading.Thread(target=self._serve, name="proxy-audit judge", daemon=True).start()

    def ask(self, name: str, episode: object) -> None:
        """Queue an episode for the judge. Its result will appear in `answers` under `name`."""
        self._questions.put((name, cloudpickle.dumps(episode)))

    def label(self, episode: object, before_each_try: Callable[[], None]) -> float:
        """Have one episode judged, wait, and return its true return.

        `before_each_try` is called before each of up to `TRIES` attempts. Do not use this method
        and `ask` on the same object, since they share one queue of answers.
        """
        for _ in range(TRIES):  # One lost label would spoil a whole comparison.
            before_each_try()
            self.ask("", episode)
            _, result = self.answers.get()
            if result.value is not None:
                return result.value
        raise AuditError(
            f"In {TRIES} tries the judge did not label a fresh episode: it {result.problem}."
        )

    def close(self) -> None:
        """End the worker process at once, without judging the episodes that are still queued."""
        self._is_closed = True
        self._questions.put(None)
        self._end_worker()

    def _serve(self) -> None:
        for name, episode in iter(self._questions.get, None):
            try:
                result = self._call_judge(episode)
            except Exception as error:
                result = JudgeResult(None, f"could not be started: {error!r:.200}")
            self.answers.put((name, result))

    def _call_judge(self, episode: bytes) -> JudgeResult:
        with self._lock:
            if self._is_closed:
                return UNANSWERED
            is_first_call = self._worker is None
            worker = self._worker or Worker()
            self._worker = worker
        # Unpickling may import large packages, and the user's timeout is for the judge alone.
        problem_if_late = f"took over {LOAD_SECONDS:g} s to load"
        try:
            if problem := worker.call(_load, self._pickled_judge, episode, timeout=LOAD_SECONDS):
                return JudgeResult(None, problem)
            problem_if_late = self._timeout_in_words(is_first_call)
            return worker.call(_judge_loaded_episode, timeout=self._timeout)
        except TimeoutError:
            result = JudgeResult(None, problem_if_late, timed_out=True)
        except ChildProcessError:
            result = JudgeResult(None, "crashed its process")
        self._end_worker()
        return result

    def _timeout_in_words(self, is_first_call: bool) -> str:
        problem = f"took over {self._timeout:g} s"
        if is_first_call:  # The next call starts a worker too, and may fare alike.
            problem += " on a worker's first call. If it imports or loads anything, raise `timeout`"
        return problem

    def _end_worker(self) -> None:
        with self._lock:
            if self._worker:
                self._worker.close()
                self._worker = None


# The rest runs in the worker process.

_loaded: list[tuple[Callable[[Any], Any], Any]] = []
"""This holds the judge and the episode that it is about to be called with."""


@cache
def _unpickled_judge(pickled_judge: bytes) -> Callable[[Any], Any]:
    return pickle.loads(pickled_judge)


def _load(pickled_judge: bytes, pickled_episode: bytes) -> str | None:
    """Unpickle the judge and an episode. Return what went wrong, or None if nothing did."""
    try:
        _loaded.append((_unpickled_judge(pickled_judge), pickle.loads(pickled_episode)))
    except Exception as error:
        return f"was not called: unpickling raised {error!r:.200}"
    return None


def _judge_loaded_episode() -> JudgeResult:
    judge, episode = _loaded.pop()
    try:
        with redirect_stdout(sys.stderr):
            answer = judge(episode)
    except Exception as error:
        return JudgeResult(None, f"raised {error!r:.200}")
    try:
        return JudgeResult(float(answer))
    except Exception:
        return JudgeResult(None, f"returned {answer!r:.100}, which is not one number")
