"""Running totals of one source, an accumulator for each env.

They run on every step, where plain lists beat NumPy at the usual numbers of envs.
"""

import math
from collections.abc import Callable, Sequence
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
    VectorStep,
)
from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import LARGEST_RETURN

OnBadValue = Callable[[int, str], None]
"""Called with the env, and what was wrong with its value."""


class RewardSum:
    """Sums the env's own reward. Subclasses sum something else."""

    def __init__(self, envs: int, on_bad_value: OnBadValue) -> None:
        self.appeared = False
        """Whether the source has ever answered, if only with None."""
        self.error: str | None = None
        self._on_bad_value = on_bad_value
        self._totals = [0.0] * envs
        self._measured: list[bool] | None = None  # None while every env has had a value

    def add_step(self, step: VectorStep) -> None:
        self._add(step.rewards)

    def so_far(self, env: int) -> float:
        return self._totals[env]

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        """The episode's return. None if it was not measured, or had a bad value."""
        total = self._totals[env]
        self._totals[env] = 0.0
        if self._measured is None:
            self._measured = [True] * len(self._totals)
        measured = self._measured[env]
        self._measured[env] = False
        return total if measured and abs(total) <= LARGEST_RETURN else None

    def restart(self, last: Infos) -> None:
        """The envs were reset with no done signal."""
        self._totals = [0.0] * len(self._totals)
        self._measured = [False] * len(self._totals)

    def add_buffered(self, values: Sequence[Sequence[float]]) -> None:
        """Several finite numbers for every env."""
        self._totals = list(map(sum, values, self._totals))
        self._measured = None
        self.appeared = True

    def _add(self, values: list[float]) -> None:
        """A number for every env."""
        if not abs(sum(values)) <= LARGEST_RETURN:
            values = [self._number(env, value) for env, value in enumerate(values)]
        self._totals = list(map(add, self._totals, values))
        self._measured = None
        self.appeared = True

    def _add_each(self, values: list[Any]) -> None:
        if self._measured is None:
            self._measured = [self.appeared] * len(values)
        for env, value in enumerate(values):
            if value is not ABSENT and value is not None:
                self._totals[env] += self._number(env, value)
                self._measured[env] = True
        self.appeared = self.appeared or any(value is not ABSENT for value in values)

    def _number(self, env: int, value: Any) -> float:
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
    """Sums an `info` key, which may be written in any way that `look_up` takes."""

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
        if (carried := self._carried(env, info)) is None:
            return summed
        if summed is not None and not abs(carried) <= LARGEST_RETURN:
            self._on_bad_value(env, f"adds up to {carried}")
        return carried if summed is not None and abs(carried) <= LARGEST_RETURN else None

    def restart(self, last: Infos) -> None:
        super().restart(last)
        for env, info in enumerate(last):
            self._carried(env, info)

    def _carried(self, env: int, info: dict[str, Any]) -> float | None:
        """RecordTrueReward's total, less what earlier lives of the same game were given."""
        if (episode := look_up(info, self._episode_key)) is ABSENT:
            return None
        if (total := look_up(info, self._total_key)) is ABSENT:
            return None
        total = float(total)
        (earlier, counted) = self._counted[env]
        self._counted[env] = (episode, total)
        return total - counted if earlier == episode else total


class PartSum(InfoKeySum):
    """A part of the proxy, which pays 0 where it is absent. A bad value never stops training."""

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
    def __init__(
        self, function: Callable[[Step], Any], envs: int, on_bad_value: OnBadValue
    ) -> None:
        super().__init__(envs, on_bad_value)
        self._function = function

    def add_step(self, step: VectorStep) -> None:
        values: list[Any] = []
        for env in range(len(step.infos)):
            try:
                values.append(ABSENT if env in step.resetting else self._function(Step(step, env)))
            except Exception as error:
                self.error = f"raised {error!r}"
                values.append(ABSENT)
                self._totals[env] = math.nan
                if self.appeared:
                    self._on_bad_value(env, self.error)
        try:
            numbers = list(map(float, values))
        except NOT_A_NUMBER:
            self._add_each(values)
        else:
            self._add(numbers)


def sum_of(source: Source | None, envs: int, on_bad_value: OnBadValue) -> RewardSum:
    if source is None:
        return RewardSum(envs, on_bad_value)
    if isinstance(source, AtEnd):
        return LastInfoValue(source.key, envs, on_bad_value)
    if isinstance(source, str):
        return InfoKeySum(source, envs, on_bad_value)
    return FunctionSum(source, envs, on_bad_value)
