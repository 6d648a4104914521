"""Episodes in order of their start.

In a vector env short episodes end first, so in order of their end a fixed policy shows a trend.
"""

import heapq
import math
from collections import OrderedDict

import numpy as np

from proxy_audit.records.episodes import Record
from proxy_audit.stats.intervals import Flags, Floats, Ints

OVERDUE_FACTOR, OVERDUE_STEPS = 20, 1000


class StartOrder:
    """Holds each episode back until all that started before it have ended."""

    def __init__(self) -> None:
        self.overdue: dict[int, int] = {}
        """Envs whose episode was no longer waited for, with the step it started on."""
        self._envs = 1
        self._patience = OVERDUE_STEPS
        self._running: OrderedDict[int, int] = OrderedDict()  # env to start step, oldest first
        self._held: list[tuple[int, int, int, Record]] = []
        self._arrivals = self._cut = 0

    def __len__(self) -> int:
        return len(self._held)

    def held(self) -> list[Record]:
        return [entry[-1] for entry in sorted(self._held)]

    def follow(self, record: Record) -> list[Record]:
        """Take any record of the journal. Returns the episodes that may now be weighed."""
        if record["kind"] == "episode":
            return self._add(record)
        if record["kind"] == "start" and record["reset"]:
            self._envs = record["envs"]
            self._running = OrderedDict((env, record["step"]) for env in range(self._envs))
        elif record["kind"] != "phase":
            return []
        return self._flush(record["step"])

    def _flush(self, before: int) -> list[Record]:
        """Give up on the episodes under way at a step, when the reward or the envs change.

        Those still held are the shorter ones of their time, so they are set aside too.
        """
        left, self._held, self._cut = self.held(), [], before
        return [{**episode, "aside": True} for episode in left]

    def _add(self, episode: Record) -> list[Record]:
        env, step, running, held = episode["env"], episode["step"], self._running, self._held
        running[env] = step
        running.move_to_end(env)
        if not episode.get("partial"):
            self._arrivals += 1
            if episode["start_step"] < self._cut or "warmup" in episode:
                episode = {**episode, "aside": True}
            if OVERDUE_FACTOR * episode["length"] > self._patience:
                self._patience = OVERDUE_FACTOR * episode["length"]
            heapq.heappush(held, (episode["start_step"], env, self._arrivals, episode))
        while step - running[oldest := next(iter(running))] > self._envs * self._patience:
            self.overdue.setdefault(oldest, running.pop(oldest))
        released, first_running = [], (running[oldest], oldest)
        while held and held[0] < first_running:
            released.append(heapq.heappop(held)[-1])
        return released


def start_order(start: Floats, env: Ints | None, proxy: Floats, true: Floats) -> Ints:
    """The rows of a table by start. Ties go by env, else in a fixed shuffle of their values."""
    if env is not None:
        return np.lexsort((env, start))
    by_value = np.lexsort((true, proxy, start))
    shuffle = np.random.default_rng(0).random(len(start))
    return by_value[np.lexsort((shuffle, start[by_value]))]


def guess_ends(start: Floats) -> Floats:
    """Right if the rows are in order of their end, since each end is the next episode's start."""
    starts = np.sort(start)
    return starts[np.minimum(np.arange(len(start)) + np.sum(start == starts[0]), len(start) - 1)]


def settled(start: Floats, end: Floats | None, env: Ints | None) -> Flags:
    """Which rows, sorted by start, began before any episode that the table never saw end."""
    if end is None or not (end > start).all():
        _, sizes = np.unique(start, return_counts=True)
        envs = int(sizes[0])
        if (sizes == envs).all():  # one env, or envs in lockstep
            return np.ones(len(start), bool)
        # At a depth of d episodes per env from the end, about exp(-d) of them are missing.
        return np.arange(len(start)) < len(start) - envs * max(1, math.log(envs) - 1.5)
    tie = 0.0 if env is None else env / (env.max() + 1)
    events, inverse = np.unique(np.concatenate([end + tie, start + tie]), return_inverse=True)
    unfinished = events[np.bincount(inverse, np.repeat([1, -1], len(start))) > 0]
    # An older gap is a restart or a missing row, not the end of the file.
    recent = unfinished[unfinished >= end.max() - 2 * (end - start).max()]
    return np.asarray(start + tie < recent.min())
