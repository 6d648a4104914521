"""This module keeps a bounded sample of a run's episodes, for what needs more than their means."""

import numpy as np

from proxy_audit.records.arrays import Flags, Ints
from proxy_audit.records.episodes import Episodes

MOST_LABELLED = 16_384
"""A repair is fitted to at most this many episodes that have a true return."""
MOST_UNLABELLED = 4096
"""Where there is no true return, behaviour is read from at most this many episodes."""
_MOST_BATCHES = 64
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class EpisodeSample:
    """This class keeps episodes, and thins them evenly by half whenever there are over `most`.

    Which episodes are kept depends only on their indices in the run, and not on how they were split
    between calls of `add`.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._batches: list[Episodes] = []
        self._count = 0
        self._share = 1.0

    def add(self, rows: Episodes) -> None:
        if not len(rows):
            return
        kept = rows[self._is_kept(rows.number)]
        if not kept:
            return
        self._batches.append(kept)
        self._count += len(kept)
        if self._count > self._most or len(self._batches) > _MOST_BATCHES:
            whole = Episodes.concatenate(self._batches)
            while len(whole) > self._most:
                self._share /= 2
                whole = whole[self._is_kept(whole.number)]
            self._batches = [whole]
            self._count = len(whole)

    @property
    def episodes(self) -> Episodes | None:
        return Episodes.concatenate(self._batches) if self._batches else None

    def _is_kept(self, numbers: Ints | None) -> Flags:
        """Return which of these episodes, given by their indices in the run, belong in the sample.

        An episode is kept if its index times the golden ratio has a small enough fractional part.
        Those fractional parts spread evenly and never repeat. A fixed stride would not do: every
        second episode, say, could come from the same half of the envs.
        """
        assert numbers is not None
        multiples = numbers * _GOLDEN_RATIO
        return np.asarray(multiples - np.floor(multiples) < self._share)
