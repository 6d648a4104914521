"""The parts of the proxy: finding their keys in `info`, whenever they first appear."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import numpy as np

from proxy_audit.envs.info_keys import flattened
from proxy_audit.envs.sources import EPISODE_SUFFIX, TOTAL_SUFFIX, Infos
from proxy_audit.records.episodes import DEFAULT_PARTS, MOST_PARTS, TOO_MANY_PARTS
from proxy_audit.records.weights import ADDED_PARTS

MOST_REMEMBERED = 10_000


def _is_number(value: Any) -> bool:
    if isinstance(value, Real):
        return True
    return (
        hasattr(value, "item")
        and np.prod(getattr(value, "shape", 0)) == 1
        and not isinstance(value, str)
    )


class PartFinder:
    """This class lists the `info` keys that are named as parts, or that match a pattern."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self.keys: list[str] = []
        self._wanted = wanted
        # A reweighted env may pay two parts of its own, without which the rest would not add up.
        self._patterns = [*(each for each in wanted if "*" in each), *ADDED_PARTS]
        self._nested = any("." in pattern for pattern in self._patterns)
        self._settled: set[Any] = set()  # keys that need no second look
        self._too_many = False
        for key in wanted:
            if "*" not in key:
                self._add(key)

    def may_have_new(self, infos: Infos) -> bool:
        """Quick enough for every step."""
        return not all(map(self._settled.issuperset, infos))

    def find(self, infos: Infos) -> bool:
        """Returns whether there is a new part."""
        known = len(self.keys)
        for info in infos if self.may_have_new(infos) else ():
            for key in [key for key in info if key not in self._settled]:
                value = info[key]
                for path, each in flattened({key: value}) if self._nested else [(str(key), value)]:
                    if _is_number(each) and self._matches(path):
                        self._add(path)
                # A dict may gain keys, and a key that is None may come to hold a number.
                may_change = self._nested and isinstance(value, dict)
                may_change |= value is None and (self._nested or self._matches(str(key)))
                if not may_change and len(self._settled) < MOST_REMEMBERED:
                    self._settled.add(key)
        return len(self.keys) > known

    def warnings(self, found: Sequence[str]) -> list[str]:
        """For the end of training, since a part may appear at any time until then."""
        unmatched = [
            f"proxy_parts {wanted!r} matched no number in info, so it recorded nothing. "
            "To reach into a nested dict, write a dotted path such as 'rewards.*'."
            for wanted in self._wanted
            if wanted not in (*DEFAULT_PARTS, *found)
            and not any(fnmatchcase(key, wanted) for key in found)
        ]
        return unmatched + [TOO_MANY_PARTS] * self._too_many

    def _matches(self, path: str) -> bool:
        is_ours = path.endswith((TOTAL_SUFFIX, EPISODE_SUFFIX))  # from RecordTrueReward
        return not is_ours and any(fnmatchcase(path, pattern) for pattern in self._patterns)

    def _add(self, key: str) -> None:
        if key not in self.keys:
            self._too_many = len(self.keys) == MOST_PARTS
            if not self._too_many:
                self.keys.append(key)
