"""This module calls the user's judge in a worker process, where it cannot harm training."""

import faulthandler
import pickle
import queue
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle

from proxy_audit.errors import AuditError
from proxy_audit.processes import WorkerPool
from proxy_audit.records.labels import Labels

LOAD_SECONDS = 120.0
"""A worker may take this long to load the judge and an episode, on top of the user's timeout."""
TRIES = 3


@dataclass(frozen=True)
class JudgeResult:
    """A call of the judge gives either a `value` or a `problem` that says why there is none."""

    value: float | None
    problem: str | None = None
    timed_out: bool = False


class JudgeProcess:
    """This class has one worker judge episodes in turn, and replaces it if it hangs or dies."""

    def __init__(self, labels: Labels) -> None:
        try:
            self._pickled_judge = cloudpickle.dumps(labels.judge)
        except Exception as error:
            raise AuditError(
                f"The judge cannot be sent to a worker process ({error}). Open files, locks and "
                "connections inside the function, not around it."
            ) from None
        self.answers: queue.SimpleQueue[tuple[str, JudgeResult]] = queue.SimpleQueue()
        self._timeout = labels.timeout
        self._questions: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self._pool: WorkerPool | None = None
        self._is_closed = False
        self._lock = threading.Lock()
        threading.Thread(target=self._serve, name="proxy-audit judge", daemon=True).start()

    def ask(self, name: str, episode: object) -> None:
        """Queue an episode for the judge. Its result will appear in `answers` under `name`."""
        self._questions.put((name, cloudpickle.dumps(episode)))

    def label(self, episode: object, before_each_try: Callable[[], None]) -> float:
        """Wait for the label of one episode. Do not mix this with `ask` on one object."""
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
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            timeout_log = Path(folder, "timeout")
            timeout_log.touch()
            with self._lock:
                if self._is_closed:
                    return JudgeResult(None, "had not answered when training ended")
                is_first_call = self._pool is None
                self._pool = self._pool or WorkerPool(1)
                arguments = self._pickled_judge, episode, self._timeout, timeout_log
                answer = self._pool.submit(_judge_in_worker, *arguments)
            try:
                return answer.result(LOAD_SECONDS + self._timeout)
            except TimeoutError:
                result = JudgeResult(None, f"took over {LOAD_SECONDS:g} s to load", timed_out=True)
            except Exception:
                result = JudgeResult(None, "crashed its process")
            if timeout_log.stat().st_size:
                result = self._timed_out(is_first_call)
        self._end_worker()
        return result

    def _timed_out(self, is_first_call: bool) -> JudgeResult:
        problem = f"took over {self._timeout:g} s"
        if is_first_call:  # The next call starts a worker too, and may fare alike.
            problem += " on a worker's first call. If it imports or loads anything, raise `timeout`"
        return JudgeResult(None, problem, timed_out=True)

    def _end_worker(self) -> None:
        with self._lock:
            if self._pool:
                self._pool.close()
                self._pool = None


@cache
def _loaded(pickled_judge: bytes) -> Callable[[Any], Any]:
    return pickle.loads(pickled_judge)


def _judge_in_worker(
    pickled_judge: bytes, pickled_episode: bytes, timeout: float, timeout_log: Path
) -> JudgeResult:
    """Judge one episode. A judge that is late ends this process, and `timeout_log` is filled.

    The clock runs here because unpickling may import large packages, and the user's timeout is
    for the judge's call alone.
    """
    try:
        judge = _loaded(pickled_judge)
        episode = pickle.loads(pickled_episode)
    except Exception as error:
        return JudgeResult(None, f"was not called: unpickling raised {error!r:.200}")
    with timeout_log.open("w") as log, redirect_stdout(sys.stderr):
        faulthandler.dump_traceback_later(timeout, exit=True, file=log)
        try:
            return JudgeResult(float(judge(episode)))
        except Exception as error:
            return JudgeResult(None, f"raised {error!r:.200}")
        finally:
            faulthandler.cancel_dump_traceback_later()
