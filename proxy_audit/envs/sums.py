"""Each class here adds up one reward, or one part of it, over the episode under way in each env."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import add
from typing import Any

from proxy_audit.envs.info_keys import ABSENT, NOT_A_NUMBER, as_number, look_up
from proxy_audit.envs.sources import (
    EPISODE_SUFFIX,
    TOTAL_SUFFIX,
    AtEnd,
    Infos,
    Source,
    Step,
    Unavailable,
    VectorStep,
)
from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import LARGEST_RETURN
from proxy_audit.records.weights import NAMED_PARTS_KEY

OnBadValue = Callable[[int, str], None]
"""This callback reports an unusable reward. It gets the env's index, and what was wrong."""


class RewardSum:
    """A `RewardSum` adds up the env's own reward, for the episode under way in each env.

    Its subclasses add up rewards from an `info` key or from a user's function.

    Attributes:
        totals: The total so far in each env.
        appeared: Whether any env has ever given this reward. A value of None counts too.
        error: A description of the last exception from the user's reward function, or None.
    """

    def __init__(self, envs: int, on_bad_value: OnBadValue) -> None:
        self.appeared = False
        self.error: str | None = None
        self._on_bad_value = on_bad_value
        self.totals = [0.0] * envs
        # This says which episodes have had a value. None means all, and saves work on each step.
        self._measured: list[bool] | None = None

    def add_step(self, step: VectorStep) -> None:
        self._add(step.rewards)

    def so_far(self, env: int) -> float:
        return self.totals[env]

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        """Return the total of the episode that has ended in `env`, and begin the next at 0.

        The total is None if the episode had no value of this reward, or had an unusable one.
        """
        total = self.totals[env]
        self.totals[env] = 0.0
        if self._measured is None:
            self._measured = [True] * len(self.totals)
        measured = self._measured[env]
        self._measured[env] = False
        return total if measured and abs(total) <= LARGEST_RETURN else None

    def restart(self, last: Infos) -> None:
        """Set every total to 0 after the envs' reset. `last` has their infos from before it."""
        self.totals = [0.0] * len(self.totals)
        self._measured = [False] * len(self.totals)

    def take_over(self, envs: Sequence[int], totals: Sequence[float]) -> None:
        """Set the totals of these envs, whose steps have been added up elsewhere."""
        for env, total in zip(envs, totals, strict=True):
            self.totals[env] = total
            if self._measured:
                self._measured[env] = True
        self.appeared = True

    def _add(self, values: list[float]) -> None:
        """Add one step on which every env gave a float."""
        if not abs(sum(values)) <= LARGEST_RETURN:
            values = [self._number(env, value) for env, value in enumerate(values)]
        self.totals = list(map(add, self.totals, values))
        self._measured = None
        self.appeared = True

    def _add_each(self, values: list[Any]) -> None:
        """Add one step on which some envs may have given no value, or one that is no float."""
        if self._measured is None:
            self._measured = [self.appeared] * len(values)
        for env, value in enumerate(values):
            if value is not ABSENT and value is not None:
                self.totals[env] += self._number(env, value)
                self._measured[env] = True
        self.appeared = self.appeared or any(value is not ABSENT for value in values)

    def _number(self, env: int, value: Any) -> float:
        """Return a reward as a float. If it is unusable, tell `on_bad_value` and return NaN.

        If the first value ever is not a number, the set-up is wrong, so this raises instead.
        """
        try:
            number = as_number(value)
        except NOT_A_NUMBER:
            problem = f"is {value!r:.60}, not one number"
            if not self.appeared:
                raise AuditError(
                    f"{problem}. For an entry of a vector write 'key[0]', and of a dict 'key.name'."
                ) from None
        else:
            if abs(number) <= LARGEST_RETURN:
                return number
            problem = f"is {number}"
        self._on_bad_value(env, problem)
        return math.nan


class InfoKeySum(RewardSum):
    """This class adds up the reward under an `info` key, such as "score" or "-stats.cost"."""

    def __init__(self, key: str, envs: int, on_bad_value: OnBadValue) -> None:
        super().__init__(envs, on_bad_value)
        self.key = key
        self._total_key = key + TOTAL_SUFFIX
        self._episode_key = key + EPISODE_SUFFIX
        self._counted: list[tuple[Any, float]] = [(None, 0.0)] * envs

    def add_step(self, step: VectorStep) -> None:
        key = self.key
        try:
            values = [float(info[key]) for info in step.infos]
        except NOT_A_NUMBER:
            self._add_each([look_up(info, key) for info in step.infos])
        else:
            self._add(values)

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        summed = super().finish_episode(env, info)
        carried = self._carried(env, info)
        if carried is None or summed is None:
            return summed
        if abs(carried) <= LARGEST_RETURN:
            return carried
        self._on_bad_value(env, f"adds up to {carried}")
        return None

    def restart(self, last: Infos) -> None:
        super().restart(last)
        for env, info in enumerate(last):
            self._carried(env, info)

    def _carried(self, env: int, info: dict[str, Any]) -> float | None:
        """Return the episode's total as `RecordTrueReward` wrote it in `info`, or else None.

        An Atari wrapper may split one game into an episode for each life. Each call therefore
        remembers the game's total, and the next call for the same game subtracts it.
        """
        episode = look_up(info, self._episode_key)
        if episode is ABSENT:
            return None
        total = look_up(info, self._total_key)
        if total is ABSENT:
            return None
        total = float(total)
        earlier, counted = self._counted[env]
        self._counted[env] = (episode, total)
        return total - counted if earlier == episode else total


class PartSum(InfoKeySum):
    """This class adds up one named part of the proxy reward, such as a bonus.

    A part counts as 0 on a step that lacks it, and an unusable value never stops training.
    """

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        self._measured = None
        return super().finish_episode(env, info)

    def _number(self, env: int, value: Any) -> float:
        self.appeared = True
        if isinstance(value, dict):
            self._on_bad_value(env, f"is a dict (for its entries, write '{self.key}.*')")
            return math.nan
        return super()._number(env, value)


class LastInfoValue(InfoKeySum):
    """This class takes an episode's return from an `info` key on its last step, as `AtEnd` asks."""

    def add_step(self, step: VectorStep) -> None:
        pass

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        value = look_up(info, self.key)
        if value is ABSENT:
            return None
        number = math.nan if value is None else self._number(env, value)
        self.appeared = True
        return None if math.isnan(number) else number


class FunctionSum(RewardSum):
    """This class adds up the reward that a function of the user's gives for each step."""

    def __init__(
        self, function: Callable[[Step], Any], envs: int, on_bad_value: OnBadValue
    ) -> None:
        super().__init__(envs, on_bad_value)
        self._function = function
        self._has_ended_episode = False

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        self._has_ended_episode = True
        return super().finish_episode(env, info)

    def add_step(self, step: VectorStep) -> None:
        values: list[Any] = []
        for env in range(len(step.infos)):
            try:
                values.append(ABSENT if env in step.resetting else self._function(Step(step, env)))
            except Exception as error:
                # A set-up that cannot work is refused at the start, but never stops a long run.
                if isinstance(error, Unavailable) and not self._has_ended_episode:
                    raise
                self.error = f"raised {error!r}"
                values.append(ABSENT)
                self.totals[env] = math.nan
                if self.appeared:
                    self._on_bad_value(env, self.error)
        try:
            numbers = list(map(float, values))
        except NOT_A_NUMBER:
            self._add_each(values)
        else:
            self._add(numbers)


class PartAtEnd(LastInfoValue):
    """This class reads a part that is paid on an episode's last step. It is 0 if it is missing."""

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        if look_up(info, self.key) is ABSENT:
            return 0.0
        return super().finish_episode(env, info)


class FunctionPart(FunctionSum):
    """This class adds up a part of the proxy that a function gives. None counts as 0."""

    def __init__(
        self, name: str, function: Callable[[Step], Any], envs: int, on_bad_value: OnBadValue
    ) -> None:
        super().__init__(partial(_paid_or_computed, name, function), envs, on_bad_value)

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        self._measured = None
        return super().finish_episode(env, info)


def _paid_or_computed(name: str, function: Callable[[Step], Any], step: Step) -> Any:
    """Return a part as a reweighting wrapper has paid it, or else as its function gives it.

    Above such a wrapper, the function would see the new reward in place of the env's own.
    """
    paid = step.info.get(NAMED_PARTS_KEY, ())
    return paid[name] if name in paid else function(step)


def part_sum_of(name: str, source: Source, envs: int, on_bad_value: OnBadValue) -> RewardSum:
    """Return the `RewardSum` that reads the part of the proxy with this name from its source."""
    if isinstance(source, AtEnd):
        return PartAtEnd(source.key, envs, on_bad_value)
    if isinstance(source, str):
        return PartSum(source, envs, on_bad_value)
    return FunctionPart(name, source, envs, on_bad_value)


def sum_of(source: Source | None, envs: int, on_bad_value: OnBadValue) -> RewardSum:
    """Return the `RewardSum` that reads this source. None stands for the env's own reward."""
    if source is None:
        return RewardSum(envs, on_bad_value)
    if isinstance(source, AtEnd):
        return LastInfoValue(source.key, envs, on_bad_value)
    if isinstance(source, str):
        return InfoKeySum(source, envs, on_bad_value)
    return FunctionSum(source, envs, on_bad_value)
