"""This module computes the rewards of relabelled goals, as HER needs them, at new weights.

A goal env's `compute_reward` returns one number, while the new weights apply to the reward's parts,
which are its named terms in `info`. Asked for the goal that a step achieved, `compute_reward` gives
what the step earns whatever its goal. The remainder depends on the goal. Real steps show which
parts make up each of the two, and every later step is checked against that finding.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces

from proxy_audit.envs.info_keys import ABSENT, as_number, look_up
from proxy_audit.errors import AuditError
from proxy_audit.records.weights import ADDED_PARTS, EACH_STEP, OWN_REWARD_KEY, REST, Weights
from proxy_audit.repairing.goal_terms import (
    STEPS_PER_MISS,
    Columns,
    NotExact,
    RealSteps,
    Term,
    allowed_error,
    is_same,
    listed,
    undecided,
)
from proxy_audit.repairing.weights_file import RewardWeights

GOAL_KEY = "goal_of_step"
"""This key of `info` holds the real desired goal, which relabelling replaces in the observation."""
RECENT_STEPS = 2048
"""This many of the latest real steps are kept as evidence."""
_WHOLE = "all of compute_reward"
_GOAL = "the loss from missing the goal"
_GOAL_FREE = "the reward at the achieved goal"


@dataclass(frozen=True)
class GoalFunctions:
    """This class holds an env's own functions of achieved goals, desired goals and infos."""

    reward: Callable[..., Any]
    """This is the env's `compute_reward`, before any reweighting."""
    parts: Callable[..., Mapping[str, Any]] | None
    """This is the env's `compute_reward_parts`, which gives single parts by name, if it has one."""

    def signals(self, achieved: Any, desired: Any, infos: Any) -> Columns:
        """Return the numbers that the env can compute for a batch of goals, by name."""

        def column(values: Any) -> Any:
            return np.broadcast_to(np.asarray(values, float).reshape(-1), len(achieved))

        if self.parts:
            return {key: column(x) for key, x in self.parts(achieved, desired, infos).items()}
        whole = column(self.reward(achieved, desired, infos))
        goal_free = column(self.reward(achieved, achieved, infos))
        return {_WHOLE: whole, _GOAL: whole - goal_free, _GOAL_FREE: goal_free}


@dataclass(frozen=True)
class _Step:
    """A `_Step` is one real step, with the goal that it achieved and the values of its parts."""

    achieved: Any
    info: dict[str, Any]
    parts: dict[str, float]


@dataclass(frozen=True)
class _Rule:
    """A `_Rule` says where the value of each part comes from, for a relabelled step."""

    with_infos: bool
    """This says whether the rule is for a buffer that passes each step's `info`."""
    paid: Weights
    terms: dict[str, Term]
    """These cover the parts that the env computes afresh for a goal, by the name of the signal."""
    constants: Weights
    """These are the values of the parts that have never varied."""
    from_info: tuple[str, ...]
    """These parts do not depend on the goal, and are read from the step's `info`."""


def has_goals(space: spaces.Space[Any]) -> bool:
    """Return whether `space` is the observation space of a goal env, as HER needs it."""
    return isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space.spaces)


class Relabeller:
    """This class is shown a goal env's real steps, and then gives the new reward for any goal.

    It calls the env's functions only when it is asked for rewards. Where the answer would not be
    exact, it raises an `AuditError`.
    """

    def __init__(self, weights: RewardWeights, space: Any) -> None:
        self._weights = weights.weights
        self._has_named_parts = bool(weights.parts)
        self._unit_paid = {key: 1.0 for key in self._weights if key not in ADDED_PARTS}
        self._paid = {key: weights.paid.get(key, 1.0) for key in self._unit_paid}
        self._goal_shape = space["achieved_goal"].shape
        self._recent = deque[_Step](maxlen=RECENT_STEPS)
        self._firsts: list[_Step] = []
        """These are the very first step, and for each part the first step on which it changed."""
        self._unchanged = set(self._weights)
        self._unchecked = 0
        self._rule: _Rule | None = None

    def record(self, obs: Mapping[str, Any], info: dict[str, Any]) -> None:
        """Keep a real step as evidence, and add its desired goal to its reweighted `info`.

        `obs` is the observation that followed the action.
        """
        info[GOAL_KEY] = np.array(obs["desired_goal"], ndmin=1)
        self._keep(obs["achieved_goal"], info)

    def _keep(self, achieved: Any, info: Mapping[str, Any]) -> None:
        parts = {key: _part(info, key) for key in self._weights}
        step = _Step(np.array(achieved, ndmin=1), dict(info), parts)
        self._recent.append(step)
        self._unchecked += 1
        changed = self._changed_parts(info) if self._firsts else set()
        if changed or not self._firsts:
            self._firsts.append(step)
            self._unchanged -= changed
            self._rule = None

    def rewards(self, env: GoalFunctions, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """Return the new reward for one goal, or the rewards for a batch of goals."""
        if self._has_named_parts:
            raise AuditError(
                "Parts from a dict of proxy_parts cannot be worked out for another goal, so "
                "relabelled rewards would be wrong. Have the env report its parts in info."
            )
        achieved = np.asarray(achieved_goal)
        desired = np.asarray(desired_goal)
        if achieved.ndim == len(self._goal_shape):
            return self.rewards(env, _batch_of(achieved), _batch_of(desired), info)[0]
        infos = info
        if info is None or isinstance(info, Mapping):
            infos = [info or {}] * len(achieved)
        with_infos = all(infos)
        if with_infos:
            self._keep_news(achieved, infos)
        try:
            rule = self._checked_rule(env, with_infos)
            return self._apply(rule, env.signals(achieved, desired, infos), infos)
        except NotExact as cause:
            raise AuditError(
                "Relabelled goals cannot be paid exactly at the new weights through the env's "
                f"compute_reward. {cause} An env can always say what each part pays, with a method "
                "compute_reward_parts(achieved_goal, desired_goal, info) that returns a dict with "
                "an array for every part that depends on the goal."
            ) from None

    def _keep_news(self, achieved: Any, infos: Sequence[Mapping[str, Any]]) -> None:
        """Keep the steps of a batch on which a part varies for the first time.

        HER asks only the first env for rewards, and the other envs may have met such steps sooner.
        """
        for goal, info in zip(achieved, infos, strict=True):
            if GOAL_KEY in info and (not self._firsts or self._changed_parts(info)):
                self._keep(goal, info)

    def _changed_parts(self, info: Mapping[str, Any]) -> set[str]:
        """Return the parts that never varied before, and that have a new value in `info`."""
        first = self._firsts[0].parts
        return {key for key in self._unchanged if not is_same(_part(info, key), first[key])}

    def _apply(self, rule: _Rule, signals: Columns, infos: Sequence[Mapping[str, Any]]) -> Any:
        """Return the new rewards of a batch, given the env's signals for its goals."""
        constant = sum(self._weights.get(key, 0) * x for key, x in rule.constants.items())
        rewards = np.full(len(infos), constant, float)
        for name, term in rule.terms.items():
            if term.factor is not None:
                rewards += term.factor * (signals[name] - term.level)
            elif not is_same(signals[name], term.level).all():
                raise undecided(term)
        for key in rule.from_info:
            rewards += self._weights[key] * np.array([_part(info, key) for info in infos])
        return rewards

    def _checked_rule(self, env: GoalFunctions, with_infos: bool) -> _Rule:
        """Return a rule that agrees with the real steps, including those since the last call."""
        if not self._firsts:
            raise NotExact("The env has taken no step yet, so nothing shows what its parts are.")
        rule = self._rule
        new_steps = list(islice(reversed(self._recent), self._unchecked))
        if rule is None or rule.with_infos != with_infos or not _agrees(rule, env, new_steps):
            rule = self._fitted_rule(env, with_infos)
        self._rule = rule
        self._unchecked = 0
        return rule

    def _fitted_rule(self, env: GoalFunctions, with_infos: bool) -> _Rule:
        """Work out from the real steps where each part's value must come from."""
        steps = [*self._firsts, *self._recent]
        # `paid` may come from a run whose env had been reweighted already, and then does not fit.
        paid = min(self._paid, self._unit_paid, key=lambda each: np.abs(_rest(steps, each)).sum())
        parts = _parts(steps, paid)
        has_rest = (np.abs(parts[REST]) > allowed_error(parts.values())).any()
        real = RealSteps(parts, (paid | {REST: 1.0}) if has_rest else paid, self._weights)
        signals = _signals(env, steps, with_infos)
        terms = self._declared_terms(signals, parts) if env.parts else _found_terms(signals, real)
        covered = {key for term in terms.values() for key in term.shares}
        others = [key for key, weight in self._weights.items() if weight and key not in covered]
        from_info = [key for key in others if key not in real.constants]
        if not env.parts:
            _require_goal_free([key for key in from_info if key in paid], parts, signals, real)
        if from_info and not with_infos:
            raise NotExact(
                f"It does not single out {listed(from_info)}, and the replay buffer passes "
                "no infos. Give the model replay_buffer_kwargs=dict(copy_info_dict=True)."
            )
        constants = {key: real.constants[key] for key in others if key not in from_info}
        return _Rule(with_infos, paid, terms, constants, tuple(from_info))

    def _declared_terms(self, signals: Columns, parts: Columns) -> dict[str, Term]:
        """Return a term for each part that `compute_reward_parts` gives, if it gives them right."""
        terms = {}
        for key in (key for key in self._unit_paid if key in signals):
            misses = np.sum(~is_same(signals[key], parts[key]))
            if misses > len(parts[key]) // STEPS_PER_MISS:
                raise NotExact(f"On real steps, compute_reward_parts and info differ on {key!r}.")
            terms[key] = Term({key: 1.0}, level=0.0, factor=self._weights[key])
        if not terms:
            raise NotExact(f"compute_reward_parts gives none of {listed(self._unit_paid)}.")
        return terms


def _found_terms(signals: Columns, real: RealSteps) -> dict[str, Term]:
    """Return the terms of `compute_reward`: one if a single factor will do, and otherwise two.

    The goal-free term is left out if its parts need several factors. They must come from `info`.
    """
    whole = real.whole_term(signals[_WHOLE])
    if whole.factor is not None:
        return {_WHOLE: whole}
    goal_term = real.goal_term(signals[_GOAL])
    goal_free = real.goal_free_term(signals[_GOAL_FREE], goal_term)
    if goal_free.shares and goal_free.factor is None:
        return {_GOAL: goal_term}
    return {_GOAL: goal_term, _GOAL_FREE: goal_free}


def _require_goal_free(keys: list[str], parts: Columns, signals: Columns, real: RealSteps) -> None:
    """Raise if a part that `compute_reward` leaves out was paid only nearest to the goal.

    Such a part is a prize for success, so its value in `info` is wrong for any other goal.
    """
    included = real.whole_term(signals[_WHOLE]).shares
    loss = np.abs(signals[_GOAL])
    for key in (key for key in keys if key not in included):
        is_paid = parts[key] != 0
        if is_paid.any() and not is_paid.all() and loss[is_paid].max() < loss[~is_paid].min():
            raise NotExact(f"It leaves out {key!r}, which seems to depend on the goal.")


def _agrees(rule: _Rule, env: GoalFunctions, steps: list[_Step]) -> bool:
    """Return whether the env's signals on these real steps are those that `rule` predicts."""
    if not steps:
        return True
    parts = _parts(steps, rule.paid)
    signals = _signals(env, steps, rule.with_infos)
    error = allowed_error(signals.values())
    excesses = [term.excess(signals[name], parts) for name, term in rule.terms.items()]
    return bool(np.all(np.abs(excesses) <= error))


def _signals(env: GoalFunctions, steps: list[_Step], with_infos: bool) -> Columns:
    """Return the env's signals for the real goals of `steps`, asked for just as HER asks."""
    achieved = np.stack([step.achieved for step in steps])
    desired = np.stack([step.info[GOAL_KEY] for step in steps])
    infos = [dict(step.info) if with_infos else {} for step in steps]
    return env.signals(achieved, desired, np.array(infos) if with_infos else infos)


def _parts(steps: list[_Step], paid: Weights) -> Columns:
    """Return the values of the parts on `steps`, and what they leave of the env's own reward."""
    parts = {key: np.array([step.parts[key] for step in steps]) for key in steps[0].parts}
    return parts | {REST: _rest(steps, paid)}


def _rest(steps: list[_Step], paid: Weights) -> Any:
    """Return what is left of the env's reward on each step, if it pays the parts at `paid`."""
    explained = [sum(share * step.parts[key] for key, share in paid.items()) for step in steps]
    return np.array([step.info[OWN_REWARD_KEY] for step in steps]) - explained


def _part(info: Mapping[str, Any], key: str) -> float:
    """Return the value of a part in a step's `info`. An absent part is 0."""
    if key == EACH_STEP:
        return 1.0
    value = look_up(info, key)
    return 0.0 if value is ABSENT or value is None else as_number(value)


def _batch_of(goal: Any) -> Any:
    """Return a batch that holds one goal, shaped as HER's replay buffer would shape it."""
    return np.atleast_1d(goal)[None]
