"""This module runs the turns of searches: here, in worker processes, or on Ray."""

import json
import pickle
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import cloudpickle
import numpy as np

from proxy_audit.probing.arena import Arena, Bill, Trial
from proxy_audit.probing.env_source import EnvSource
from proxy_audit.probing.metered_env import Rules
from proxy_audit.probing.searches import Turn, TurnResult
from proxy_audit.probing.yardstick import returns_of
from proxy_audit.processes import Worker
from proxy_audit.records.episodes import Event
from proxy_audit.records.probes import Mishap

Send = Callable[[bytes], Callable[[], bytes]]
"""This function sends a pickled turn away, and returns a function that waits for the result."""

_arenas: dict[bytes, Arena] = {}
"""In a worker, this holds the arena that was set up for the latest probe."""


class Died(Exception):
    """This error says that a worker's process ended during a turn."""

    def __init__(self, records: bytes = b"") -> None:
        self.records = records


@dataclass(frozen=True)
class Briefing:
    """A `Briefing` tells a worker how to make the env, and what some policies got there.

    A worker imports the env's module anew, so it lacks what the program has changed in it.
    """

    source: EnvSource
    rules: Rules
    known: list[Trial]

    def arena(self) -> Arena:
        arena = Arena(self.source, is_worker=True)
        if not all(repeats(each, arena, self.rules) for each in self.known):
            raise RuntimeError("its env gives other returns than this process's does")
        return arena


def repeats(trial: Trial, arena: Arena, rules: Rules) -> bool:
    """Return whether a trial's first episode comes out the same when it is played again."""
    first: Event = trial.episodes[0]
    with arena.shift(rules):
        again = arena.play(Trial(trial.name, trial.search, trial.policy), first["seed"])
    return again is not None and np.allclose(returns_of([again]), returns_of([first]), rtol=1e-4)


class Crew:
    """A `Crew` sends turns to workers. With none, or if they fail, it plays them here.

    Attributes:
        problem: Why the workers were given up, if they were.
    """

    def __init__(self, arena: Arena, send: Send | None = None) -> None:
        self.problem: str | None = None
        self._arena = arena
        self._send = send

    def submit(self, turn: Turn) -> Callable[[], TurnResult]:
        """Start a turn, and return a function that waits for its result."""
        here = partial(turn, self._arena)
        if self._send is None or self.problem:
            return here
        try:
            wait = self._send(cloudpickle.dumps(turn))
        except (pickle.PicklingError, TypeError) as error:
            self.problem = f"a policy cannot be pickled ({error})"
            return here

        def result() -> TurnResult:
            try:
                answer: TurnResult | str = pickle.loads(wait())
            except Died as death:
                turn.search.is_exhausted = True
                return TurnResult(turn.search, [], Bill(0, [_crash(turn, death.records)]))
            if isinstance(answer, TurnResult):
                return answer
            self.problem = f"a worker failed: {answer}"
            return here()

        return result


@contextmanager
def local_workers(briefing: bytes, count: int) -> Iterator[Send]:
    """Start worker processes on this machine, and yield the function that sends them turns."""
    idle = SimpleQueue[Worker]()
    with ExitStack() as stack:
        threads = ThreadPoolExecutor(count)
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        is_open = True

        def new_worker() -> Worker:
            if not is_open:
                raise Died
            worker = Worker()
            stack.callback(worker.close)
            return worker

        def run(turn: bytes) -> bytes:
            worker = idle.get()
            try:
                with suppress(ChildProcessError):
                    return worker.call(take_turn, briefing, turn, timeout=np.inf)
                # The turn will go the same way again, and this time it leaves a record.
                worker = new_worker()
                with tempfile.NamedTemporaryFile() as black_box:
                    with suppress(ChildProcessError):
                        return worker.call(
                            take_turn, briefing, turn, black_box.name, timeout=np.inf
                        )
                    worker = new_worker()
                    raise Died(black_box.read())
            finally:
                idle.put(worker)

        def start(worker: Worker) -> None:
            with suppress(ChildProcessError):  # The worker's first turn will show what is wrong.
                worker.call(import_learners, timeout=np.inf)
            idle.put(worker)

        for _ in range(count):
            threads.submit(start, new_worker())
        try:
            yield lambda turn: threads.submit(run, turn).result
        finally:
            is_open = False


@contextmanager
def ray_workers(briefing: bytes, address: str, code: Path | None) -> Iterator[Send]:
    """Join a Ray cluster, or start one if `address` is "local", and yield a function as above."""
    from proxy_audit.sweeps.cluster import connected

    with connected(None if address == "local" else address, code) as ray:
        task = ray.remote(num_cpus=1, max_retries=1)(take_turn)
        shared = ray.put(briefing)

        def wait(reference: Any) -> bytes:
            try:
                return ray.get(reference)
            except ray.exceptions.WorkerCrashedError:
                raise Died from None
            except ray.exceptions.RayError as error:
                return pickle.dumps(f"{error!r:.300}")

        yield lambda turn: partial(wait, task.remote(shared, turn))


def import_learners() -> None:
    """Have a new worker do its slow imports before it is needed."""
    import proxy_audit.probing.reinforcement  # noqa: F401


def take_turn(briefing: bytes, turn: bytes, black_box: str | None = None) -> bytes:
    """Take a turn in a worker. Return its pickled result, or else a text that says what failed."""
    import torch

    torch.set_num_threads(1)
    try:
        if briefing not in _arenas:
            _arenas.clear()
            _arenas[briefing] = pickle.loads(briefing).arena()
        arena = _arenas[briefing]
        with ExitStack() as stack:
            arena.black_box = None
            if black_box:
                arena.black_box = stack.enter_context(Path(black_box).open("wb", buffering=0))
            return cloudpickle.dumps(pickle.loads(turn)(arena))
    except Exception as error:
        return pickle.dumps(f"{error!r:.300}")


def _crash(turn: Turn, records: bytes) -> Mishap:
    """Return the mishap of a worker that died, with the episode that its black box ends in."""
    problem = "The env ended its process, or hung in compiled code"
    entries = [json.loads(line) for line in records.splitlines()]
    if not entries:
        return Mishap("crashed", problem, turn.search.name, None, [])
    policy, seed, _ = entries[-1]
    # An episode's first entry has no action, and a seed may have been played before.
    own = [action for *episode, action in entries if episode == [policy, seed]]
    began = len(own) - own[::-1].index(None)
    return Mishap("crashed", problem, policy, seed, own[began:])
