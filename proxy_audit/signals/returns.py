"""The true and the proxy return of each episode, from the steps of a vector env."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import Record
from proxy_audit.signals.readers import Reader, reader
from proxy_audit.signals.sources import Batch, Source, describe


@dataclass(frozen=True)
class Rewards:
    true: Source
    proxy: Source | None = None

    @property
    def need_observations(self) -> bool:
        return callable(self.true) or callable(self.proxy)


class Returns:
    """`complain` hears of each value that spoils an episode's return."""

    def __init__(self, rewards: Rewards, envs: int, complain: Callable[[str, int], None]) -> None:
        self._complain = complain
        self._sources = {"true_reward": rewards.true, "proxy_reward": rewards.proxy}
        self._readers: dict[str, Reader] = {
            name: reader(source, envs, partial(self._spoilt, name))
            for name, source in self._sources.items()
        }
        self._keys_seen: set[Any] = set()
        self._silent = True

    def _name(self, argument: str) -> str:
        return f"{argument} ({describe(self._sources[argument])})"

    def _spoilt(self, argument: str, env: int, problem: str) -> None:
        self._complain(f"{self._name(argument)} {problem}", env)

    def step(self, batch: Batch) -> None:
        for argument, source in self._readers.items():
            try:
                source.step(batch)
            except AuditError as error:
                raise AuditError(f"{self._name(argument)} {error}") from None
        if self._silent:
            self._keys_seen.update(*batch.infos)
            self._silent = not all(source.appeared for source in self._readers.values())

    def take(self, env: int, info: dict[str, Any]) -> Record:
        return {
            "proxy_return": self._readers["proxy_reward"].take(env, info),
            "true_return": self._readers["true_reward"].take(env, info),
        }

    def restart(self, last: Batch | None) -> None:
        for source in self._readers.values():
            source.restart(last)

    def require_sources(self) -> None:
        """Raise if a source has given nothing so far."""
        for argument, source in self._readers.items():
            if not source.appeared:
                keys = ", ".join(sorted(map(repr, self._keys_seen))) or "none"
                raise AuditError(
                    f"{self._name(argument)} {source.fault or 'never appeared'}. The info keys "
                    f"seen were: {keys}. Name one of them as {argument}=, or put "
                    "RecordTrueReward(env) inside your shaping wrappers. If it is measured only "
                    "now and then, set the key to None on the other episodes."
                )
