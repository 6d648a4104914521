"""This module adds up the rewards of ordinary steps, on which every env gives every number.

Training empties the processor's caches between steps, so a step is faster the less code it runs.
"""

from collections.abc import Collection, Mapping, Sequence
from operator import add, itemgetter
from typing import Any

import numpy as np

from proxy_audit.envs.info_keys import NOT_A_NUMBER
from proxy_audit.envs.sources import Infos
from proxy_audit.envs.sums import InfoKeySum, RewardSum
from proxy_audit.envs.tensors import to_numpy
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import LARGEST_RETURN


class QuickSums:
    """This class holds the totals of several `RewardSum`s in one row, while steps are ordinary.

    Call `hand_back` before you use those sums yourself. A method that returns False has changed
    nothing, and leaves its step to them.

    Args:
        own: The sum of the env's own reward, if that is the proxy.
        by_key: The sums of keys of `info`.
        envs: The number of envs.
    """

    def __init__(self, own: RewardSum | None, by_key: Sequence[InfoKeySum], envs: int) -> None:
        self._sums = [own or RewardSum(envs, lambda env, problem: None), *by_key]
        self._keys = [each.key for each in by_key]
        self._getters = list(map(itemgetter, self._keys))
        self._zeros = dict.fromkeys(self._keys, 0.0)
        self._envs = envs
        self._totals: list[float] | Floats | None = None
        self._unbegun: Collection[int] = ()
        """The episodes of these envs have had no step yet."""

    def add_infos(self, rewards: list[float], infos: Infos, resetting: Sequence[int]) -> bool:
        """Add a step that has an `info` for each env. The `resetting` envs earn nothing on it."""
        if resetting:
            infos = list(infos)
            for env in resetting:
                infos[env] = self._zeros
        try:
            row = rewards[:]
            for getter in self._getters:
                row += map(float, map(getter, infos))
        except NOT_A_NUMBER:
            return False
        if not abs(sum(row)) <= LARGEST_RETURN:
            return False
        # For so few numbers, a call into NumPy costs more than the sums themselves.
        self._totals = list(map(add, self._current(), row))
        self._unbegun = resetting
        return True

    def add_arrays(self, rewards: Any, batch: Mapping[str, Any], resetting: Sequence[int]) -> bool:
        """Do the same for a step whose `info` has an array for each key."""
        step = np.empty((len(self._sums), self._envs))
        columns = [rewards, *map(batch.get, self._keys)]
        if any(getattr(each, "shape", None) != (self._envs,) for each in columns):
            return False
        try:
            for row, column in enumerate(columns):
                step[row] = to_numpy(column)
        except NOT_A_NUMBER:
            return False
        is_missing = np.zeros(self._envs, bool)
        for key in self._keys:
            if (is_given := batch.get(f"_{key}")) is not None:
                is_missing |= ~to_numpy(is_given).astype(bool)
        step[:, resetting] = 0
        is_missing[resetting] = False
        if is_missing.any() or not abs(step.sum()) <= LARGEST_RETURN:
            return False
        self._totals = step.ravel() + self._current()
        self._unbegun = resetting
        return True

    def hand_back_ended(self, ended: list[int]) -> None:
        """Give the sums the totals of the episodes that the latest step has ended."""
        self._move_to_sums(ended)
        self._unbegun = [*self._unbegun, *ended]

    def hand_back(self) -> None:
        """Give the sums the totals of all the episodes under way."""
        if self._totals is not None:
            self._move_to_sums(sorted(set(range(self._envs)).difference(self._unbegun)))
            self._totals = None

    def _move_to_sums(self, envs: list[int]) -> None:
        totals = self._current()
        for index, each in enumerate(self._sums):
            places = [index * self._envs + env for env in envs]
            each.take_over(envs, [float(totals[place]) for place in places])
            for place in places:
                totals[place] = 0.0

    def _current(self) -> list[float] | Floats:
        """Return the first sum's total in each env, then those of the second, and so on."""
        if self._totals is None:
            self._totals = [total for each in self._sums for total in each.totals]
        return self._totals
