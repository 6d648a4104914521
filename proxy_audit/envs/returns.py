"""This module sums the rewards of a vector env's steps into the returns of each episode."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from proxy_audit.envs.info_keys import flattened
from proxy_audit.envs.part_finder import PartFinder
from proxy_audit.envs.quick_sums import QuickSums
from proxy_audit.envs.rewards import RewardSources, describe
from proxy_audit.envs.sources import Infos, Source, VectorStep
from proxy_audit.envs.sums import (
    InfoKeySum,
    LastInfoValue,
    PartSum,
    RewardSum,
    part_sum_of,
    sum_of,
)
from proxy_audit.errors import AuditError, SetUpError
from proxy_audit.records.episodes import LARGEST_RETURN, Event
from proxy_audit.records.objectives import Objective, Utility
from proxy_audit.records.weights import NAMED_PARTS_KEY, UNEXPLAINED

_ROUNDING = 1e-5
"""The parts explain the proxy if they miss it by less than this share of their size. Vector envs
round their rewards to float32."""

OnBadReward = Callable[[str, int, str], None]
"""This callback reports an unusable reward. It gets its name, the env's index and the problem."""


class MissingSource(SetUpError):
    """This error says that a reward which the user named has never appeared in the env's steps."""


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
        part_names: The names of the proxy's parts, which follow as more are found.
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
        self._part_finder = PartFinder(rewards.parts, has_unexplained=bool(rewards.named_parts))
        self._named_parts = rewards.named_parts
        self._parts = {
            name: part_sum_of(name, source, envs, partial(on_bad_part, name))
            for name, source in rewards.named_parts.items()
        }
        self._add_new_parts()
        self.part_names = self._parts.keys()

        self._may_be_quick = not rewards.need_observations
        self._quick: QuickSums | None = None

    def quick_for(self, infos: Iterable[Mapping[str, Any]]) -> QuickSums | None:
        """Return what adds up a step with these infos faster than `add_step`, if anything can."""
        return None if self._part_finder.may_have_new(infos) else self._quick

    def hand_back(self, ended: list[int] | None = None) -> None:
        """Bring the totals up to date after quick steps, in all envs or in those that `ended`."""
        if self._quick and ended:
            self._quick.hand_back_ended(ended)
        elif self._quick:
            self._quick.hand_back()

    def add_step(self, step: VectorStep) -> None:
        """Add one step of every env to the totals."""
        self.hand_back()
        if self._part_finder.find(step.infos):
            self._add_new_parts()
            if self._quick:
                self._quick = self._new_quick_sums()
        for name, source in self._sums:
            try:
                source.add_step(step)
            except AuditError as error:
                raise AuditError(f"{name} {error}") from None
        for name, part in self._parts.items():
            try:
                part.add_step(step)
            except AuditError as error:
                raise AuditError(f"proxy_parts[{name!r}] {error}") from None
        if not self.all_appeared:
            self._keys_seen.update(path for info in step.infos for path, _ in flattened(info))
            self.all_appeared = all(source.appeared for _, source in self._required())
            if self._may_be_quick and self.all_appeared:
                self._quick = self._new_quick_sums()

    def so_far(self, env: int) -> tuple[float, dict[str, float]]:
        """Return the proxy reward of one env's episode so far: its total, and its parts by name.

        Quick steps are not included until `hand_back` is called.
        """
        parts = {name: part.so_far(env) for name, part in self._parts.items()}
        return self._proxy.so_far(env), parts

    def signals_so_far(self, env: int) -> list[float]:
        """Return the same for each true reward. A utility is 0 until the episode has ended."""
        is_utility = isinstance(self._true, Utility)
        return [0.0 if is_utility else source.so_far(env) for source in self._signals]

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
        if self._named_parts and NAMED_PARTS_KEY not in info:  # A reweighted env reports its own.
            _add_unexplained(episode["parts"], episode["proxy_return"])

    def restart(self, last: Infos) -> None:
        """Set every total to 0 after the envs' reset. `last` has their infos from before it."""
        self.hand_back()
        for source in self._all_sums():
            source.restart(last)

    def part_warnings(self) -> list[str]:
        """Return warnings about parts of the proxy reward that never appeared, or were too many.

        Call this at the end of training, since a part may first appear at any time.
        """
        self.hand_back()
        found = [key for key, part in self._parts.items() if part.appeared]
        return self._part_finder.warnings(found) + [
            f"proxy_parts[{name!r}] recorded nothing: {describe(source)} never appeared."
            for name, source in self._named_parts.items()
            if name not in found
        ]

    def function_error(self) -> str | None:
        """Return what a reward function has raised, if one ever has."""
        return next((f"{name} {x.error}" for name, x in self._required() if x.error), None)

    def require_sources(self) -> None:
        """Raise `MissingSource` if no env has yet given the proxy reward, or the true reward."""
        for name, source in self._required():
            if not source.appeared:
                keys = ", ".join(sorted(map(repr, self._keys_seen))) or "none"
                raise MissingSource(
                    f"{name} {source.error or 'never appeared'}. The info keys seen were: {keys}. "
                    "Name one of them, pass a function of the step, or put RecordTrueReward(env) "
                    "inside each env's shaping wrappers. "
                    "If it is measured only now and then, set the key to None on other episodes."
                )

    def _required(self) -> list[tuple[str, RewardSum]]:
        """Return the sums that have to get a value, with their names in messages.

        A part's key may be rare, but a part's function has to work.
        """
        return self._sums + [
            (f"proxy_parts[{name!r}]", self._parts[name])
            for name, source in self._named_parts.items()
            if callable(source)
        ]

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
        for key in self._part_finder.keys:
            if key not in self._parts:
                self._parts[key] = PartSum(key, self._envs, partial(self._on_bad_part, key))

    def _all_sums(self) -> list[RewardSum]:
        return [source for _, source in self._sums] + list(self._parts.values())

    def _new_quick_sums(self) -> QuickSums:
        by_key = [
            source
            for source in self._all_sums()
            if isinstance(source, InfoKeySum) and not isinstance(source, LastInfoValue)
        ]
        own_reward = self._proxy if type(self._proxy) is RewardSum else None
        return QuickSums(own_reward, by_key, self._envs)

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


def _add_unexplained(parts: dict[str, float | None], proxy: float | None) -> None:
    """Add to an episode's parts what they leave of its proxy return, unless that is nothing."""
    values = [value or 0.0 for value in parts.values()]
    rest = 0.0 if proxy is None else proxy - sum(values)
    if abs(rest) > _ROUNDING * (abs(proxy or 0) + sum(map(abs, values))):
        parts[UNEXPLAINED] = rest if abs(rest) <= LARGEST_RETURN else None
