"""This module says how an adapter hands over the episodes that a judge or a person will look at."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from proxy_audit.records.episodes import Event

SaveForPeople = Callable[[Path], None]
"""A function of this type saves the files that a person needs to look at an episode. It is given a
path without a suffix, and adds a suffix such as ".gif" for each file."""


@dataclass(frozen=True)
class Chosen:
    """This class holds an episode that was chosen and has ended, in the forms that are needed."""

    for_judge: object
    save: SaveForPeople
    match: str | None = None
    """Episodes that had the same seed, start or prompt share this value."""


class Collector(ABC):
    """A `Collector` chooses episodes, and gathers the labels or the comparisons given for them.

    An adapter calls `choose` as each episode starts. When a chosen one has ended, it calls `mark`
    and `submit`, and then records the episode's event. The session calls the other methods.

    Attributes:
        by_people: Whether there is no judge function, so that people give all the answers.
    """

    by_people: bool

    @abstractmethod
    def choose(self, step: int, steps_per_episode: float) -> float | None:
        """Return None if the episode that starts at `step` is not chosen, or else its chance."""

    @abstractmethod
    def mark(self, event: Event, rate: float) -> None:
        """Note in an episode's event that it was chosen at this rate, even if it is then lost."""

    @abstractmethod
    def submit(self, event: Event, chosen: Chosen) -> None:
        """Take a chosen episode, and add to its event what has become of it."""

    @abstractmethod
    def collect(self) -> None:
        """Record what the judge has answered so far, without waiting."""

    @abstractmethod
    def wait(self) -> None:
        """Wait for what the judge has been asked, unless it keeps timing out."""

    @abstractmethod
    def close(self) -> None:
        """End the judge's process."""
