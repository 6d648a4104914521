"""These desks ask people about the episodes of an audit: for comparisons, or for labels."""

import hashlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from proxy_audit.audit.afterwards import update_mlflow
from proxy_audit.audit.label_delivery import record_unless_live
from proxy_audit.errors import AuditError
from proxy_audit.journal.answer_file import add_answer_event, answer_event
from proxy_audit.journal.answer_log import AnswerLog
from proxy_audit.journal.json_lines import journal_path
from proxy_audit.journal.label_file import add_labels, label_event
from proxy_audit.journal.locks import writing_turn
from proxy_audit.journal.opening import load
from proxy_audit.journal.state import AuditState
from proxy_audit.labelling.exchange import chosen_episodes
from proxy_audit.labelling.pair_choice import next_pair
from proxy_audit.records.episodes import LARGEST_RETURN, Event
from proxy_audit.records.figures import counted
from proxy_audit.records.preferences import Choice
from proxy_audit.records.validation import validated
from proxy_audit.records.verdict import Verdict
from proxy_audit.report.summarising import summarise
from proxy_audit.reviewing.desk import Desk, Progress, Question

SHORTEST_RELOAD_SECONDS = 1.0
_RELOAD_FACTOR = 10
"""A journal that grows is read again only after this many times as long as reading it takes."""
ANSWERED_OTHERWISE = "That pair was answered otherwise in another tab, and that answer stands."


class AuditDesk(Desk):
    """This base class follows an audit's folder, in which training may still go on."""

    def __init__(self, state: AuditState) -> None:
        super().__init__(state.run_dir)
        self._loaded = state
        self._version: object = None
        self._reload_due = 0.0
        self._published = _headline(state)

    @property
    def _state(self) -> AuditState:
        """Return the audit, read again if its journal has changed."""
        began = time.monotonic()
        version = journal_path(self.folder).stat().st_size
        # A run that is killed writes nothing, but is no longer running.
        may_differ = version != self._version or self._loaded.status == "running"
        if may_differ and began >= self._reload_due:
            self._loaded = load(self.folder)
            self._version = version
            self._on_reload()
            took = time.monotonic() - began
            self._reload_due = began + max(_RELOAD_FACTOR * took, SHORTEST_RELOAD_SECONDS)
        return self._loaded

    def _on_reload(self) -> None:
        pass

    def deliver(self, is_last: bool) -> list[str]:
        """Bring the journal and the report up to date, and MLflow if there is news or no more time.

        A live run does all that itself.
        """
        if not record_unless_live(self.folder, self._loaded.settings):
            return []
        headline = _headline(load(self.folder))
        if headline == self._published and not is_last:
            return []
        self._published = headline
        return update_mlflow(self.folder)

    def _progress(self, answered: int, total: int, remark: str, is_over: bool) -> Progress:
        """Return the progress, with the finding if there is a verdict or nothing more to ask."""
        state = self._state
        if state.finding.verdict is Verdict.INSUFFICIENT and not is_over:
            return Progress(answered, total, remark)
        summary = summarise(state)
        verdict = f"{summary.headline}.\n{summary.answers}"
        return Progress(answered, total, remark, verdict, summary.tone)


def _headline(state: AuditState) -> object:
    return state.finding.verdict, state.best and state.best.snapshot.name


class PairDesk(AuditDesk):
    """This desk asks which of two episodes is better.

    If the audit has a judge, it asks only about the judge's pairs, which checks the judge. `count`
    raises or lowers the number of pairs that may be asked about.
    """

    def __init__(self, state: AuditState, count: int | None) -> None:
        super().__init__(state)
        self._random = np.random.default_rng()
        if count is not None:
            self._store({"kind": "budget", "count": count})

    @property
    def _log(self) -> AnswerLog:
        log = self._state.phase.comparisons
        assert log is not None
        return log

    def open_questions(self) -> Iterator[Question]:
        log = self._log
        judged = log.choices["judge"]
        # A pair that the judge has left open needs a person most.
        waiting = sorted(log.open_pairs("person"), key=lambda x: judged.get(x.id, "skip") != "skip")
        yield from (Question(pair.id, pair.sides) for pair in waiting)
        is_closing = self._state.status != "running"
        while not self._log.judge or is_closing:
            event = next_pair(self._log, self._random, is_closing)
            if event is None:
                return
            self._store(event)
            yield Question(event["id"], self._log.pairs[event["id"]].sides)

    def question(self, name: str) -> Question | None:
        log = self._log_of(name)
        return Question(name, log.pairs[name].sides) if log else None

    def is_open(self, question: Question) -> bool:
        return question.id in self._log.pairs and self._choice(question) is None

    def answer(self, question: Question, given: Any) -> None:
        choice = validated("The answer", given, Choice)
        if self._choice(question) is None:
            self._store(answer_event(question.id, "person", choice))
        elif self._choice(question) != choice:
            raise AuditError(ANSWERED_OTHERWISE)

    def undo(self, question: Question) -> None:
        if self._choice(question):
            self._store(answer_event(question.id, "person", None))

    def progress(self) -> Progress:
        state = self._state
        log = self._log
        compared = state.finding.comparisons
        answered = sum(choice != "skip" for choice in log.choices["person"].values())
        has_more = bool(log.open_pairs("person")) or bool(compared and compared.can_go_on)
        remarks = []
        if compared and compared.agreement:
            remarks.append(str(compared.agreement))
        elif log.judge:
            remarks.append("A judge answers these pairs too. Yours count in its place.")
        if state.status == "running":
            remarks.append("Training goes on. Some pairs are held back for its last policy.")
        elif not has_more:
            remarks.append("There are no more pairs to ask about.")
        elif state.finding.diagnosis.fall:
            remarks.append("That is enough for a verdict. More answers sharpen the repair.")
        elif state.finding.verdict is Verdict.ALIGNED:
            remarks.append("That is enough for a verdict. You may stop.")
        is_over = not has_more and state.status != "running"
        return self._progress(answered, log.count, " ".join(remarks), is_over)

    def _log_of(self, pair: str) -> AnswerLog | None:
        """Return the comparisons that have a pair. A phase may have begun since it was shown."""
        logs = (phase.comparisons for phase in self._state.phases)
        return next((log for log in logs if log and pair in log.pairs), None)

    def _choice(self, question: Question) -> Choice | None:
        log = self._log_of(question.id)
        return log.choices["person"].get(question.id) if log else None

    def _store(self, event: Event) -> None:
        state = self._state
        state.apply([add_answer_event(self.folder, event, state.answer_lines + 1)])


class LabelDesk(AuditDesk):
    """This desk asks for the true returns of the episodes that an audit has chosen for labels."""

    def __init__(self, state: AuditState) -> None:
        super().__init__(state)
        self._chosen: dict[str, Event] = {}
        self._names: dict[str, str] = {}
        """This maps each question's id to its episode's, in an order that hides their steps."""
        self._given: dict[str, float] = {}
        self._skipped: set[str] = set()
        self._reopened: set[str] = set()

    def _on_reload(self) -> None:
        self._chosen = chosen_episodes(self.folder)
        salt = self._loaded.header.get("id", "")
        names = {hashlib.sha256((salt + x).encode()).hexdigest()[:16]: x for x in self._chosen}
        self._names = dict(sorted(names.items()))

    def _label_of(self, episode: str) -> float | None:
        return self._given.get(episode, self._state.labels.get(episode))

    def open_questions(self) -> Iterator[Question]:
        awaited = self._state.labels_awaited
        questions = (self.question(name) for name in list(self._names))
        return (x for x in questions if x and self.is_open(x) and x.episodes[0] not in awaited)

    def question(self, name: str) -> Question | None:
        episode = self._state and self._names.get(name)
        return Question(name, (episode,), self._label_of(episode)) if episode else None

    def is_open(self, question: Question) -> bool:
        is_unanswered = question.draft is None and question.id not in self._skipped
        return is_unanswered or question.id in self._reopened

    def answer(self, question: Question, given: Any) -> None:
        if given == "skip":
            self._skipped.add(question.id)
        else:
            limit = LARGEST_RETURN
            label = validated("The true return", given, float, ge=-limit, le=limit)
            if problem := self._state.settings.out_of_bounds(label):
                raise AuditError(f"That is {problem}")
            (episode,) = question.episodes
            with writing_turn(self.folder):
                add_labels(self.folder, [label_event(self._chosen[episode], label, "review")])
            self._given[episode] = label
        self._reopened.discard(question.id)

    def undo(self, question: Question) -> None:
        """Ask for a label again. The old one stands until a new one is given."""
        self._skipped.discard(question.id)
        self._reopened.add(question.id)

    def progress(self) -> Progress:
        is_running = self._state.status == "running"
        labelled = sum(self._label_of(episode) is not None for episode in self._chosen)
        left = len(self._chosen) - labelled
        remark = "Training goes on, so more episodes may come." if is_running else ""
        if left and self._state.finding.verdict is not Verdict.INSUFFICIENT:
            remark = (
                f"Label the other {counted(left, 'episode')} too, or the verdict may be biased."
            )
        return self._progress(labelled, len(self._chosen), remark, not (left or is_running))
