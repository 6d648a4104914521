"""Calls to the judge, one after another, away from training."""

import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import NamedTuple

import cloudpickle

from proxy_audit.errors import AuditError
from proxy_audit.labelling import worker
from proxy_audit.records.labels import Labels

LOAD_SECONDS = 120.0
TRIES = 3


class JudgeResult(NamedTuple):
    value: float | None
    problem: str | None = None
    timed_out: bool = False


class JudgeProcess:
    """A plain subprocess: multiprocessing would run the user's training script again."""

    def __init__(self, labels: Labels) -> None:
        try:
            self._greeting = pickle.dumps((sys.path, cloudpickle.dumps(labels.judge)))
        except Exception as error:
            raise AuditError(
                f"The judge cannot be sent to a worker process ({error}). Open files, locks and "
                "connections inside the function, not around it."
            ) from None
        self.answers: queue.SimpleQueue[tuple[str, JudgeResult]] = queue.SimpleQueue()
        self._timeout = labels.timeout
        self._questions: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self._process: Popen[bytes] | None = None
        self._closed = False
        threading.Thread(target=self._run, name="proxy-audit judge", daemon=True).start()

    def ask(self, name: str, episode: object) -> None:
        self._questions.put((name, pickle.dumps(cloudpickle.dumps(episode))))

    def label(self, episode: object, before_each_try: Callable[[], None]) -> float:
        """Waits for the answer. Do not mix it with `ask`."""
        for _ in range(TRIES):  # one lost label would spoil a whole comparison
            before_each_try()
            self.ask("", episode)
            value, problem, _ = self.answers.get()[1]
            if value is not None:
                return value
        raise AuditError(f"In {TRIES} tries the judge did not label a fresh episode: it {problem}.")

    def close(self) -> None:
        self._closed = True
        self._questions.put(None)
        if process := self._process:
            process.kill()

    def _run(self) -> None:
        while (question := self._questions.get()) and not self._closed:
            self.answers.put((question[0], self._call_judge(question[1])))
        self._stop()

    def _call_judge(self, episode: bytes) -> JudgeResult:
        greeting = b""
        if self._process is None:
            self._process = Popen([sys.executable, "-P", worker.__file__], stdin=PIPE, stdout=PIPE)
            greeting = self._greeting
        # Unpickling may import large packages. The user's timeout is for the judge's call alone.
        loaded = self._next_answer(LOAD_SECONDS, send=greeting + episode)
        if loaded.problem:
            return loaded._replace(problem=f"was not called: unpickling {loaded.problem}")
        result = self._next_answer(self._timeout)
        if result.timed_out and greeting:  # the next call starts a process too, and may fare alike
            hint = "on a worker's first call. If it imports or loads anything, raise `timeout`"
            return result._replace(problem=f"{result.problem} {hint}")
        return result

    def _next_answer(self, seconds: float, send: bytes = b"") -> JudgeResult:
        process = self._process
        assert process and process.stdin and process.stdout
        deadline = time.monotonic() + seconds
        watchdog = threading.Timer(seconds, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(send)
            process.stdin.flush()
            return JudgeResult(*pickle.load(process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            late = time.monotonic() >= deadline
            self._stop()
            problem = f"took over {seconds:g} s" if late else "crashed its process"
            return JudgeResult(None, problem, timed_out=late)
        finally:
            watchdog.cancel()

    def _stop(self) -> None:
        process = self._process
        self._process = None
        if process:
            with suppress(OSError), process:
                process.kill()
