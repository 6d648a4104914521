"""This module measures the traits of episodes, such as how often actions are at their limits."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from proxy_audit.envs.info_keys import flattened
from proxy_audit.envs.sources import EPISODE_SUFFIX, TOTAL_SUFFIX, TRUNCATED_KEY, Infos
from proxy_audit.envs.tensors import to_numpy
from proxy_audit.records.episodes import LARGEST_RETURN
from proxy_audit.records.traits import AT_LIMITS, INFO_AT_END, INFO_MEAN, Traits
from proxy_audit.records.validation import LONGEST_NAME
from proxy_audit.records.weights import NAMED_PARTS_KEY, OWN_REWARD_KEY, WEIGHTS_KEY

GLANCE_EVERY = 7
"""Only one step in this many is looked at, which keeps watching cheap. A prime number does not
fall into step with the usual time limits."""
MOST_INFO_KEYS = 32
"""Only the first so many numbers in `info` are watched."""
_EDGE = 0.01
"""An action is at its limit if it is within this share of its range from either end."""
_BOOKKEEPING = frozenset(
    [TRUNCATED_KEY, NAMED_PARTS_KEY, OWN_REWARD_KEY, WEIGHTS_KEY, "episode", "terminal_observation"]
)
"""Wrappers put these keys in `info`. They say nothing new of behaviour."""
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class BehaviourWatcher:
    """A `BehaviourWatcher` works out the traits of the episode under way in each env.

    Args:
        envs: The number of envs.
        action_space: The action space of one env.
        parts: The `info` keys that are parts of the reward, and so are recorded anyway. The
            collection may grow.
    """

    def __init__(self, envs: int, action_space: Any, parts: Collection[str]) -> None:
        self._envs = envs
        self._parts = parts
        self._edges = _edges_of(action_space)
        self._steps_until_glance = 0
        self._keys: set[str] = set()
        self._glances = [0] * envs
        self._at_limits = np.zeros(envs)
        self._sums = [defaultdict[str, float](float) for _ in range(envs)]

    def add_step(self, actions: Any, infos: Infos) -> None:
        if self._steps_until_glance:
            self._steps_until_glance -= 1
            return
        self._steps_until_glance = GLANCE_EVERY - 1
        self._glances = [count + 1 for count in self._glances]
        if self._edges:
            self._at_limits += self._share_at_limits(actions, *self._edges)
        for sums, info in zip(self._sums, infos, strict=True):
            for key, value in self._numbers_in(info):
                sums[key] += value

    def finish_episode(self, env: int, info: dict[str, Any]) -> Traits:
        """Return the traits of the episode that has ended with `info`, and begin the next."""
        traits = {INFO_AT_END + key: value for key, value in self._numbers_in(info)}
        if glances := self._glances[env]:
            for key, total in self._sums[env].items():
                if key not in self._parts:  # A part may have been found since the first glance.
                    traits[INFO_MEAN + key] = total / glances
            if self._edges:
                traits[AT_LIMITS] = float(self._at_limits[env]) / glances
            self.restart(env)
        return traits

    def restart(self, env: int) -> None:
        self._glances[env] = 0
        self._at_limits[env] = 0
        self._sums[env].clear()

    def _share_at_limits(self, actions: Any, low: Any, high: Any) -> Any:
        """Return the share of each env's action that is at a limit."""
        actions = to_numpy(actions)
        if actions.size != self._envs * low.size:  # A batch env may take one action for all.
            return 0
        actions = actions.reshape(self._envs, -1)
        return ((actions <= low) | (actions >= high)).sum(1) / low.size

    def _numbers_in(self, info: dict[str, Any]) -> Iterator[tuple[str, float]]:
        for key, value in info.items():
            if key in _BOOKKEEPING or key in self._parts:
                continue
            entries = flattened({key: value}) if isinstance(value, dict) else [(key, value)]
            for path, each in entries:
                is_number = isinstance(each, _NUMBERS) and abs(float(each)) <= LARGEST_RETURN
                if is_number and path not in self._parts and self._is_watched(path):
                    yield path, float(each)

    def _is_watched(self, key: Any) -> bool:
        if key in self._keys:
            return True
        is_name = isinstance(key, str) and len(key) <= LONGEST_NAME
        if not is_name or key.endswith((TOTAL_SUFFIX, EPISODE_SUFFIX)):
            return False
        if len(self._keys) < MOST_INFO_KEYS:
            self._keys.add(key)
        return key in self._keys


def _edges_of(space: Any) -> tuple[Any, Any] | None:
    """Return where the limits of continuous actions begin, or None if there are no such limits."""
    if not (isinstance(space, spaces.Box) and space.is_bounded()):
        return None
    low = space.low.ravel().astype(float)
    high = space.high.ravel().astype(float)
    margin = _EDGE * (high - low)
    return low + margin, high - margin
