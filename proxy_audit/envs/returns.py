"""The returns of each episode, from the steps of a vector env."""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

from proxy_audit.envs.info_keys import NOT_A_NUMBER, flattened
from proxy_audit.envs.part_finder import PartFinder
from proxy_audit.envs.rewards import RewardSources, describe
from proxy_audit.envs.sources import Infos, VectorStep
from proxy_audit.envs.sums import InfoKeySum, PartSum, RewardSum, sum_of
from proxy_audit.errors import AuditError, SetUpError
from proxy_audit.records.episodes import LARGEST_RETURN, Event
from proxy_audit.records.objectives import Objective, Utility

MOST_BUFFERED = 256


class MissingSource(SetUpError):
    """The env does not give a reward that the user named."""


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
        self.part_finder = PartFinder(rewards.parts, envs, on_bad_part)
        self._parts = self.part_finder.sums
        self._keys_seen: set[str] = set()
        self.all_appeared = False
        self._may_buffer = not rewards.need_observations
        self._buffered: list[list[float]] = []
        self._getters: list[Any] | None = None
        self._buffered_sums: list[RewardSum | None] = []
        """Those of a buffered row: the env's reward, if it is the proxy, and then each key."""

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
            or self.part_finder.may_have_new(infos)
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
        if self.part_finder.find(step.infos) and self._getters is not None:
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
