"""This module sums the rewards of a vector env's steps into the returns of each episode.

Other modules use `EpisodeReturns`, the last class here. It has one `RewardSum` for each reward.
"""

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
    Unavailable,
    VectorStep,
)
from proxy_audit.errors import AuditError, SetUpError
from proxy_audit.records.episodes import LARGEST_RETURN, Event
from proxy_audit.records.objectives import Objective, Utility

MOST_BUFFERED = 256
"""The rewards of at most this many steps are set aside before they are added to the totals."""

OnBadValue = Callable[[int, str], None]
"""This callback reports an unusable reward. It gets the env's index, and what was wrong."""
OnBadReward = Callable[[str, int, str], None]
"""This callback reports an unusable reward. It gets its name, the env's index and the problem."""


class MissingSource(SetUpError):
    """This error says that a reward which the user named has never appeared in the env's steps."""


class RewardSum:
    """A `RewardSum` adds up the env's own reward, for the episode under way in each env.

    Its subclasses add up rewards from an `info` key or from a user's function.

    Attributes:
        appeared: Whether any env has ever given this reward. A value of None counts too.
        error: A description of the last exception from the user's reward function, or None.
    """

    def __init__(self, envs: int, on_bad_value: OnBadValue) -> None:
        self.appeared = False
        self.error: str | None = None
        self._on_bad_value = on_bad_value
        self._totals = [0.0] * envs
        # This says which episodes have had a value. None means all, and saves work on each step.
        self._measured: list[bool] | None = None

    def add_step(self, step: VectorStep) -> None:
        self._add(step.rewards)

    def so_far(self, env: int) -> float:
        return self._totals[env]

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | None:
        """Return the total of the episode that has ended in `env`, and begin the next at 0.

        The total is None if the episode had no value of this reward, or had an unusable one.
        """
        total = self._totals[env]
        self._totals[env] = 0.0
        if self._measured is None:
            self._measured = [True] * len(self._totals)
        measured = self._measured[env]
        self._measured[env] = False
        return total if measured and abs(total) <= LARGEST_RETURN else None

    def restart(self, last: Infos) -> None:
        """Set every total to 0 after the envs' reset. `last` has their infos from before it."""
        self._totals = [0.0] * len(self._totals)
        self._measured = [False] * len(self._totals)

    def add_buffered(self, values: Sequence[Sequence[float]]) -> None:
        """Add several steps at once. `values` holds a sequence of finite rewards for each env."""
        self._totals = list(map(sum, values, self._totals))
        self._measured = None
        self.appeared = True

    def _add(self, values: list[float]) -> None:
        """Add one step on which every env gave a float."""
        if not abs(sum(values)) <= LARGEST_RETURN:
            values = [self._number(env, value) for env, value in enumerate(values)]
        self._totals = list(map(add, self._totals, values))
        self._measured = None
        self.appeared = True

    def _add_each(self, values: list[Any]) -> None:
        """Add one step on which some envs may have given no value, or one that is no float."""
        if self._measured is None:
            self._measured = [self.appeared] * len(values)
        for env, value in enumerate(values):
            if value is not ABSENT and value is not None:
                self._totals[env] += self._number(env, value)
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
    """Return the `RewardSum` that reads this source. None stands for the env's own reward."""
    if source is None:
        return RewardSum(envs, on_bad_value)
    if isinstance(source, AtEnd):
        return LastInfoValue(source.key, envs, on_bad_value)
    if isinstance(source, str):
        return InfoKeySum(source, envs, on_bad_value)
    return FunctionSum(source, envs, on_bad_value)


class EpisodeReturns:
    """This class sums the proxy reward, its named parts and the true reward, for each env.

    Args:
        rewards: Where each reward is read from.
        envs: The number of envs.
        on_bad_value: A function that is called when a reward is unusable, such as NaN. It gets
            "proxy_reward" or "true_reward", the env's index, and a description of the problem.
        on_bad_part: The same for an unusable part of the proxy reward. It gets the part's `info`
            key first.

    Attributes:
        all_appeared: Whether the envs have given the proxy and the true reward at least once.
    """

    def __init__(
        self,
        rewards: RewardSources,
        envs: int,
        on_bad_value: OnBadReward,
        on_bad_part: OnBadReward = lambda key, env, problem: None,
    ) -> None:
        self.all_appeared = False
        self._true = rewards.true
        self._envs = envs
        self._on_bad_value = on_bad_value
        self._on_bad_part = on_bad_part
        self._keys_seen: set[str] = set()

        self._sums: list[tuple[str, RewardSum]] = []
        self._proxy = self._add_sum("proxy_reward", rewards.proxy)
        self._signals = [self._add_sum("true_reward", source) for source in rewards.signals]
        self._part_finder = PartFinder(rewards.parts)
        self._parts: dict[str, PartSum] = {}
        self._add_new_parts()

        # A buffered row has the env's own reward for every env, and then each key for every env.
        self._may_buffer = not rewards.need_observations
        self._buffered: list[list[float]] = []
        self._getters: list[Any] | None = None
        self._buffered_sums: list[RewardSum | None] = []

    def buffer_step(self, rewards: list[float], infos: Infos) -> bool:
        """Store the rewards of a step on which no episode ended, to be summed later.

        Return False if that is not possible, in which case the caller must use `add_step`.

        This is the fast path. Training empties the processor's caches between steps, so a step is
        faster the less code it runs.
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

    def add_buffered(self) -> None:
        """Add the steps that `buffer_step` has set aside to the totals."""
        if self._buffered:
            columns = list(zip(*self._buffered, strict=True))
            envs = self._envs
            for index, source in enumerate(self._buffered_sums):
                if source:
                    source.add_buffered(columns[index * envs : (index + 1) * envs])
            self._buffered.clear()

    def add_step(self, step: VectorStep) -> None:
        """Add one step of every env to the totals, after any steps that were set aside."""
        self.add_buffered()
        if self._part_finder.find(step.infos):
            self._add_new_parts()
            if self._getters is not None:
                self._begin_buffering()
        for name, source in self._sums:
            try:
                source.add_step(step)
            except AuditError as error:
                raise AuditError(f"{name} {error}") from None
        for part in self._parts.values():
            part.add_step(step)
        if not self.all_appeared:
            self._keys_seen.update(path for info in step.infos for path, _ in flattened(info))
            self.all_appeared = all(source.appeared for _, source in self._sums)
            if self._may_buffer and self.all_appeared:
                self._begin_buffering()

    def so_far(self, env: int) -> tuple[float, dict[str, float]]:
        """Return the proxy reward of one env's episode so far: its total, and its parts by name.

        Steps that `buffer_step` has set aside are not included until `add_buffered` is called.
        """
        parts = {name: part.so_far(env) for name, part in self._parts.items()}
        return self._proxy.so_far(env), parts

    def finish_episode(self, env: int, info: dict[str, Any], episode: Event) -> None:
        """Write the returns of the episode that has ended in `env` into the dict `episode`.

        That env's totals then start again at 0.
        """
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

    def restart(self, last: Infos) -> None:
        """Set every total to 0 after the envs' reset. `last` has their infos from before it."""
        self._buffered.clear()
        for source in self._all_sums():
            source.restart(last)

    def part_warnings(self) -> list[str]:
        """Return warnings about parts of the proxy reward that never appeared, or were too many.

        Call this at the end of training, since a part may first appear at any time.
        """
        found = [key for key, part in self._parts.items() if part.appeared]
        return self._part_finder.warnings(found)

    def require_sources(self) -> None:
        """Raise `MissingSource` if no env has yet given the proxy reward, or the true reward."""
        for name, source in self._sums:
            if not source.appeared:
                keys = ", ".join(sorted(map(repr, self._keys_seen))) or "none"
                raise MissingSource(
                    f"{name} {source.error or 'never appeared'}. The info keys seen were: {keys}. "
                    "Name one of them, pass a function of the step, or put RecordTrueReward(env) "
                    "inside each env's shaping wrappers. "
                    "If it is measured only now and then, set the key to None on other episodes."
                )

    def _add_sum(self, argument: str, source: Source | None) -> RewardSum:
        """Create and return the `RewardSum` for `source`.

        `argument` is "proxy_reward" or "true_reward", and names the reward in messages.
        """
        name = f"{argument} ({describe(source)})"

        def report(env: int, problem: str) -> None:
            self._on_bad_value(argument, env, f"{name} {problem}")

        total = sum_of(source, self._envs, report)
        self._sums.append((name, total))
        return total

    def _add_new_parts(self) -> None:
        for key in self._part_finder.keys[len(self._parts) :]:
            self._parts[key] = PartSum(key, self._envs, partial(self._on_bad_part, key))

    def _all_sums(self) -> list[RewardSum]:
        return [source for _, source in self._sums] + list(self._parts.values())

    def _begin_buffering(self) -> None:
        """Tell `buffer_step` which `info` keys to copy, and note which sums they belong to."""
        by_key = [
            source
            for source in self._all_sums()
            if isinstance(source, InfoKeySum) and not isinstance(source, LastInfoValue)
        ]
        self._getters = [itemgetter(source.key) for source in by_key]
        own_reward = self._proxy if type(self._proxy) is RewardSum else None
        self._buffered_sums = [own_reward, *by_key]

    def _utility(self, utility: Utility, value: float, env: int) -> float | None:
        """Apply the user's `Utility` to a true return. Raise if the result is NaN or too large."""
        result = utility.of(value)
        if math.isnan(result) or abs(result) > LARGEST_RETURN:
            # Leaving these out would hide the very episodes that a risk-averse user cares about.
            raise AuditError(
                f"The {utility.kind} utility is undefined, or overflows, at the return {value:g} "
                f"of env {env}. Shift the reward, lower the risk, or choose another utility."
            )
        return result
