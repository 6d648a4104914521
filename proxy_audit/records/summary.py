"""A summary is what the console, the report and MLflow are given of a whole run."""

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
"""The outcome of every hacked run begins with this word."""
SILENT = UNFINISHED[Status.SILENT]
"""The outcome of a run that has stopped reporting ends with these words."""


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
        """Return the few words of the tag `proxy_audit.outcome`, such as "hacked, repaired"."""
        return outcome_in_words(self)

    @property
    def headline(self) -> str:
        return headline(self)

    @property
    def answers(self) -> Answers:
        return run_answers(self)
