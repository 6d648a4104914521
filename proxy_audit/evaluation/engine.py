"""This module plays fresh episodes, which serve only to measure a saved policy.

A live audit, a replay of checkpoints and the promotion gate all use it. Ask `FreshEpisodes` for a
`Series`, and ask that for as many episodes as you need. No series plays a seed twice, because all
episodes pass through one `EpisodeCache`.
"""

import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.players import ActionMode, Batch, PolicyPlayer
from proxy_audit.journal.run_folder import read_json, write_atomically
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes, Event
from proxy_audit.records.policies import Snapshot

_Content = frozenset[tuple[str, str]]
_Key = tuple[_Content, ActionMode, int]


def _content(snapshot: Snapshot) -> _Content:
    """Return the hashes of a snapshot's files, which tell policies apart whatever their names."""
    return frozenset(snapshot.sha256.items())


class EpisodeCache:
    """This cache keeps played episodes by their policy, their action mode and their first seed.

    With a `folder` it also keeps each batch on disk, so that interrupted work can be resumed.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._episodes: dict[_Key, list[Event]] = defaultdict(list)

    def episodes(self, series: "Series") -> list[Event]:
        """Return the episodes that a series has played, in order. The list is not a copy."""
        return self._episodes[series.key]

    def read(self, batch: Batch) -> list[Event] | None:
        """Return the episodes of a batch if they are on disk."""
        stored = read_json(self._path(self._folder, batch)) if self._folder else None
        return stored if isinstance(stored, list) else None

    def write(self, batch: Batch, episodes: list[Event]) -> None:
        if self._folder:
            self._folder.mkdir(exist_ok=True)
            write_atomically(self._path(self._folder, batch), json.dumps(episodes))

    def keep_only(self, snapshots: Iterable[Snapshot]) -> None:
        """Forget the episodes of every snapshot not in `snapshots`, to free their memory."""
        kept = set(map(_content, snapshots))
        for key in [key for key in self._episodes if key[0] not in kept]:
            del self._episodes[key]

    def clear(self) -> None:
        """Forget every episode, because the env that they were played in has changed."""
        self._episodes.clear()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    @staticmethod
    def _path(folder: Path, batch: Batch) -> Path:
        return folder / f"{batch.snapshot.name}-{batch.mode}-{batch.first_seed}.json"


class FreshEpisodes:
    """This class supplies evaluation episodes. It has `player` play any that are not in `cache`."""

    def __init__(
        self,
        player: PolicyPlayer,
        cache: EpisodeCache | None = None,
        on_progress: Callable[[int, int], None] = lambda done, wanted: None,
    ) -> None:
        self.player = player
        self.cache = cache or EpisodeCache()
        self._on_progress = on_progress

    def series(
        self,
        snapshot: Snapshot,
        first_seed: int,
        mode: ActionMode,
        allowance: Allowance | None = None,
    ) -> "Series":
        """Return a `Series` of a snapshot's episodes from `first_seed` on, without playing any."""
        return Series(self, snapshot, first_seed, mode, allowance)

    def extend(self, wanted: Iterable[tuple["Series", int]]) -> None:
        """For each (series, count) in `wanted`, play until the series has `count` episodes.

        The player gets all the missing batches together, so that it can play them in parallel.
        """
        distinct = {series.key: (series, count) for series, count in wanted}
        plan = [
            (series, batch)
            for series, count in distinct.values()
            for batch in self._missing_batches(series, count)
        ]
        results = self._play([batch for _, batch in plan])
        for (series, _), episodes in zip(plan, results, strict=True):
            self.cache.episodes(series).extend(episodes)
            if series.allowance:
                series.allowance.spend(episodes)

    def _missing_batches(self, series: "Series", count: int) -> list[Batch]:
        """Return the batches that a series has yet to play in order to have `count` episodes."""
        if series.played >= count:
            return []
        size = self.player.batch_size or count - series.played
        offsets = range(series.played, count, size)
        return [Batch(series.snapshot, series.first_seed + n, size, series.mode) for n in offsets]

    def _play(self, batches: list[Batch]) -> list[list[Event]]:
        """Return the episodes of each batch, from the disk or else from the player."""
        results = [self.cache.read(batch) or [] for batch in batches]
        missing = [batch for batch, stored in zip(batches, results, strict=True) if not stored]
        wanted = sum(batch.count for batch in batches)
        for batch, episodes in self.player.play_all(missing):
            self.cache.write(batch, episodes)
            results[batches.index(batch)] = episodes
            self._on_progress(sum(map(len, results)), wanted)
        return results


@dataclass(frozen=True)
class Series:
    """A `Series` is one snapshot's episodes on consecutive seeds, played as they are asked for.

    Series with the same first seed meet the same conditions, so they can be compared in pairs.
    Each newly played episode is charged to the `allowance`, if there is one.
    """

    engine: FreshEpisodes
    snapshot: Snapshot
    first_seed: int
    mode: ActionMode
    allowance: Allowance | None = None

    @property
    def key(self) -> _Key:
        """Return the key under which this series' episodes are cached."""
        return _content(self.snapshot), self.mode, self.first_seed

    @property
    def played(self) -> int:
        return len(self.engine.cache.episodes(self))

    def events(self, count: int) -> list[Event]:
        """Return the first `count` episodes as dicts, after playing any that are missing."""
        self.engine.extend([(self, count)])
        return self.engine.cache.episodes(self)[:count]

    def episodes(self, count: int) -> Episodes:
        """Return the first `count` episodes as arrays, with the reward terms in `.parts`."""
        return Episodes.from_events(self.events(count))

    def first(self, count: int) -> Floats:
        """Return the true and proxy returns of the first `count` episodes, one episode to a row."""
        return self.episodes(count).returns
