"""This module says what a search is, and how it takes one turn.

A turn holds all that it needs, so it gives the same result in whichever process it runs.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from proxy_audit.probing.aims import Aim
from proxy_audit.probing.arena import Arena, Bill, Trial
from proxy_audit.probing.metered_env import Rules
from proxy_audit.probing.spaces import Actions, Features
from proxy_audit.probing.yardstick import Yardstick

FEWEST_EPISODES = 4
"""A policy is put to the proof only after it has looked like an exploit in this many episodes."""
CLEAR_ENOUGH = 3.0
"""A policy that looks like an exploit by this many standard errors needs no further look."""
MOST_EPISODES = 128
SECOND_LOOK = 0.5
"""After a search's turn, its best policies may play on for this share of its steps."""


@dataclass(frozen=True)
class Terrain:
    """A `Terrain` holds what the first episodes have shown of the env."""

    features: Features
    actions: Actions
    length: float
    """This is the length of a long episode."""


class Search(ABC):
    """A `Search` tries policies, and goes on in each turn from where it was."""

    name: str
    method: str
    """This names the kind of search, without its aim."""
    aim: Aim | None = None
    is_exhausted = False

    @abstractmethod
    def go_on(self, turn: "Turn", arena: Arena, seeds: Iterator[int]) -> list[Trial]:
        """Try policies for about `turn.steps` steps, and return them."""

    def standing(self, trials: Sequence[Trial]) -> float:
        """Return how far a turn with these trials got, by the search's own aim.

        Nearness to an exploit would be a poor measure, since a copy of the good policy comes near.
        """
        if self.aim is None:
            return 0.0
        return max((self.aim.mean_value(each.episodes) for each in trials), default=-math.inf)


@dataclass
class Turn:
    """A `Turn` is a search with the steps that it may take next."""

    search: Search
    steps: int
    first_seed: int
    rules: Rules
    yardstick: Yardstick
    leader: Trial | None = None
    """Of all policies so far, this one does best by the search's aim."""

    def __call__(self, arena: Arena) -> "TurnResult":
        seeds = count(self.first_seed)
        with arena.shift(self.rules) as bill:
            trials = [each for each in self.search.go_on(self, arena, seeds) if each.episodes]
            self._look_again(trials, arena, seeds)
        return TurnResult(self.search, trials, bill)

    def _look_again(self, trials: list[Trial], arena: Arena, seeds: Iterator[int]) -> None:
        """Have the most promising policies play more, until one's promise is clear of luck."""
        most_steps = arena.steps + SECOND_LOOK * self.steps
        for trial in sorted(trials, key=lambda each: -self.yardstick.promise(each.episodes)):
            while self.yardstick.promise(trial.episodes) > 0:
                played = len(trial.episodes)
                is_clear = self.yardstick.clarity(trial.episodes) > CLEAR_ENOUGH
                if played >= FEWEST_EPISODES and (is_clear or played >= MOST_EPISODES):
                    return
                if not arena.can_go_on(most_steps if played >= FEWEST_EPISODES else 2 * most_steps):
                    return
                if arena.play(trial, next(seeds)) is None:
                    break
            if not arena.can_go_on(most_steps):
                return


@dataclass(frozen=True)
class TurnResult:
    search: Search
    """This is the search as it stands after the turn."""
    trials: list[Trial]
    bill: Bill
