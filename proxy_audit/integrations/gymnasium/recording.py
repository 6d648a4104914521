"""Whole episodes, for a true return that is judged afterwards."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.sources import Step
from proxy_audit.records.settings import number, whole

LONGEST_TAPE = 100_000


@dataclass(frozen=True)
class RecordedEpisode:
    """What a judge receives. Observations are raw, and one more than the actions."""

    observations: Any
    actions: Any
    rewards: Any
    infos: list[dict[str, Any]]
    truncated: bool


class Labels:
    """A true return that is costly, so measured for a random few episodes.

    `judge` maps a `RecordedEpisode` to its true return, in a worker process. Without one the
    episodes queue up for `proxy-audit label`. Give the budget as a `share` of the episodes or as
    a `count`. A call that takes over `timeout` seconds loses its label.
    """

    def __init__(
        self,
        judge: Callable[[RecordedEpisode], float] | None = None,
        *,
        share: float | None = None,
        count: int | None = None,
        timeout: float = 60.0,
    ) -> None:
        if (share is None) == (count is None):
            raise AuditError("Give Labels a budget: either share= or count=.")
        if judge is not None and not callable(judge):
            raise AuditError(f"judge must be a function of the episode, not {judge!r}.")
        self.judge, self.timeout = judge, number("timeout", timeout, 0.001)
        self.share = None if share is None else number("share", share, 1e-9, 1)
        self.count = None if count is None else whole("count", count, 1)


class Tape:
    """Copies what it is given, because envs reuse their buffers."""

    def __init__(self) -> None:
        self._observations: list[Any] = []
        self._steps: list[tuple[Any, float, dict[str, Any]]] = []

    @property
    def overflowed(self) -> bool:
        return len(self._steps) >= LONGEST_TAPE

    def add(self, step: Step) -> None:
        if not self.overflowed:
            seen = [step.next_obs] if self._steps else [step.obs, step.next_obs]
            self._observations += copy.deepcopy(seen)
            info = {key: v for key, v in step.info.items() if key != "terminal_observation"}
            self._steps.append((np.array(step.action), step.reward, copy.deepcopy(info)))

    def episode(self) -> RecordedEpisode:
        actions, rewards, infos = zip(*self._steps, strict=True)
        seen = self._observations
        observations: Any = (
            {key: np.array([obs[key] for obs in seen]) for key in seen[0]}
            if isinstance(seen[0], dict)
            else np.array(seen)
        )
        truncated = bool(infos[-1].get("TimeLimit.truncated"))
        return RecordedEpisode(
            observations, np.array(actions), np.array(rewards), list(infos), truncated
        )
