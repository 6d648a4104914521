"""Calls to the judge, one after another, away from training."""

import pickle
import queue
import sys
import threading
from contextlib import suppress
from subprocess import PIPE, Popen
from typing import NamedTuple

import cloudpickle

from proxy_audit.core.labels import worker
from proxy_audit.errors import AuditError
from proxy_audit.records.labels import Labels, RecordedEpisode

START_SECONDS = 120.0


class JudgeResult(NamedTuple):
    value: float | None
    problem: str | None = None
    timed_out: bool = False


class JudgeProcess:
    """A plain subprocess: multiprocessing would run the user's training script again."""

    def __init__(self, labels: Labels) -> None:
        try:
            self._greeting = pickle.dumps(sys.path) + cloudpickle.dumps(labels.judge)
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

    def ask(self, name: str, episode: RecordedEpisode) -> None:
        self._questions.put((name, pickle.dumps(cloudpickle.dumps(episode))))

    def close(self) -> None:
        self._closed = True
        self._questions.put(None)
        if process := self._process:
            process.kill()

    def _run(self) -> None:
        while (question := self._questions.get()) and not self._closed:
            answer = JudgeResult(None)
            if self._process is None:
                command = [sys.executable, "-P", worker.__file__]
                self._process = Popen(command, stdin=PIPE, stdout=PIPE)
                answer = self._exchange(self._greeting, START_SECONDS)
            if self._process is not None:
                answer = self._exchange(question[1], self._timeout)
            self.answers.put((question[0], answer))
        self._stop()

    def _exchange(self, message: bytes, seconds: float) -> JudgeResult:
        process = self._process
        assert process and process.stdin and process.stdout
        watchdog = threading.Timer(seconds, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(message)
            process.stdin.flush()
            return JudgeResult(*pickle.load(process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._stop()
            watchdog.join(0.05)
            late = watchdog.finished.is_set()
            problem = f"took over {seconds:g} s" if late else "crashed its process"
            return JudgeResult(None, problem, timed_out=late)
        finally:
            watchdog.cancel()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()
