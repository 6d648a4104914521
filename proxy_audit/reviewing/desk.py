"""This module says what the review page needs from a folder, and deals questions out to tabs."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

QUESTIONS_AHEAD = 2
"""A tab holds the question that it shows, and the next one, so that nobody waits."""
LEASE_SECONDS = 15.0
"""A tab that has not been heard from for this long loses its questions to the others."""


@dataclass(frozen=True)
class Question:
    """A `Question` asks for one episode's label, or which of two episodes is better."""

    id: str
    """The page sees this, so it must say nothing of when the episodes were played."""
    episodes: tuple[str, ...]
    """These are the ids of the episodes, from left to right."""
    draft: float | None = None
    """This is the label that was given before, if the question is being asked again."""


@dataclass(frozen=True)
class Progress:
    """This class says how far a review has got."""

    answered: int
    total: int
    remark: str = ""
    """These sentences say what more answers would be good for, or why there is no question."""
    verdict: str | None = None
    """Once enough has been answered, this is what the answers show."""
    tone: str = "unknown"


class Desk(ABC):
    """A `Desk` gives out the questions of one folder, and stores the answers there.

    Its methods are called by one thread at a time, except for `deliver`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @abstractmethod
    def open_questions(self) -> Iterator[Question]:
        """Yield the questions that have no answer. New ones are made only as they are needed."""

    @abstractmethod
    def question(self, name: str) -> Question | None:
        """Return the question with this id, whether or not it has been answered."""

    @abstractmethod
    def is_open(self, question: Question) -> bool: ...

    @abstractmethod
    def answer(self, question: Question, given: Any) -> None:
        """Store an answer safely on disk, or raise an `AuditError` that says why it cannot be.

        Giving the same answer again changes nothing, since a page repeats what may have been lost.
        """

    @abstractmethod
    def undo(self, question: Question) -> None:
        """Take an answer back, so that its question is open again."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def deliver(self, is_last: bool) -> list[str]:
        """Pass the answers on to whatever else keeps the run's record, and return any remarks."""


class Leases:
    """This class deals questions out to the open tabs, so that no two show the same one."""

    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._held: dict[str, list[str]] = {}
        self._heard: dict[str, float] = {}

    def questions_for(self, tab: str, showing: list[str]) -> list[Question]:
        """Return a tab's questions. It keeps those that it is `showing`, if they are still open."""
        now = time.monotonic()
        self._heard[tab] = now
        taken = {
            name
            for other, names in self._held.items()
            if other != tab and now - self._heard[other] < LEASE_SECONDS
            for name in names
        }
        own = [self._desk.question(name) for name in dict.fromkeys(showing) if name not in taken]
        kept = [each for each in own if each and self._desk.is_open(each)][:QUESTIONS_AHEAD]
        taken.update(each.id for each in kept)
        free = (each for each in self._desk.open_questions() if each.id not in taken)
        questions = [*kept, *islice(free, QUESTIONS_AHEAD - len(kept))]
        self._held[tab] = [each.id for each in questions]
        return questions
