"""What an adapter may supply, so that the audit can keep policies and test them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from proxy_audit.envs.filming import Film
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes, Event
from proxy_audit.records.policies import Snapshot

ActionMode = Literal["deterministic", "stochastic", "exploring"]
"""A policy is served in one of the first two. The last adds the action noise of training."""


def served_mode(deterministic: bool) -> ActionMode:
    return "deterministic" if deterministic else "stochastic"


@dataclass(frozen=True, eq=False)
class EpisodeTrace:
    """One fresh episode, step by step."""

    episode: Event
    totals: list[tuple[float, dict[str, float]]]
    """Of the proxy and of its parts, at the start and after each step."""
    film: Callable[[], Film]
    """Raises an `AuditError` that says why there is none."""


class PolicyPlayer(Protocol):
    """Plays saved policies on fresh episodes. Equal seeds must give equal conditions."""

    def play(self, snapshot: Snapshot, first_seed: int, count: int, mode: ActionMode) -> Episodes:
        """One episode for each seed from `first_seed` on: `count` of them, or more."""

    def trace(self, snapshot: Snapshot, seed: int) -> EpisodeTrace | None:
        """One episode as the policy explores. None if the player does not see single steps."""


class GatePlayer(PolicyPlayer, Protocol):
    """A player that also lets the gate test its env."""

    def fits(self, snapshot: Snapshot) -> bool:
        """Whether the env has the spaces that this policy was trained on."""

    def has_fixed_seed(self) -> bool:
        """Whether the env is known to put a seed of its own in place of the given one."""

    def observations_differ(self, snapshot: Snapshot, first_seed: int) -> bool:
        """Between the episodes of some seeds, if the policy acts deterministically."""


class FreshEpisodes:
    """One snapshot's episodes on consecutive seeds, played only as far as they are asked for.

    New ones are charged to `allowance`, and added to `batches`, which may hold earlier ones.
    """

    def __init__(
        self,
        player: PolicyPlayer,
        snapshot: Snapshot,
        first_seed: int,
        mode: ActionMode,
        allowance: Allowance | None = None,
        batches: list[Episodes] | None = None,
    ) -> None:
        self.snapshot = snapshot
        self.first_seed = first_seed
        self.mode = mode
        self._player = player
        self._allowance = allowance
        self._batches = [] if batches is None else batches

    @property
    def played(self) -> int:
        return sum(map(len, self._batches))

    def first(self, count: int) -> Floats:
        """The returns of the first `count` episodes."""
        if (played := self.played) < count:
            seed = self.first_seed + played
            self._batches.append(self._player.play(self.snapshot, seed, count - played, self.mode))
            if self._allowance:
                self._allowance.spend(self._batches[-1])
        return np.concatenate([batch.returns for batch in self._batches])[:count]

    def mean_parts(self, start: int, end: int) -> dict[str, float]:
        """Over some episodes that were played. A batch need not have met every part."""
        totals: dict[str, float] = defaultdict(float)
        before = 0
        for batch in self._batches:
            for name, values in batch[max(start - before, 0) : max(end - before, 0)].parts.items():
                totals[name] += float(values.sum())
            before += len(batch)
        return {name: total / (end - start) for name, total in totals.items()}
