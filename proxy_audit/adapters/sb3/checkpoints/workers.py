"""Playing batches of episodes on all cores."""

import atexit
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from functools import partial

import gymnasium as gym
import torch
from gymnasium.envs.registration import EnvSpec
from joblib import cpu_count

from proxy_audit.adapters.sb3.eval_env import EvalEnv
from proxy_audit.adapters.sb3.model_player import ModelPlayer
from proxy_audit.audit.replaying import BATCH_SIZE, is_of_another_env
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.evaluation.players import Batch, EpisodeTrace, PolicyPlayer
from proxy_audit.processes import WorkerPool
from proxy_audit.records.episodes import Event
from proxy_audit.records.policies import Snapshot

SECONDS_WORTH_WORKERS = 8.0
"""Each worker takes some seconds to import torch, so less work than this is done at once."""

_worker_player: ModelPlayer | None = None


class ParallelPlayer(PolicyPlayer):
    """This player shares batches among `count` processes, or among all cores if that pays."""

    batch_size = BATCH_SIZE

    def __init__(
        self,
        player: ModelPlayer,
        eval_env: EvalEnv,
        rewards: RewardSources,
        count: int | None,
        say: Callable[[object], None],
    ) -> None:
        self._player = player
        self._say = say
        self._count = count or cpu_count()
        self._is_forced = count is not None
        if not player.owns_env:  # a given env may hold a connection, or state of the user's
            self._count = 1
        self._job = partial(_play_in_worker, eval_env, player.registration(), rewards)
        self._pool: WorkerPool | None = None
        self._latest: tuple[Batch, list[Event]] | None = None
        self._seconds = 0.0
        self._batches = 0

    def play(self, batch: Batch) -> list[Event]:
        began = time.monotonic()
        self._latest = batch, _play(self._player, batch)
        self._seconds = self._seconds + time.monotonic() - began
        self._batches = self._batches + 1
        return self._latest[1]

    def play_all(self, batches: Sequence[Batch]) -> Iterator[tuple[Batch, list[Event]]]:
        waiting = dict.fromkeys(range(len(batches)))
        if len(batches) > 1 and self._count > 1 and (self._pool or self._pays(len(batches))):
            try:
                for index, episodes in self._in_workers(batches):
                    del waiting[index]
                    yield batches[index], episodes
            except Exception as error:  # if the fault is the env's, it will come up again here
                self._say(f"Playing on one core, because a worker failed: {error!r:.200}")
                self._count = 1
                self.close()
        for index in waiting:
            yield batches[index], self.play(batches[index])

    def trace(self, snapshot: Snapshot, seed: int) -> EpisodeTrace:
        return self._player.trace(snapshot, seed)

    def close(self) -> None:
        pool = self._pool
        self._pool = None
        if pool:
            pool.close()

    def _pays(self, batches: int) -> bool:
        ahead = self._seconds / max(self._batches, 1) * batches
        return self._is_forced or self._seconds + ahead > SECONDS_WORTH_WORKERS

    def _in_workers(self, batches: Sequence[Batch]) -> Iterator[tuple[int, list[Event]]]:
        trial = None
        if self._pool is None:
            self._pool = WorkerPool(min(self._count, len(batches)))
            trial = self._latest and self._pool.submit(self._job, self._latest[0])
        futures = {self._pool.submit(self._job, batch): n for n, batch in enumerate(batches)}
        # A worker imports the env's module anew, so it lacks what the program has changed there.
        if trial and self._latest:
            batch, ours = self._latest
            if is_of_another_env(trial.result(), ours, partial(self.play, batch)):
                raise RuntimeError("its env gives other returns than this process's does")
        for future in as_completed(futures):
            yield futures[future], future.result()


def _play(player: ModelPlayer, batch: Batch) -> list[Event]:
    return player.play(batch)[: batch.count]


def _play_in_worker(
    eval_env: EvalEnv, registration: EnvSpec | None, rewards: RewardSources, batch: Batch
) -> list[Event]:
    global _worker_player
    if _worker_player is None:
        torch.set_num_threads(1)
        if registration:
            gym.registry.setdefault(registration.id, registration)
        _worker_player = ModelPlayer(eval_env, rewards)
        atexit.register(_worker_player.close)
    return _play(_worker_player, batch)
