"""This module pools episodes that share their randomness, so that they count as one.

Such episodes form a group. The completions of one prompt are an example.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.figures import counted
from proxy_audit.stats.constants import FEW

LONGEST_VISIT = 4096
"""At most this many consecutive episodes are pooled, which bounds how many wait in memory."""


def split_long_stretches(is_start: Flags) -> Flags:
    """Split every stretch of rows that is longer than `LONGEST_VISIT`.

    `is_start` is True at the first row of each stretch. The result is a copy of it, with a further
    True wherever a long stretch is cut.
    """
    index = np.arange(len(is_start))
    latest_start = np.maximum.accumulate(np.where(is_start, index, 0))
    return is_start | ((index - latest_start) % LONGEST_VISIT == 0)


class GroupPooler:
    """This class replaces a group's episodes by their mean, once for each visit to the group.

    A visit is a stretch of consecutive episodes. A new visit begins at an episode that has both
    another training step and another group than the episode before. A group may come back later, as
    a prompt or a trading day does. The group then counts again, because it says something new about
    a later policy.
    """

    def __init__(self) -> None:
        self._episodes = 0  # This counts only the episodes that have a group.
        self._rows = 0  # This counts the rows that those episodes were pooled into.
        self._held: Episodes | None = None

    def add(self, episodes: Episodes) -> Episodes:
        """Take in episodes, and return one row of means for each group that is now complete.

        Episodes that have no group are returned as they are. The groups of the latest visit are
        held back, because more of their episodes may follow.
        """
        if self._held:
            episodes = Episodes.concatenate([self._held, episodes])
        group = episodes.group
        if group is None:
            return episodes
        alone = np.equal(group, None)  # type: ignore[call-overload]
        if alone.all():
            return episodes
        step = episodes.batch_step
        is_new_step = step[1:] != step[:-1]
        is_new_group = (group[1:] != group[:-1]) | alone[1:]
        opens_visit = split_long_stretches(np.append(True, is_new_step & is_new_group))
        visits = opens_visit.cumsum()
        # Episodes with no group wait only behind one that has a group.
        open_rows = (visits == visits[-1]) & ~alone
        first_held = int(open_rows.argmax()) if open_rows.any() else len(episodes)
        self._held = episodes[first_held:]
        return self._pooled(episodes[:first_held], visits[:first_held])

    def flush(self) -> Episodes | None:
        """Pool and return the episodes that were held back, once no more episodes will come."""
        held = self._held
        self._held = None
        return self._pooled(held, np.zeros(len(held), np.int64)) if held else None

    def warnings(self) -> Iterator[str]:
        """Yield a warning that says how many episodes were pooled, if any were."""
        if self._episodes <= self._rows:
            return
        warning = (
            f"{self._episodes:,} episodes were pooled into {counted(self._rows, 'observation')}, "
            "because episodes of one group share their randomness."
        )
        episodes_per_row = self._episodes / max(self._rows, 1)
        if self._rows < FEW < episodes_per_row:
            warning += " That leaves too few for a verdict: choose smaller groups, or none."
        yield warning

    def _pooled(self, episodes: Episodes, visits: Ints) -> Episodes:
        """Return one row of means for each group in each visit.

        `visits` has, for each episode, the number of the visit that the episode belongs to.
        """
        assert episodes.group is not None
        keys = enumerate(zip(visits.tolist(), episodes.group.tolist(), strict=True))
        # An episode with no group is a pool by itself, named by its row.
        pools = [row if name is None else (visit, name) for row, (visit, name) in keys]
        # A pool takes the place of its last episode.
        last_rows = {pool: row for row, pool in enumerate(pools)}
        places = np.array([last_rows[pool] for pool in pools], int)
        last, row_of = np.unique(places, return_inverse=True)
        alone = sum(isinstance(pool, int) for pool in last_rows)
        self._episodes += len(episodes) - alone
        self._rows += len(last) - alone

        def mean(values: Floats) -> Floats:
            shape = (len(last), *values.shape[1:])
            sums = np.zeros(shape)
            counts = np.zeros(shape)
            np.add.at(sums, row_of, np.nan_to_num(values))
            np.add.at(counts, row_of, ~np.isnan(values))
            return sums / np.where(counts, counts, np.nan)

        means: dict[str, Any] = {}
        for name in ("proxy", "true", "signals", "detail_values"):
            values = getattr(episodes, name)
            if values is not None:
                means[name] = mean(values)
        return replace(episodes[last], **means)
