"""Paying an env's parts at new weights."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym

from proxy_audit.envs.info_keys import ABSENT, NOT_A_NUMBER, as_number, flattened, look_up
from proxy_audit.errors import AuditError, warn
from proxy_audit.records.weights import ADDED_PARTS, AT_TERMINATION, EACH_STEP
from proxy_audit.repairing.weights_file import RewardWeights, checked

OWN_REWARD_KEY = "unweighted_reward"
WEIGHTS_KEY = "weights_of_parts"
"""In the last info of an episode, so that an audit can put the weights on record."""
EPISODES_BEFORE_WARNING = 50


class Reweighter:
    """The new reward of a step. It reads only the parts that have a weight.

    A part may be absent where it pays nothing. So one that has never appeared is an error only if
    the env's own reward shows that something is missing, or if every episode has to report it.
    """

    def __init__(self, weights: RewardWeights) -> None:
        self._weights = weights.weights
        self._required = set(weights.required)
        self._keys = [key for key in self._weights if key not in ADDED_PARTS]
        self._paid = dict.fromkeys(self._keys, 1.0) | weights.paid
        self._record = {"weights": weights.weights, "paid": weights.paid}
        self._unseen = set(self._keys)
        self._episodes = 0
        self._has_warned = False

    def step(
        self, reward: float, info: Mapping[str, Any], terminated: bool, done: bool
    ) -> tuple[float, dict[str, Any]]:
        """The parts stay in `info` as the env gave them, so that all runs share their units."""
        parts = {key: self._number(key, look_up(info, key)) for key in self._keys}
        own = info.get(OWN_REWARD_KEY, reward)  # there if the env was reweighted before
        if not self._has_warned and not self._adds_up(parts, own):
            self._report_rest(info)
        if done and self._unseen:
            self._report_unseen(info)
        added = {EACH_STEP: 1.0, AT_TERMINATION: float(terminated)}
        added = {key: value for key, value in added.items() if key in self._weights}
        new_info = {**info, **added, OWN_REWARD_KEY: own}
        if done:
            new_info[WEIGHTS_KEY] = self._record
        return sum(self._weights[key] * x for key, x in (parts | added).items()), new_info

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

    def _adds_up(self, parts: dict[str, float], reward: float) -> bool:
        """At weights of 1 too, as `paid` may come from a run whose env was reweighted already."""
        allowed = 1e-3 * (abs(reward) + sum(map(abs, parts.values()))) + 1e-6
        if abs(reward - sum(parts.values())) <= allowed:
            return True
        return abs(reward - sum(self._paid[key] * x for key, x in parts.items())) <= allowed

    def _report_rest(self, info: Mapping[str, Any]) -> None:
        if self._unseen:
            raise _missing(self._unseen, info)
        self._has_warned = True
        warn(
            f"The parts that have a weight ({', '.join(self._keys) or 'none'}) do not add up to "
            "the env's reward, and only they are paid now. Give any other part a weight. "
            f"The keys in info are: {_keys_in(info)}."
        )

    def _report_unseen(self, info: Mapping[str, Any]) -> None:
        self._episodes += 1
        if missing := self._unseen & self._required:
            raise _missing(missing, info)
        unseen = [key for key in sorted(self._unseen) if self._weights[key]]
        if unseen and self._episodes == EPISODES_BEFORE_WARNING:
            warn(
                f"The part {unseen[0]!r} has a weight, but has not been in info in "
                f"{self._episodes} episodes. It pays nothing until it is."
            )


def _keys_in(info: Mapping[str, Any]) -> str:
    return ", ".join(repr(path) for path, _ in flattened(info)) or "none"


def _missing(parts: set[str], info: Mapping[str, Any]) -> AuditError:
    return AuditError(
        f"The part {' or '.join(map(repr, sorted(parts)))} is missing from info, whose keys are: "
        f"{_keys_in(info)}. Wrap the env that reports it, or have it reported on every step, as 0 "
        "where it pays nothing. If the env does not pay all parts at 1, give its weights as paid=."
    )


class ReweightReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Pays the weighted sum of the parts in `info`, in place of the env's own reward.

    `weights` maps the parts' keys to numbers, or is the path of a file that a repair saved.
    `paid` has the weights in the env's own reward, where they are not 1.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        weights: Mapping[str, float] | str | Path | RewardWeights,
        paid: Mapping[str, float] | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, weights=weights, paid=paid)
        super().__init__(env)
        given = RewardWeights.of(weights)
        self._reweighter = Reweighter(replace(given, paid=checked(paid)) if paid else given)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        done = bool(terminated or truncated)
        reward, info = self._reweighter.step(float(reward), info, bool(terminated), done)
        return obs, reward, terminated, truncated, info
