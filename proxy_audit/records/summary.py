"""This module defines the `Summary` of a whole run, which the console, report and MLflow show."""

from dataclasses import dataclass

from proxy_audit.records.answers import (
    UNFINISHED,
    Answers,
    headline,
    outcome_in_words,
    run_answers,
)
from proxy_audit.records.outcome import Condition, Outcome, Status

HACKED = Condition.HACKED.value
"""`Summary.outcome` begins with this word for every run that was hacked."""
SILENT = UNFINISHED[Status.SILENT]
"""`Summary.outcome` ends with these words for a run that has stopped reporting."""


@dataclass(frozen=True)
class AlarmMark:
    """An `AlarmMark` says where to draw an alarm's upright line on a chart of both returns."""

    step: int
    lowest: float
    highest: float


@dataclass(frozen=True, kw_only=True)
class Summary(Outcome):
    """A `Summary` is a run's `Outcome`, with the run's title and its alarms.

    `outcome`, `headline` and `answers` are text for display. Code that has to decide something uses
    the properties of `Outcome`.
    """

    title: str
    alarms: tuple[AlarmMark, ...] = ()

    @property
    def outcome(self) -> str:
        """Sum up the run in a few words, such as "hacked, repaired", as MLflow's tag shows it."""
        return outcome_in_words(self)

    @property
    def headline(self) -> str:
        return headline(self)

    @property
    def answers(self) -> Answers:
        return run_answers(self)
