"""This module spreads the evaluation episodes of SB3 checkpoints over several processes."""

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
"""Workers are slow to start, so they are used only if the work takes over this many seconds."""

_worker_player: ModelPlayer | None = None
"""In a worker process, this player is made for the first batch and kept for the later ones."""


class ParallelPlayer(PolicyPlayer):
    """This class shares batches of evaluation episodes among `count` worker processes.

    If `count` is None, it uses all cores once there is enough work to be worth starting them. If a
    worker fails, the remaining batches are played in this process.
    """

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
        if not player.owns_env:  # The user's own env may hold a connection or other state.
            self._count = 1
        self._job = partial(_play_in_worker, eval_env, player.registration(), rewards)
        self._pool: WorkerPool | None = None
        self._latest: tuple[Batch, list[Event]] | None = None
        self._seconds = 0.0
        self._batches = 0

    def play(self, batch: Batch) -> list[Event]:
        began = time.monotonic()
        episodes = _play(self._player, batch)
        self._latest = batch, episodes
        self._seconds += time.monotonic() - began
        self._batches += 1
        return episodes

    def play_all(self, batches: Sequence[Batch]) -> Iterator[tuple[Batch, list[Event]]]:
        waiting = dict.fromkeys(range(len(batches)))
        can_share = len(batches) > 1 and self._count > 1
        if can_share and (self._pool or self._pays(len(batches))):
            try:
                for index, episodes in self._in_workers(batches):
                    del waiting[index]
                    yield batches[index], episodes
            except Exception as error:  # A fault of the env's will come up again in this process.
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
        """Return whether to start workers for this many more batches.

        They always start if the user gave a number of workers. Otherwise, the time spent so far
        plus the estimate for these batches must exceed `SECONDS_WORTH_WORKERS`.
        """
        ahead = self._seconds / max(self._batches, 1) * batches
        return self._is_forced or self._seconds + ahead > SECONDS_WORTH_WORKERS

    def _in_workers(self, batches: Sequence[Batch]) -> Iterator[tuple[int, list[Event]]]:
        """Play `batches` in worker processes, and yield each one's index and episodes when done.

        When the workers start, one also repeats a batch that this process has played. If the
        returns show that the worker's env differs from this process's, an error is raised.
        """
        trial = None
        if self._pool is None:
            self._pool = WorkerPool(min(self._count, len(batches)))
            if self._latest:
                trial = self._pool.submit(self._job, self._latest[0])
        futures = {self._pool.submit(self._job, each): index for index, each in enumerate(batches)}
        # A worker imports the env's module anew, so it lacks what the program has changed there.
        if trial and self._latest:
            batch, ours = self._latest
            if is_of_another_env(trial.result(), ours, partial(self.play, batch)):
                raise RuntimeError("its env gives other returns than this process's does")
        for future in as_completed(futures):
            yield futures[future], future.result()


def _play(player: ModelPlayer, batch: Batch) -> list[Event]:
    """Play `batch`, and return exactly `batch.count` episodes, even if the envs played more."""
    return player.play(batch)[: batch.count]


def _play_in_worker(
    eval_env: EvalEnv, registration: EnvSpec | None, rewards: RewardSources, batch: Batch
) -> list[Event]:
    """Play one batch in a worker process. The first call there registers and makes the env."""
    global _worker_player
    if _worker_player is None:
        torch.set_num_threads(1)
        if registration:
            gym.registry.setdefault(registration.id, registration)
        _worker_player = ModelPlayer(eval_env, rewards)
        atexit.register(_worker_player.close)
    return _play(_worker_player, batch)
