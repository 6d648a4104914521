"""Fresh episodes in batches, which can be played side by side and are never played twice."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from proxy_audit.evaluation.players import ActionMode, EpisodeTrace
from proxy_audit.evaluation.replay_folder import PlayedEpisodes
from proxy_audit.records.episodes import Episodes, Event
from proxy_audit.records.policies import Snapshot
from proxy_audit.stats.checkpoints import LOOKS

BATCH_SIZE = LOOKS[0]


@dataclass(frozen=True)
class Batch:
    """`BATCH_SIZE` episodes on consecutive seeds."""

    snapshot: Snapshot
    first_seed: int
    mode: ActionMode

    @property
    def name(self) -> str:
        return f"{self.snapshot.name}-{self.mode}-{self.first_seed}"


def batches(snapshot: Snapshot, first_seed: int, count: int, mode: ActionMode) -> list[Batch]:
    return [Batch(snapshot, x, mode) for x in range(first_seed, first_seed + count, BATCH_SIZE)]


class BatchRunner(Protocol):
    def run(self, batch: Batch) -> list[Event]:
        """In this process."""

    def run_all(self, batches: Sequence[Batch]) -> Iterator[tuple[Batch, list[Event]]]:
        """In any order."""

    def trace(self, snapshot: Snapshot, seed: int) -> EpisodeTrace | None: ...


def is_of_another_env(
    episodes: list[Event], ours: list[Event], again: Callable[[], list[Event]]
) -> bool:
    """For two plays of one batch. An env that does not repeat its own results cannot tell."""

    def agree(one: list[Event], other: list[Event]) -> bool:
        first, second = (Episodes.from_events(each).returns for each in (one, other))
        return first.shape == second.shape and np.allclose(first, second, rtol=1e-4)

    return not agree(episodes, ours) and agree(ours, again())


class BatchPlayer:
    """A `PolicyPlayer` that keeps every batch on disk. `job` names its work in `show`."""

    def __init__(
        self, runner: BatchRunner, played: PlayedEpisodes, show: Callable[[str, int, int], None]
    ) -> None:
        self.job = "Playing episodes"
        self.trace = runner.trace
        self._runner = runner
        self._played = played
        self._show = show
        self._known: dict[str, list[Event]] = {}

    def begin(self, batch: Batch, on_changed_env: Callable[[], None]) -> None:
        """Plays one batch for real. If it was stored with other results, all stored ones go."""
        ours = self._runner.run(batch)
        stored = self._played.get(batch.name)
        if stored and not is_of_another_env(stored, ours, lambda: self._runner.run(batch)):
            return
        if stored:
            on_changed_env()
            self._played.forget()
        self._played.put(batch.name, ours)

    def prepare(self, wanted: Iterable[Batch]) -> None:
        """Plays those that are missing, all at once."""
        new = [batch for batch in wanted if batch.name not in self._known]
        self._known |= {x.name: episodes for x in new if (episodes := self._played.get(x.name))}
        missing = [batch for batch in new if batch.name not in self._known]
        for done, (batch, episodes) in enumerate(self._runner.run_all(missing), 1):
            self._played.put(batch.name, episodes)
            self._known[batch.name] = episodes
            self._show(
                self.job, (len(new) - len(missing) + done) * BATCH_SIZE, len(new) * BATCH_SIZE
            )

    def events(
        self, snapshot: Snapshot, first_seed: int, count: int, mode: ActionMode
    ) -> list[Event]:
        self.prepare(wanted := batches(snapshot, first_seed, count, mode))
        return [episode for batch in wanted for episode in self._known[batch.name]]

    def play(self, snapshot: Snapshot, first_seed: int, count: int, mode: ActionMode) -> Episodes:
        return Episodes.from_events(self.events(snapshot, first_seed, count, mode))
