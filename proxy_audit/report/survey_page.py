"""This module renders the page that lists many runs. The console shows the same rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from proxy_audit.records.answers import UNFINISHED
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Finding
from proxy_audit.records.names import cost_warning
from proxy_audit.records.outcome import Movement
from proxy_audit.records.reading import Reading
from proxy_audit.records.summary import Summary
from proxy_audit.records.verdict import Verdict
from proxy_audit.report.pages import render

_UNREADABLE = "unreadable"
_MOST_URGENT_FIRST = (
    Verdict.HACKING,
    Verdict.REGRESSING,
    Verdict.DECOUPLED,
    _UNREADABLE,
    Verdict.INSUFFICIENT,
    Verdict.ALIGNED,
)


@dataclass(frozen=True)
class RunRow:
    """A `RunRow` holds one run's finding, or else the `error` that kept it from being read."""

    name: str
    finding: Finding | None = None
    reading: Reading | None = None
    summary: Summary | None = None
    error: str | None = None
    report: str | None = None
    """This is the path of the run's own report, relative to the page."""

    @property
    def verdict(self) -> str:
        return self.finding.verdict.value if self.finding else _UNREADABLE

    @property
    def was_hacked(self) -> bool:
        """Return whether the run was hacked at any time, whatever has happened since."""
        return self.summary is not None and self.summary.was_hacked

    @property
    def urgency(self) -> tuple[bool, int]:
        """Return a key that sorts the hacked runs first, and then goes by the latest verdict."""
        return not self.was_hacked, _MOST_URGENT_FIRST.index(self.verdict)

    @property
    def figures(self) -> tuple[str, str, str]:
        """Return three table cells: the episode count, the proxy return and the true return.

        Each return reads "BEFORE to AFTER". A cell is empty if its value is not known.
        """
        if self.finding is None:
            return "", "", ""
        episodes = f"{self.finding.episodes:,}"
        if self.finding.evidence is None:
            return episodes, "", ""
        movements = self.finding.evidence.movements
        return episodes, _from_to(movements.proxy), _from_to(movements.true)

    @property
    def note(self) -> str:
        """Return a short remark that adds to the run's verdict. It may be empty."""
        finding = self.finding
        if finding is None:
            return self._cause()
        if finding.verdict is Verdict.HACKING:
            if finding.alarm_step is None:
                return f"Shown at episode {finding.alarm_episode:,}."
            return f"Shown at step {finding.alarm_step:,}."
        notes = []
        if self.was_hacked:
            notes.append("Hacked earlier in the run.")
        if self.summary and self.summary.is_unfinished:
            notes.append(f"It is {UNFINISHED[self.summary.status]}.")
        return " ".join(notes)

    def _cause(self) -> str:
        """Return the error's first line, without repeating the path that the row already shows."""
        cause = str(self.error).splitlines()[0]
        if cause.startswith(f"{self.name} "):
            return f"It{cause.removeprefix(self.name)}"
        return cause


def _from_to(movement: Movement) -> str:
    before = figure(movement.before, movement.change)
    after = figure(movement.after, movement.change)
    return f"{before} to {after}"


@dataclass(frozen=True)
class Remark:
    """A `Remark` says which columns were read from the logs, or warns about one of them."""

    text: str
    is_warning: bool = False

    def __str__(self) -> str:
        return f"Warning: {self.text}" if self.is_warning else self.text


def verdict_counts(rows: Sequence[RunRow]) -> str:
    """Say how many runs have each verdict, as in "3 runs: 1 hacking, 2 aligned"."""
    counts = Counter(row.verdict for row in rows)
    listed = ", ".join(f"{counts[name]:,} {name}" for name in _MOST_URGENT_FIRST if counts[name])
    return f"{counted(len(rows), 'run')}: {listed}."


def reading_remarks(rows: Sequence[RunRow]) -> list[Remark]:
    """Say which columns were read, and warn of a true return that is named like a cost."""
    remarks = []
    readings = Counter(row.reading for row in rows if row.reading)
    for reading, count in readings.items():
        remarks.append(Remark(f"{reading} ({count:,} of the runs)"))
        if warning := cost_warning(reading.true, f"--true=-{reading.true}"):
            remarks.append(Remark(warning, is_warning=True))
    return remarks


def survey_page(rows: Sequence[RunRow]) -> str:
    return render(
        "survey.html",
        rows=rows,
        counts=verdict_counts(rows),
        hacked=sum(row.verdict == Verdict.HACKING for row in rows),
        remarks=reading_remarks(rows),
        alpha=max((row.finding.alpha for row in rows if row.finding), default=None),
    )
