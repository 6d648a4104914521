"""This module replaces an env's reward by a weighted sum of the parts that the env reports.

A part is one named term of the reward, which the env puts in `info`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym

from proxy_audit.envs.info_keys import ABSENT, NOT_A_NUMBER, as_number, flattened, look_up
from proxy_audit.envs.named_parts import values_of
from proxy_audit.envs.rewards import checked_parts
from proxy_audit.envs.sources import TRUNCATED_KEY, Source, Step, VectorStep
from proxy_audit.envs.tensors import copied
from proxy_audit.errors import AuditError, warn
from proxy_audit.records.weights import (
    ADDED_PARTS,
    AT_TERMINATION,
    EACH_STEP,
    NAMED_PARTS_KEY,
    OWN_REWARD_KEY,
    UNEXPLAINED,
    WEIGHTS_KEY,
)
from proxy_audit.repairing.relabelling import GoalFunctions, Relabeller, has_goals
from proxy_audit.repairing.weights_file import RewardWeights, checked

OWN_FUNCTION = "compute_unweighted_reward"
"""Under this name, a reweighted goal env offers its `compute_reward` as it was before."""
EPISODES_BEFORE_WARNING = 50
"""A warning is given if a part with a weight has not appeared in `info` after this many episodes.
"""


class Reweighter:
    """This class computes the new reward of each step, from only the parts that have a weight.

    An env may leave a part out of `info` on steps where the part pays nothing. So a part that has
    never appeared is an error in only two cases: if the other parts do not add up to the env's
    reward, or if the part is listed in `weights.required` and an episode ends without it.
    """

    def __init__(self, weights: RewardWeights) -> None:
        self._weights = weights.weights
        self._required = set(weights.required)
        self._keys = [key for key in self._weights if key not in ADDED_PARTS]
        self._paid = dict.fromkeys(self._keys, 1.0) | weights.paid
        self._record = {"weights": weights.weights, "paid": weights.paid}
        self._named_parts = weights.parts
        self._unseen = set(self._keys)
        self._episodes = 0
        self._has_warned = False

    def step(self, step: Step, terminated: bool) -> tuple[float, dict[str, Any]]:
        """Return the new reward and the new `info` for one step of the env.

        The parts stay unweighted in `info`, so that all runs record them in the same units.
        """
        info = step.info
        done = step.done
        # If the env has been reweighted already, its own reward is in `info`.
        own = step.reward = info.get(OWN_REWARD_KEY, step.reward)
        named = {key: self._number(key, x) for key, x in values_of(self._named_parts, step).items()}
        if named:
            info = {**info, NAMED_PARTS_KEY: named, UNEXPLAINED: own - sum(named.values())}
        parts = {
            key: named[key] if key in named else self._number(key, look_up(info, key))
            for key in self._keys
        }
        if not self._has_warned and not self._adds_up(parts, own):
            self._report_rest(info)
        if done and self._unseen:
            self._report_unseen(info)
        added = {}
        if EACH_STEP in self._weights:
            added[EACH_STEP] = 1.0
        if AT_TERMINATION in self._weights:
            added[AT_TERMINATION] = float(terminated)
        new_info = {**info, **added, OWN_REWARD_KEY: own}
        if done:
            new_info[WEIGHTS_KEY] = self._record
        parts.update(added)
        new_reward = sum(self._weights[key] * value for key, value in parts.items())
        return new_reward, new_info

    def _number(self, key: str, value: Any) -> float:
        """Return a part's value as a finite float, or raise an error. An absent part is 0."""
        if value is ABSENT:
            return 0.0
        self._unseen.discard(key)
        try:
            number = 0.0 if value is None else as_number(value)
            if math.isfinite(number):
                return number
        except NOT_A_NUMBER:
            pass
        raise AuditError(
            f"The part {key!r} is {value!r:.60}, and must be a finite number. Check the code that "
            "computes it."
        )

    def _adds_up(self, parts: dict[str, float], reward: float) -> bool:
        """Return whether the parts add up to the env's own reward.

        The sum may use the env's own weights as recorded in `paid`, or weights of 1. Both are
        accepted, because `paid` may come from a run whose env had been reweighted already.
        """
        allowed = 1e-3 * (abs(reward) + sum(map(abs, parts.values()))) + 1e-6
        if abs(reward - sum(parts.values())) <= allowed:
            return True
        return abs(reward - sum(self._paid[key] * x for key, x in parts.items())) <= allowed

    def _report_rest(self, info: Mapping[str, Any]) -> None:
        """Raise or warn, because on this step the parts do not add up to the env's own reward.

        If some part has never appeared in `info`, it is the likely cause, and an error is raised.
        Otherwise the user is warned, once.
        """
        if self._unseen:
            raise _missing(self._unseen, info)
        self._has_warned = True
        warn(
            f"The parts that have a weight ({', '.join(self._keys) or 'none'}) do not add up to "
            "the env's reward, and only they are paid now. Give any other part a weight. "
            f"The keys in info are: {_keys_in(info)}."
        )

    def _report_unseen(self, info: Mapping[str, Any]) -> None:
        """At the end of an episode, raise or warn about reward parts never yet seen in `info`.

        A part that every episode has to report raises an error at once. Any other part with a
        nonzero weight gets a warning after `EPISODES_BEFORE_WARNING` episodes.
        """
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
        "where it pays nothing. If the env does not pay all parts at 1, give its weights as paid=. "
        "If the audit had a dict of proxy_parts, give the same as parts=."
    )


def goal_functions(
    has: Callable[[str], bool], method: Callable[[str], Callable[..., Any]]
) -> GoalFunctions:
    """Return a goal env's own reward functions, from beneath any earlier reweighting.

    `has` says whether the env has a method of some name, and `method` returns that method.
    """
    reward = method(OWN_FUNCTION if has(OWN_FUNCTION) else "compute_reward")
    parts = method("compute_reward_parts") if has("compute_reward_parts") else None
    return GoalFunctions(reward, parts)


class ReweightReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """This wrapper pays a weighted sum of the reward terms in `info`, in place of the env's reward.

    In a goal env, `compute_reward` uses the new weights too, so HER's relabelled rewards do. It
    raises an `AuditError` where they could not be exact.

    Args:
        env: An env that reports each term of its reward in `info`.
        weights: A weight for each term's key, or the path of a file that a repair saved.
        paid: The weights of the terms in the env's own reward, where they are not 1. They are used
            to notice that a term is missing, and to take `compute_reward` apart.
        parts: The dict that the audit had as `proxy_parts`, if the terms are not simply in `info`.
    """

    _relabeller: Relabeller | None = None
    _has_named_parts = False
    _obs: Any = None

    def __init__(
        self,
        env: gym.Env[Any, Any],
        weights: Mapping[str, float] | str | Path | RewardWeights,
        paid: Mapping[str, float] | None = None,
        parts: Mapping[str, Source] | None = None,
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, weights=weights, paid=paid, parts=parts)
        super().__init__(env)
        given = RewardWeights.of(weights)
        if paid:
            given = replace(given, paid=checked(paid))
        if parts:
            given = replace(given, parts=checked_parts("parts", parts))
        self._has_named_parts = bool(given.parts)
        self.weights_of_parts = given.weights
        self._reweighter = Reweighter(given)
        if has_goals(env.observation_space):
            self._relabeller = Relabeller(given, env.observation_space)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        self._remember(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        done = bool(terminated or truncated)
        seen = info
        if self._has_named_parts and done:  # A function of the step may ask if it was truncated.
            seen = {**info, TRUNCATED_KEY: not terminated}
        batch = VectorStep([seen], [float(reward)], [done], [action], [self._obs], [obs])
        reward, info = self._reweighter.step(Step(batch, 0), bool(terminated))
        self._remember(obs)
        if self._relabeller:
            self._relabeller.record(obs, info)
        return obs, reward, terminated, truncated, info

    @property
    def compute_reward(self) -> Callable[..., Any]:
        """Return the function of (achieved_goal, desired_goal, info) that gives the new reward.

        Only a wrapped goal env has this attribute.
        """
        if self._relabeller is None:
            raise AttributeError("Only a goal env's compute_reward is reweighted.")
        return partial(self._relabeller.rewards, self._goal_functions())

    @property
    def compute_unweighted_reward(self) -> Callable[..., Any]:
        """Return the goal env's own `compute_reward`, which a later reweighting starts from."""
        return self._goal_functions().reward

    def _remember(self, obs: Any) -> None:
        if self._has_named_parts:
            self._obs = copied(obs)  # An env may write its next observation into the same array.

    def _goal_functions(self) -> GoalFunctions:
        return goal_functions(self.env.has_wrapper_attr, self.env.get_wrapper_attr)
