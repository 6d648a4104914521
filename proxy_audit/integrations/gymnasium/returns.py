"""The returns of each episode, from the steps of a vector env."""

import math
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from numbers import Real
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.accumulators import (
    NOT_A_NUMBER,
    Infos,
    KeyReader,
    Reader,
    reader,
)
from proxy_audit.integrations.gymnasium.rewards import Rewards, describe
from proxy_audit.integrations.gymnasium.sources import EPISODE_SUFFIX, TOTAL_SUFFIX, Batch
from proxy_audit.records.episodes import LARGEST_RETURN, Record
from proxy_audit.records.objectives import Objective, Utility

MOST_PARTS = 16
MOST_SKIMMED = 256


class Returns:
    """`complain` hears of each value that spoils an episode's return, and of its env."""

    def __init__(
        self,
        rewards: Rewards,
        envs: int,
        complain: Callable[[str, int], None],
        parts: Sequence[str] = (),
    ) -> None:
        self._true, self._envs, self._complain = rewards.true, envs, complain
        sources = [("proxy_reward", rewards.proxy), *(("true_reward", s) for s in rewards.signals)]
        self._readers: list[tuple[str, Reader]] = []
        for argument, source in sources:
            name = f"{argument} ({describe(source)})"
            self._readers.append((name, reader(source, envs, partial(self._spoilt, name))))
        self._patterns = [part for part in parts if "*" in part]
        self._parts: dict[str, Reader] = {}
        self._add_parts([part for part in parts if "*" not in part])
        self._keys_seen: set[Any] = set()
        self.all_appeared, self._may_skim = False, not rewards.need_observations
        self._skimmed: list[list[float]] = []
        self._skimmed_keys: list[str] | None = None
        self._skimmed_readers: list[Reader] = []

    def _spoilt(self, name: str, env: int, problem: str) -> None:
        self._complain(f"{name} {problem}", env)

    def _add_parts(self, keys: list[str]) -> None:
        for key in keys[: MOST_PARTS - len(self._parts)]:
            self._parts[key] = KeyReader(key, self._envs, lambda *_: None)

    def _find_parts(self, info: dict[str, Any]) -> None:
        patterns, self._patterns = self._patterns, []
        numeric = (str(key) for key, value in info.items() if isinstance(value, Real))
        own = (key for key in numeric if not key.endswith((TOTAL_SUFFIX, EPISODE_SUFFIX)))
        self._add_parts([key for key in own if any(fnmatchcase(key, p) for p in patterns)])

    def skim(self, rewards: list[float], infos: Infos) -> bool:
        """Note a step on which no episode ended, or return False if it needs `step`.

        Between two steps training empties the processor's caches, so a step costs in proportion
        to the code that it touches. This copies the numbers and leaves the rest for later.
        """
        keys, skimmed = self._skimmed_keys, self._skimmed
        if keys is None or len(skimmed) == MOST_SKIMMED:
            return False
        try:
            row = [float(info[key]) for key in keys for info in infos] + rewards
        except NOT_A_NUMBER:
            return False
        if abs(sum(row)) <= LARGEST_RETURN:
            skimmed.append(row)
            return True
        return False

    def _begin_skimming(self) -> None:
        readers = [source for _, source in (*self._readers, *self._parts.items())]
        by_key = [source for source in readers if type(source) is KeyReader]
        self._skimmed_keys = [source.key for source in by_key]
        self._skimmed_readers = [*by_key, *(source for source in readers if type(source) is Reader)]

    def _add_skimmed(self) -> None:
        columns, envs = list(zip(*self._skimmed, strict=True)), self._envs
        for index, source in enumerate(self._skimmed_readers):
            source.add_steps(columns[index * envs : (index + 1) * envs])
        self._skimmed.clear()

    def step(self, batch: Batch) -> None:
        if self._skimmed:
            self._add_skimmed()
        if self._patterns:
            self._find_parts(batch.infos[0])
        try:
            for name, source in self._readers:  # noqa: B007
                source.step(batch)
            for name, source in self._parts.items():  # noqa: B007
                source.step(batch)
        except AuditError as error:
            raise AuditError(f"{name} {error}") from None
        if not self.all_appeared:
            self._keys_seen.update(*batch.infos)
            self.all_appeared = all(source.appeared for _, source in self._readers)
            if self._may_skim and self.all_appeared:
                self._begin_skimming()

    def take(self, env: int, info: dict[str, Any]) -> Record:
        proxy, *signals = [source.take(env, info) for _, source in self._readers]
        true = None if None in signals or not signals else signals[-1]
        if true is not None and isinstance(self._true, Utility):
            true = self._utility(self._true, true, env)
        episode: Record = {"proxy_return": proxy, "true_return": true}
        if isinstance(self._true, Objective):
            episode["signals"] = signals
        if self._parts:
            episode["parts"] = {key: part.take(env, info) for key, part in self._parts.items()}
        return episode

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
        self._skimmed.clear()
        for _, source in (*self._readers, *self._parts.items()):
            source.restart(last)

    def require_sources(self) -> None:
        """Raise if a source has given nothing so far."""
        for name, source in self._readers:
            if not source.appeared:
                keys = ", ".join(sorted(map(repr, self._keys_seen))) or "none"
                raise AuditError(
                    f"{name} {source.fault or 'never appeared'}. The info keys seen were: {keys}. "
                    "Name one of them, or put RecordTrueReward(env) inside your shaping wrappers. "
                    "If it is measured only now and then, set the key to None on other episodes."
                )
