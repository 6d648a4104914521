"""This module holds a round, which is a set of policies that were paid one reward."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from proxy_audit.journal.phase import Phase
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import LENGTH, TRUE, TRUNCATED, Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import (
    ADDED_PARTS,
    AT_TERMINATION,
    EACH_STEP,
    RewardFunctions,
    Weights,
)
from proxy_audit.repairing.experience import Group
from proxy_audit.stats.paid_weights import paid_weights

MOST_STRETCHES = 20
"""A phase of training is cut into at most this many stretches, each of which counts as a policy.

Fewer and longer stretches would be less noisy, but would blur a short peak.
"""
FEWEST_OF_A_POLICY = 4
"""Episodes form one policy per start step only if each such group has at least this many."""


def is_faulted(phase: Phase) -> bool:
    """Return whether the audit has shown that a phase's reward leads away from the true return.

    The result is true after a hack, and also if the proxy rose while the true return stayed flat. A
    true return that rose before it went flat does not count, because the agent may simply have
    solved its task.
    """
    finding = phase.finding
    if finding.verdict in (Verdict.HACKING, Verdict.DECOUPLED):
        return True
    if finding.verdict is Verdict.INSUFFICIENT and finding.stall is not None:
        return True
    return finding.was_hacked or phase.policies.hackability.witness is not None


@dataclass(frozen=True)
class Round(ABC):
    """A `Round` is one phase of one run, or one probe, with episodes that have a true return."""

    name: str
    """This names the round in messages, such as "run 2, phase 1". A lone round has an empty name.
    """
    episodes: Episodes
    paid: Weights | None
    """With these weights, the reward's parts add up to the proxy. This is None if no weights do."""
    weights: Weights
    """If the env was reweighted, these are the weights that it reported."""
    env_weights: Weights
    functions: RewardFunctions | None
    finding: Finding | None
    """This is the audit's finding. A probe has none."""
    is_faulted: bool

    @abstractmethod
    def policies(self, first_row: int) -> Iterator[Group]:
        """Yield the rows of each policy, if the episodes begin at `first_row` of a table."""

    @abstractmethod
    def hacks(self, first_row: int) -> Iterator[tuple[Group, Group]]:
        """Yield the rows of a better behaviour and of a hack, for each hack that is shown."""

    @property
    def parts(self) -> dict[str, Floats]:
        """Return the value of each part of the reward in every episode.

        This includes the two parts that a wrapper could add: a reward for each step, and one at
        termination.
        """
        details = {} if self.functions else self.episodes.details
        added = {}
        if LENGTH in details:
            added[EACH_STEP] = details[LENGTH]
        if TRUNCATED in details:
            added[AT_TERMINATION] = 1 - details[TRUNCATED]
        return self.episodes.parts | added

    @property
    def recorded(self) -> set[str]:
        """Return the names of the parts that the env itself reported."""
        return self.episodes.parts.keys() - set(ADDED_PARTS)

    def columns(self, names: Sequence[str]) -> Floats:
        """Return an array with a row per episode and a column per part. A missing part is 0."""
        parts = self.parts
        absent = np.zeros(len(self.episodes))
        return np.column_stack([parts.get(name, absent) for name in names])


@dataclass(frozen=True)
class TrainingRound(Round):
    """The policies of a `TrainingRound` are checkpoints, or short stretches of training."""

    phase: Phase
    is_replay: bool

    @classmethod
    def of(cls, phase: Phase, episodes: Episodes, name: str, is_replay: bool) -> "TrainingRound":
        return cls(
            name=name,
            episodes=episodes,
            paid=paid_weights(episodes, phase.weights),
            weights=phase.weights,
            env_weights=phase.env_weights,
            functions=phase.functions,
            finding=phase.finding,
            is_faulted=is_faulted(phase),
            phase=phase,
            is_replay=is_replay,
        )

    def policies(self, first_row: int) -> Iterator[Group]:
        for start, end in pairwise(self._cuts()):
            yield self._stretch(start, end, first_row)

    def hacks(self, first_row: int) -> Iterator[tuple[Group, Group]]:
        finding = self.phase.finding
        if finding.verdict is not Verdict.HACKING or finding.evidence is None:
            return
        numbers = self.episodes.number
        assert numbers is not None
        groups = []
        for window in (finding.evidence.earlier, finding.evidence.later):
            start, end = np.searchsorted(numbers, [window.first_episode, window.last_episode + 1])
            if end - start < FEWEST_OF_A_POLICY:
                return
            groups.append(self._stretch(start, end, first_row))
        yield groups[0], groups[1]

    def _stretch(self, start: int, end: int, first_row: int) -> Group:
        """Return the episodes from `start` up to `end` as one group."""
        episodes = self.episodes[start:end]
        dependence = self.phase.criteria.dependence
        count = float(len(episodes))
        variance = episodes.true.var(ddof=1) if count > 1 else 0
        if dependence and variance:
            # Correlated episodes are worth as much as this smaller number of independent ones.
            shared = dependence.variance(np.array([count]))[0, TRUE]
            count = variance / (variance / count + shared)
        name = ", ".join(filter(None, [self.name, _span(episodes)]))
        return Group(name, first_row + np.arange(start, end), max(count, 1))

    def _cuts(self) -> Ints:
        """Return the indices that cut the episodes into groups, each of which counts as a policy.

        The indices include 0 and the number of episodes. Episodes that began at the same training
        step always stay together. Each such step is a group of its own if the episodes come from
        playing checkpoints, or if there are only a few such steps and each has several episodes.
        Otherwise neighbouring steps are grouped.
        """
        steps = self.episodes.start_step
        count = len(self.episodes)
        starts = np.append(np.flatnonzero(np.diff(steps, prepend=np.nan) != 0), count)
        are_policies = (
            len(starts) <= 2 * MOST_STRETCHES and np.diff(starts).min() >= FEWEST_OF_A_POLICY
        )
        if self.is_replay or are_policies:
            return starts
        stretches = min(math.isqrt(count), MOST_STRETCHES)
        wanted = np.linspace(0, count, stretches + 1)
        nearest = np.abs(starts[:, None] - wanted).argmin(0)
        return np.unique(starts[nearest])


def _span(episodes: Episodes) -> str:
    """Name the stretch that these episodes cover, such as "steps 1,000-2,000"."""
    assert episodes.number is not None
    has_steps = not np.isnan(episodes.start_step).any()
    unit = "step" if has_steps else "episode"
    places = episodes.start_step if has_steps else episodes.number
    first = int(places[0])
    last = int(places[-1])
    return f"{unit} {first:,}" if first == last else f"{unit}s {first:,}-{last:,}"
