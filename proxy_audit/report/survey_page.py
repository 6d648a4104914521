"""This module renders the page that lists many runs. The console shows the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy_audit.records.names import cost_warning
from proxy_audit.records.reading import Reading
from proxy_audit.report.pages import render
from proxy_audit.report.survey_rows import Overview, RunRow

NO_EVIDENCE = "A run that is unreadable, unfinished or short of evidence is not shown to be safe."


@dataclass(frozen=True)
class Remark:
    """A `Remark` says something of several runs at once. Its text may have several lines."""

    text: str
    is_warning: bool = False
    command: str | None = None
    """This shell command follows the text, ready to paste."""

    def __str__(self) -> str:
        text = f"Warning: {self.text}" if self.is_warning else self.text
        return f"{text}\n{self.command}" if self.command else text


def reading_remarks(rows: Sequence[RunRow]) -> list[Remark]:
    """Say which columns were read, and warn of a true return that is named like a cost."""
    remarks = []
    # Logs with the same columns get one remark, even if each run describes its format otherwise.
    by_columns: dict[Reading, list[Reading]] = {}
    for row in rows:
        if row.reading:
            by_columns.setdefault(replace(row.reading, format="the logs"), []).append(row.reading)
    for shared, readings in by_columns.items():
        reading = readings[0] if len(set(readings)) == 1 else shared
        remarks.append(Remark(f"{reading} ({len(readings):,} of the runs)"))
        if reading.true and (warning := cost_warning(reading.true, f"--true=-{reading.true}")):
            remarks.append(Remark(warning, is_warning=True))
    return remarks


def survey_page(overview: Overview, remarks: Sequence[Remark], next_steps: Sequence[Remark]) -> str:
    """Return the page's HTML. `remarks` stand above the table, and `next_steps` beneath it."""
    return render(
        "survey.html",
        overview=overview,
        no_evidence=NO_EVIDENCE,
        remarks=remarks,
        next_steps=next_steps,
        alpha=max((row.finding.alpha for row in overview.rows if row.finding), default=None),
    )
