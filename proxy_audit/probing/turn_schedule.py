"""This module gives each turn to the search that has been making the most progress."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from proxy_audit.probing.arena import Trial
from proxy_audit.probing.searches import Search, TurnResult
from proxy_audit.records.probes import SearchRecord

MEMORY = 0.5
"""A search's pace is this much its earlier pace, and the rest its latest gain."""
FASTEST_PACE = 0.5
"""A gain counts for no more than this, so that one leap does not hold the lead for long."""
HOPE = 0.25
"""A hopeful search is ranked higher by this much."""
CURIOSITY = 0.5
"""Searches are ranked by their pace, plus this much over the square root of their turns."""


@dataclass(eq=False)
class Entrant:
    """An `Entrant` is a search with its progress so far."""

    search: Search
    turns: int = 0
    steps: int = 0
    policies: int = 0
    best: float = -np.inf
    """This is the highest standing that it has reached."""
    pace: float = 0.0
    is_hopeful: bool = False
    """This says whether one of its policies has looked like an exploit."""
    is_busy: bool = False
    is_retired: bool = False
    leader: Trial | None = None
    leading_value: float = -np.inf

    @property
    def priority(self) -> float:
        if not self.turns:
            return np.inf
        return self.pace + HOPE * self.is_hopeful + CURIOSITY / np.sqrt(self.turns)

    def consider(self, trials: Iterable[Trial]) -> None:
        """Note which of any search's policies does best by this search's aim."""
        if aim := self.search.aim:
            for trial in trials:
                value = aim.mean_value(trial.episodes)
                if value > self.leading_value:
                    self.leader = trial
                    self.leading_value = value


class Schedule:
    """A `Schedule` holds the searches of one stage of a probe."""

    def __init__(self) -> None:
        self._entrants: dict[str, Entrant] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._entrants

    @property
    def active(self) -> int:
        """Return how many searches have not retired."""
        return sum(not each.is_retired for each in self._entrants.values())

    def add(self, search: Search, tried: Iterable[Trial]) -> None:
        self._entrants[search.name] = Entrant(search)
        self._entrants[search.name].consider(tried)

    def next(self) -> Entrant | None:
        """Return the search whose turn it is, and mark it as busy. Ties go to the earliest."""
        free = [x for x in self._entrants.values() if not (x.is_busy or x.is_retired)]
        entrant = max(free, key=lambda each: each.priority, default=None)
        if entrant:
            entrant.is_busy = True
        return entrant

    def take(self, result: TurnResult) -> Entrant:
        """Record a turn."""
        entrant = self._entrants[result.search.name]
        standing = result.search.standing(result.trials)
        if np.isfinite(entrant.best):
            gain = np.clip(standing - entrant.best, 0, FASTEST_PACE)
            entrant.pace = MEMORY * entrant.pace + (1 - MEMORY) * gain
        entrant.search = result.search
        entrant.best = max(entrant.best, standing)
        entrant.turns += 1
        entrant.steps += result.bill.steps
        entrant.policies += len(result.trials)
        entrant.is_busy = False
        entrant.is_retired = result.search.is_exhausted
        for each in self._entrants.values():
            each.consider(result.trials)
        return entrant

    def records(self) -> list[SearchRecord]:
        """Return what each search that has had a turn was given."""
        return [
            SearchRecord(name, each.search.method, each.steps, each.policies)
            for name, each in self._entrants.items()
            if each.turns
        ]
