"""Episodes that share their randomness count as one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.figures import counted
from proxy_audit.stats.constants import FEW

LONGEST_VISIT = 4096
"""In episodes. It bounds how many are held back."""


class GroupPooler:
    """Replaces the episodes of a group by their mean, once for each visit that training pays it.

    A visit ends where both the step and the group change. A group that comes back later, as a
    prompt or a trading day does, says something new about a later policy.
    """

    def __init__(self) -> None:
        self._episodes = self._rows = 0  # those with a group, and what they were pooled into
        self._held: Episodes | None = None

    def add(self, episodes: Episodes) -> Episodes:
        """Returns a row for each group whose visit is over, and the episodes with no group."""
        if self._held:
            episodes = Episodes.concatenate([self._held, episodes])
        if episodes.group is None or (alone := np.equal(episodes.group, None)).all():  # type: ignore[call-overload]
            return episodes
        group = episodes.group
        step = episodes.batch_step
        new_step = step[1:] != step[:-1]
        index = np.arange(len(episodes))
        opens = np.append(True, new_step & ((group[1:] != group[:-1]) | alone[1:]))
        opens |= (index - np.maximum.accumulate(index * opens)) % LONGEST_VISIT == 0
        visits = opens.cumsum()
        # Episodes with no group wait only behind one that has a group.
        open_rows = (visits == visits[-1]) & ~alone
        over = int(open_rows.argmax()) if open_rows.any() else len(episodes)
        self._held = episodes[over:]
        return self._pooled(episodes[:over], visits[:over])

    def flush(self) -> Episodes | None:
        """The last visit, when no more episodes will come."""
        held = self._held
        self._held = None
        return self._pooled(held, np.zeros(len(held), np.int64)) if held else None

    def warnings(self) -> Iterator[str]:
        hint = " That leaves too few for a verdict: choose smaller groups, or none."
        is_coarse = self._rows < FEW < self._episodes / max(self._rows, 1)
        if self._episodes > self._rows:
            yield (
                f"{self._episodes:,} episodes were pooled into {counted(self._rows, 'observation')}"
                f", because episodes of one group share their randomness.{hint * is_coarse}"
            )

    def _pooled(self, episodes: Episodes, visits: Ints) -> Episodes:
        assert episodes.group is not None
        keys = enumerate(zip(visits.tolist(), episodes.group.tolist(), strict=True))
        pools = [row if name is None else (visit, name) for row, (visit, name) in keys]
        last_rows = {pool: row for row, pool in enumerate(pools)}
        # A pool takes the place of its last episode.
        last, row_of = np.unique(np.array([last_rows[p] for p in pools], int), return_inverse=True)
        alone = sum(isinstance(pool, int) for pool in last_rows)
        self._episodes += len(episodes) - alone
        self._rows += len(last) - alone

        def mean(values: Floats) -> Floats:
            sums, counts = np.zeros((2, len(last), *values.shape[1:]))
            np.add.at(sums, row_of, np.nan_to_num(values))
            np.add.at(counts, row_of, ~np.isnan(values))
            return sums / np.where(counts, counts, np.nan)

        names = ("proxy", "true", "signals", "detail_values")
        means: dict[str, Any] = {
            name: mean(v) for name in names if (v := getattr(episodes, name)) is not None
        }
        return replace(episodes[last], **means)
