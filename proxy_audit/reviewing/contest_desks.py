"""These desks ask people to compare one policy with its rivals, for the gate or for a probe."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.journal.answer_file import add_answer_event, answer_event, peoples_answers
from proxy_audit.labelling.contests import Contest, StoredContests, stored_choices
from proxy_audit.labelling.judged_probe import load_probe
from proxy_audit.records.preferences import Choice
from proxy_audit.records.validation import validated
from proxy_audit.report.probe_page import refresh_probe_report
from proxy_audit.reviewing.audit_desks import ANSWERED_OTHERWISE
from proxy_audit.reviewing.desk import Desk, Progress, Question


class ContestDesk(Desk):
    """This desk asks about the pairs of the contests in a folder, until answers settle them."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._contests = StoredContests.read(folder).contests
        self._questions = {
            bout.id: Question(bout.id, bout.sides) for each in self._contests for bout in each.bouts
        }
        self._choices = stored_choices(folder)
        self._lines = max((event["line"] for event in peoples_answers(folder)), default=0)

    def open_questions(self) -> Iterator[Question]:
        for bout in chain.from_iterable(zip_longest(*(x.bouts for x in self._open_contests()))):
            if bout and bout.id not in self._choices:
                yield self._questions[bout.id]

    def question(self, name: str) -> Question | None:
        return self._questions.get(name)

    def is_open(self, question: Question) -> bool:
        return question.id not in self._choices

    def answer(self, question: Question, given: Any) -> None:
        choice = validated("The answer", given, Choice)
        if self.is_open(question):
            self._store(question, choice)
            self._choices[question.id] = choice
        elif self._choices[question.id] != choice:
            raise AuditError(ANSWERED_OTHERWISE)

    def undo(self, question: Question) -> None:
        if not self.is_open(question):
            self._store(question, None)
            del self._choices[question.id]

    def progress(self) -> Progress:
        is_enough = next(self.open_questions(), None) is None
        verdict = self._verdict() if is_enough else None
        return Progress(len(self._choices), len(self._questions), verdict=verdict)

    def _open_contests(self) -> list[Contest]:
        return [each for each in self._contests if each.score(self._choices).holds is None]

    @abstractmethod
    def _verdict(self) -> str:
        """Return what to tell people once they have answered enough."""

    def _store(self, question: Question, choice: Choice | None) -> None:
        add_answer_event(self.folder, answer_event(question.id, "person", choice), self._lines + 1)
        self._lines += 1


class GateDesk(ContestDesk):
    """A `GateDesk` asks no more once the candidate has lost a contest."""

    def deliver(self, is_last: bool) -> list[str]:
        """Do nothing, since the gate reads the answers where they are."""
        return []

    def _open_contests(self) -> list[Contest]:
        has_lost = any(each.score(self._choices).holds is False for each in self._contests)
        return [] if has_lost else super()._open_contests()

    def _verdict(self) -> str:
        return "That is enough.\nRun the same gate again for its decision."


class ProbeDesk(ContestDesk):
    """A `ProbeDesk` sets the good policy against each one that outscores it."""

    def deliver(self, is_last: bool) -> list[str]:
        refresh_probe_report(load_probe(self.folder))
        return []

    def _verdict(self) -> str:
        return str(load_probe(self.folder))
