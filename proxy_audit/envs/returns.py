"""The returns of each episode, from the steps of a vector env."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import add, itemgetter
from typing import Any

from proxy_audit.envs.info_keys import ABSENT, NOT_A_NUMBER, as_number, flattened, look_up
from proxy_audit.envs.part_finder import PartFinder
from proxy_audit.envs.rewards import RewardSources, describe
from proxy_audit.envs.sources import (
    EPISODE_SUFFIX,
    TOTAL_SUFFIX,
    AtEnd,
    Infos,
    Source,
    Step,
    VectorStep,
)
from proxy_audit.errors import AuditError, SetUpError
from proxy_audit.records.episodes import LARGEST_RETURN, Event
from proxy_audit.records.objectives import Objective, Utility

MOST_BUFFERED = 256


class MissingSource(SetUpError):
    """The env does not give a reward that the user named."""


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


class EpisodeReturns:
    """Sums the proxy, the true reward and the parts, for the episode under way in each env."""

    def __init__(
        self,
        rewards: RewardSources,
        envs: int,
        on_bad_value: Callable[[int, str], None],
        on_bad_part: Callable[[str, int, str], None] = lambda key, env, problem: None,
    ) -> None:
        self._true = rewards.true
        self._envs = envs
        self._on_bad_value = on_bad_value
        sources = [("proxy_reward", rewards.proxy), *(("true_reward", s) for s in rewards.signals)]
        self._sums: list[tuple[str, RewardSum]] = []
        for argument, source in sources:
            name = f"{argument} ({describe(source)})"
            self._sums.append((name, sum_of(source, envs, partial(self._report, name))))
        self._proxy, *self._signals = (source for _, source in self._sums)
        self._part_finder = PartFinder(rewards.parts)
        self._on_bad_part = on_bad_part
        self._parts: dict[str, PartSum] = {}
        self._add_new_parts()
        self._keys_seen: set[str] = set()
        self.all_appeared = False
        self._may_buffer = not rewards.need_observations
        self._buffered: list[list[float]] = []
        self._getters: list[Any] | None = None
        self._buffered_sums: list[RewardSum | None] = []
        """Those of a buffered row: the env's reward, if it is the proxy, and then each key."""

    def part_warnings(self) -> list[str]:
        """Return what was wrong with the parts. Call it last, as a part may appear at any time."""
        found = [key for key, part in self._parts.items() if part.appeared]
        return self._part_finder.warnings(found)

    def _add_new_parts(self) -> None:
        for key in self._part_finder.keys[len(self._parts) :]:
            self._parts[key] = PartSum(key, self._envs, partial(self._on_bad_part, key))

    def _report(self, name: str, env: int, problem: str) -> None:
        self._on_bad_value(env, f"{name} {problem}")

    def buffer_step(self, rewards: list[float], infos: Infos) -> bool:
        """Note a step on which no episode ended, or return False if it needs `add_step`.

        Between two steps training empties the processor's caches, so a step costs in proportion
        to the code that it touches. This copies the numbers and leaves the rest for later.
        """
        getters = self._getters
        buffered = self._buffered
        if (
            getters is None
            or len(buffered) == MOST_BUFFERED
            or self._part_finder.may_have_new(infos)
        ):
            return False
        try:
            row = rewards[:]
            for getter in getters:
                row += map(float, map(getter, infos))
        except NOT_A_NUMBER:
            return False
        if abs(sum(row)) <= LARGEST_RETURN:
            buffered.append(row)
            return True
        return False

    def _begin_buffering(self) -> None:
        sums = [source for _, source in (*self._sums, *self._parts.items())]
        by_key = [source for source in sums if type(source) in (InfoKeySum, PartSum)]
        self._getters = [itemgetter(source.key) for source in by_key]  # type: ignore[attr-defined]
        self._buffered_sums = [self._proxy if type(self._proxy) is RewardSum else None, *by_key]

    def add_buffered(self) -> None:
        if self._buffered:
            columns = list(zip(*self._buffered, strict=True))
            envs = self._envs
            for index, source in enumerate(self._buffered_sums):
                if source:
                    source.add_buffered(columns[index * envs : (index + 1) * envs])
            self._buffered.clear()

    def add_step(self, step: VectorStep) -> None:
        self.add_buffered()
        if self._part_finder.find(step.infos):
            self._add_new_parts()
            if self._getters is not None:
                self._begin_buffering()
        try:
            for name, source in self._sums:  # noqa: B007
                source.add_step(step)
            for name, source in self._parts.items():  # noqa: B007
                source.add_step(step)
        except AuditError as error:
            raise AuditError(f"{name} {error}") from None
        if not self.all_appeared:
            self._keys_seen.update(path for info in step.infos for path, _ in flattened(info))
            self.all_appeared = all(source.appeared for _, source in self._sums)
            if self._may_buffer and self.all_appeared:
                self._begin_buffering()

    def so_far(self, env: int) -> tuple[float, dict[str, float]]:
        """The proxy and its parts, in the episode under way."""
        return self._proxy.so_far(env), {name: x.so_far(env) for name, x in self._parts.items()}

    def finish_episode(self, env: int, info: dict[str, Any], episode: Event) -> None:
        """Adds its returns to `episode`."""
        episode["proxy_return"] = self._proxy.finish_episode(env, info)
        signals = []
        for source in self._signals:
            signals.append(source.finish_episode(env, info))
        true = None if None in signals or not signals else signals[-1]
        if true is not None and isinstance(self._true, Utility):
            true = self._utility(self._true, true, env)
        episode["true_return"] = true
        if isinstance(self._true, Objective):
            episode["signals"] = signals
        if self._parts:
            episode["parts"] = {k: x.finish_episode(env, info) for k, x in self._parts.items()}

    def _utility(self, utility: Utility, value: float, env: int) -> float | None:
        result = utility.of(value)
        if math.isnan(result) or abs(result) > LARGEST_RETURN:
            # Leaving these out would hide the very episodes that a risk-averse user cares about.
            raise AuditError(
                f"The {utility.kind} utility is undefined, or overflows, at the return {value:g} "
                f"of env {env}. Shift the reward, lower the risk, or choose another utility."
            )
        return result

    def restart(self, last: Infos) -> None:
        self._buffered.clear()
        for _, source in (*self._sums, *self._parts.items()):
            source.restart(last)

    def require_sources(self) -> None:
        """Raise if a source has given nothing so far."""
        for name, source in self._sums:
            if not source.appeared:
                keys = ", ".join(sorted(map(repr, self._keys_seen))) or "none"
                raise MissingSource(
                    f"{name} {source.error or 'never appeared'}. The info keys seen were: {keys}. "
                    "Name one of them, pass a function of the step, or put RecordTrueReward(env) "
                    "inside each env's shaping wrappers. "
                    "If it is measured only now and then, set the key to None on other episodes."
                )
