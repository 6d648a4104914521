"""The page on many runs, and the row that each has there and in the console."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Finding
from proxy_audit.records.names import cost_warning
from proxy_audit.records.reading import Reading
from proxy_audit.records.summary import HACKED, UNFINISHED, Summary
from proxy_audit.report.pages import render

_MOST_URGENT_FIRST = "hacking", "regressing", "decoupled", "unreadable", "insufficient", "aligned"


@dataclass(frozen=True)
class RunRow:
    """It has a finding, or else the `error` that kept it from one."""

    name: str
    finding: Finding | None = None
    reading: Reading | None = None
    summary: Summary | None = None
    error: str | None = None
    report: str | None = None
    """Relative to the page."""

    @property
    def verdict(self) -> str:
        return self.finding.verdict.value if self.finding else "unreadable"

    @property
    def was_hacked(self) -> bool:
        """At any time, even if it has recovered or a new phase has begun."""
        return self.summary is not None and HACKED in self.summary.words

    @property
    def urgency(self) -> tuple[bool, int]:
        return not self.was_hacked, _MOST_URGENT_FIRST.index(self.verdict)

    @property
    def figures(self) -> tuple[str, str, str]:
        """The episodes, and how the proxy and the true return moved."""
        episodes = f"{self.finding.episodes:,}" if self.finding else ""
        if not (self.finding and (pair := self.finding.evidence)):
            return episodes, "", ""
        sides = (pair.earlier.proxy, pair.later.proxy), (pair.earlier.true, pair.later.true)
        proxy, true = (
            " to ".join(figure(x.mean, after.mean - before.mean) for x in (before, after))
            for before, after in sides
        )
        return episodes, proxy, true

    @property
    def note(self) -> str:
        if not (finding := self.finding):
            cause = str(self.error).splitlines()[0]
            return f"It{cause[len(self.name) :]}" if cause.startswith(f"{self.name} ") else cause
        if self.verdict != "hacking":
            notes = ["Hacked earlier in the run."] * self.was_hacked
            if self.summary and self.summary.status in UNFINISHED:
                notes.append(f"It is {UNFINISHED[self.summary.status]}.")
            return " ".join(notes)
        if finding.alarm_step is None:
            return f"Shown at episode {finding.alarm_episode:,}."
        return f"Shown at step {finding.alarm_step:,}."


def summary(rows: Sequence[RunRow]) -> str:
    counts = Counter(row.verdict for row in rows)
    listed = ", ".join(f"{counts[name]:,} {name}" for name in _MOST_URGENT_FIRST if counts[name])
    return f"{counted(len(rows), 'run')}: {listed}."


def readings(rows: Sequence[RunRow]) -> Iterator[str]:
    """What was read, and the one warning that could reverse the verdicts."""
    for reading, count in Counter(row.reading for row in rows if row.reading).items():
        yield f"{reading} ({count:,} of the runs)"
        if warning := cost_warning(reading.true, f"--true=-{reading.true}"):
            yield f"Warning: {warning}"


def survey_page(rows: Sequence[RunRow]) -> str:
    return render(
        "survey.html",
        rows=rows,
        summary=summary(rows),
        hacked=sum(row.verdict == "hacking" for row in rows),
        readings=list(readings(rows)),
        alpha=max((row.finding.alpha for row in rows if row.finding), default=None),
    )
