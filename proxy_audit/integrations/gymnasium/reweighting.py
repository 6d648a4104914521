"""Paying an env's parts at new weights."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym

from proxy_audit.errors import AuditError, warn
from proxy_audit.integrations.gymnasium.keys import (
    ABSENT,
    NOT_A_NUMBER,
    as_number,
    flattened,
    look_up,
)
from proxy_audit.records.weights import ADDED_PARTS, AT_TERMINATION, EACH_STEP
from proxy_audit.storage.weights import RewardWeights

OWN_REWARD_KEY = "unweighted_reward"
EPISODES_BEFORE_WARNING = 50


class Reweighter:
    """The new reward of a step. It reads only the parts that have a weight.

    A part may be absent where it pays nothing. So one that has never appeared is an error only if
    the env's own reward shows that something is missing, or if every episode has to report it.
    """

    def __init__(self, weights: RewardWeights) -> None:
        self._weights, self._required = weights.weights, set(weights.required)
        self._keys = [key for key in self._weights if key not in ADDED_PARTS]
        self._unseen, self._episodes = set(self._keys), 0

    def step(
        self, reward: float, info: Mapping[str, Any], terminated: bool, done: bool
    ) -> tuple[float, dict[str, Any]]:
        """The parts stay in `info` as the env gave them, so that all runs share their units."""
        parts = {key: self._number(key, look_up(info, key)) for key in self._keys}
        own = info.get(OWN_REWARD_KEY, reward)  # there if the env was reweighted before
        if self._unseen:
            self._look_for_unseen(own - sum(parts.values()), own, info, done)
        added = {EACH_STEP: 1.0, AT_TERMINATION: float(terminated)}
        added = {key: value for key, value in added.items() if key in self._weights}
        paid = sum(self._weights[key] * value for key, value in (parts | added).items())
        return paid, {**info, **added, OWN_REWARD_KEY: own}

    def _number(self, key: str, value: Any) -> float:
        if value is ABSENT:
            return 0.0
        self._unseen.discard(key)
        try:
            if math.isfinite(number := 0.0 if value is None else as_number(value)):
                return number
        except NOT_A_NUMBER:
            pass
        raise AuditError(
            f"The part {key!r} is {value!r:.60}, and must be a finite number. Check the code that "
            "computes it."
        )

    def _look_for_unseen(
        self, rest: float, reward: float, info: Mapping[str, Any], done: bool
    ) -> None:
        self._episodes += done
        is_unexplained = abs(rest) > 1e-3 * abs(reward) + 1e-5
        if missing := self._unseen if is_unexplained else done and self._unseen & self._required:
            keys = ", ".join(repr(path) for path, _ in flattened(info)) or "none"
            raise AuditError(
                f"The part {' or '.join(map(repr, sorted(missing)))} is missing from info, whose "
                f"keys are: {keys}. Wrap the env that reports it, or have it reported on every "
                "step, as 0 where it pays nothing."
            )
        if done and self._episodes == EPISODES_BEFORE_WARNING:
            warn(
                f"The part {min(self._unseen)!r} has a weight, but has not been in info in "
                f"{self._episodes} episodes. It pays nothing until it is."
            )


class ReweightReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Pays the weighted sum of the parts in `info`, in place of the env's own reward.

    `weights` maps the parts' keys to numbers, or is the path of a file that a repair saved.
    """

    def __init__(
        self, env: gym.Env[Any, Any], weights: Mapping[str, float] | str | Path | RewardWeights
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, weights=weights)
        super().__init__(env)
        self._reweighter = Reweighter(RewardWeights.of(weights))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        done = bool(terminated or truncated)
        reward, info = self._reweighter.step(float(reward), info, bool(terminated), done)
        return obs, reward, terminated, truncated, info
