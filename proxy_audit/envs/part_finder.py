"""This module finds the `info` keys that hold parts of the proxy reward, such as a bonus."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import numpy as np

from proxy_audit.envs.info_keys import flattened
from proxy_audit.envs.sources import EPISODE_SUFFIX, TOTAL_SUFFIX, Infos
from proxy_audit.records.episodes import DEFAULT_PARTS, MOST_PARTS, TOO_MANY_PARTS
from proxy_audit.records.weights import ADDED_PARTS, UNEXPLAINED

MOST_REMEMBERED = 10_000
"""At most this many `info` keys are remembered as checked, in case an env keeps making new ones."""


class PartFinder:
    """A `PartFinder` lists in `keys` the `info` keys that hold parts of the proxy reward.

    `wanted` names such keys, or gives patterns such as "reward_*". A key may first appear at any
    step of training. With `has_unexplained`, the part that a reweighted env reports under that name
    is found too.
    """

    def __init__(self, wanted: Sequence[str], has_unexplained: bool = False) -> None:
        self.keys: list[str] = []
        self._wanted = wanted
        # A reweighted env may pay two parts of its own, without which the rest would not add up.
        self._patterns = [*(each for each in wanted if "*" in each), *ADDED_PARTS]
        if has_unexplained:
            self._patterns.append(UNEXPLAINED)
        self._nested = any("." in pattern for pattern in self._patterns)
        self._settled: set[Any] = set()  # These keys need no second look.
        self._too_many = False
        for key in wanted:
            if "*" not in key:
                self._add(key)

    def may_have_new(self, infos: Iterable[Mapping[str, Any]]) -> bool:
        """Return whether any env's `info` has a key that has not been checked for parts yet."""
        return not all(map(self._settled.issuperset, infos))

    def find(self, infos: Infos) -> bool:
        """Look for parts of the proxy reward in one step's infos. Return whether `keys` grew."""
        if not self.may_have_new(infos):
            return False
        known = len(self.keys)
        for info in infos:
            for key, value in info.items():
                if key not in self._settled:
                    self._check(key, value)
        return len(self.keys) > known

    def warnings(self, found: Sequence[str]) -> list[str]:
        """Return a warning for each of the user's `proxy_parts` that matches no key in `found`.

        The default pattern gets no warning. One more is added if there were too many parts to keep.
        """
        warnings = [
            f"proxy_parts {wanted!r} matched no number in info, so it recorded nothing. "
            "To reach into a nested dict, write a dotted path such as 'rewards.*'."
            for wanted in self._wanted
            if wanted not in (*DEFAULT_PARTS, *found)
            and not any(fnmatchcase(key, wanted) for key in found)
        ]
        if self._too_many:
            warnings.append(TOO_MANY_PARTS)
        return warnings

    def _check(self, key: Any, value: Any) -> None:
        """Add to `keys` any parts of the proxy reward that one entry of `info` holds.

        The key is then not checked again, unless its value is None or a dict that could hold a part
        on a later step.
        """
        entries = flattened({key: value}) if self._nested else [(str(key), value)]
        for path, each in entries:
            if _is_number(each) and self._matches(path):
                self._add(path)
        may_gain_keys = self._nested and isinstance(value, dict)
        may_become_a_part = value is None and (self._nested or self._matches(str(key)))
        if not (may_gain_keys or may_become_a_part) and len(self._settled) < MOST_REMEMBERED:
            self._settled.add(key)

    def _matches(self, path: str) -> bool:
        is_ours = path.endswith((TOTAL_SUFFIX, EPISODE_SUFFIX))  # RecordTrueReward writes these.
        return not is_ours and any(fnmatchcase(path, pattern) for pattern in self._patterns)

    def _add(self, key: str) -> None:
        if key not in self.keys:
            self._too_many = len(self.keys) == MOST_PARTS
            if not self._too_many:
                self.keys.append(key)


def _is_number(value: Any) -> bool:
    """Return whether the value is a number, or an array or a tensor with one entry."""
    if isinstance(value, Real):
        return True
    return (
        hasattr(value, "item")
        and np.prod(getattr(value, "shape", 0)) == 1
        and not isinstance(value, str)
    )
