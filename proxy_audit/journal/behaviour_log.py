"""This module follows the behaviour of a phase that has no true returns."""

import numpy as np

from proxy_audit.records.changes import Change
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.weights import Weights
from proxy_audit.stats.change_points import changes_in, figures_of, places_of
from proxy_audit.stats.sample import MOST_UNLABELLED, EpisodeSample

_GROWTH = 1.25
"""While training goes on, changes are looked for again once it is this many times as long."""


class BehaviourLog:
    """A `BehaviourLog` keeps a sample of episodes, and finds when their behaviour changed."""

    def __init__(self) -> None:
        self.sample = EpisodeSample(MOST_UNLABELLED)
        self._changes: tuple[Change, ...] = ()
        self._first_step: float | None = None
        self._extent = 0.0
        """The episodes so far cover this many steps, or this many episodes if steps are unknown."""
        self._searched_extent = 0.0

    def add(self, episodes: Episodes) -> None:
        """Add the next episodes, which must have their `number`."""
        if counted := episodes[~np.isnan(episodes.proxy)]:
            self.sample.add(counted)
            places, _ = places_of(counted)
            if self._first_step is None:
                self._first_step = float(places[0])
            self._extent = float(places[-1]) - self._first_step

    def mark_outdated(self) -> None:
        """Make the next `changes` look at all episodes, however few of them are new."""
        self._searched_extent = 0

    def changes(self, weights: Weights, in_tokens: bool, alpha: float) -> tuple[Change, ...]:
        """Return the changes, ranked. `figures_of` explains the first two arguments."""
        if self._extent > _GROWTH * self._searched_extent and (episodes := self.sample.episodes):
            self._searched_extent = self._extent
            _, unit = places_of(episodes)
            self._changes = changes_in(figures_of(episodes, weights, in_tokens), unit, alpha)
        return self._changes
