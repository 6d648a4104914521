"""This module runs `check` on many runs, and gives one table with the hacked runs first."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from proxy_audit.cli.common import CommandResult, write_page
from proxy_audit.cli.findings import Checker, exit_data, failure_of, finding_data
from proxy_audit.console import table
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.handles import Run
from proxy_audit.logs.options import OptionsNeeded
from proxy_audit.logs.unused_options import Unused, refuse_unused
from proxy_audit.records.advice import Advice
from proxy_audit.records.exits import Failure, exit_in_words, exit_status_for, gravest
from proxy_audit.report.progress_bar import progress_bar
from proxy_audit.report.summarising import summarise
from proxy_audit.report.survey_page import RunRow, reading_remarks, survey_page, verdict_counts

FEWEST_FOR_PROCESSES = 32
"""Fewer runs than this are checked in one process, as starting workers would not pay off."""
_LONGEST_REPORT_NAME = 80


@dataclass(frozen=True)
class _Checked:
    """This class holds what checking one run gave: its row in the table, and its JSON."""

    row: RunRow
    data: dict[str, Any]
    failure: Failure | None
    advice: Advice | None = None
    unused: Unused = field(default_factory=dict)
    """These options had no effect on the run. There are none for a run that cannot be read."""
    column_options: Sequence[str] = ()
    """If the run's columns were unclear, these are the suggested --proxy and --true options."""


def survey(
    paths: Sequence[str],
    runs: Sequence[Run],
    checker: Checker,
    fail_on: Sequence[str],
    page: Path | None,
) -> CommandResult:
    """Check `runs`, which were found at `paths`, and return their verdicts as one table.

    If `page` is given, also write the table there as HTML, with a report on each run.
    """
    checked: list[_Checked] = []
    with progress_bar() as show:
        for each in _check_each(partial(_check, checker, fail_on, page), runs):
            checked.append(each)
            show("Checking runs", len(checked), len(runs))
    refuse_unused([each.unused for each in checked])
    columns_hint = _columns_hint(paths, runs, checked, checker)
    checked.sort(key=lambda each: each.row.urgency)
    rows = [each.row for each in checked]
    lines = [_table(checked), "", verdict_counts(rows), *map(str, reading_remarks(rows))]
    warned = [row for row in rows if row.finding and row.finding.warnings]
    if warned:
        lines.append(
            f"Runs with warnings: {len(warned):,}. To read them, check one alone or add --output."
        )
    lines += _unused_lines(checked)
    failure = gravest(each.failure for each in checked)
    if failure:
        failed = [each.row.name for each in checked if each.failure is failure]
        lines.append(f"{exit_in_words(failure)}, in {_some_of(failed)}.")
    lines += columns_hint
    if page:
        write_page(page, survey_page(rows))
        lines.append(f"Wrote {page}")
    data = {"runs": [each.data for each in checked], **exit_data(failure)}
    return CommandResult("\n".join(lines), data, exit_status_for(failure))


def _unused_lines(checked: Sequence[_Checked]) -> Iterator[str]:
    """Yield a line for each option that some runs gave no use to, although others did."""
    reasons = {option: reason for each in checked for option, reason in each.unused.items()}
    for option, reason in reasons.items():
        names = [each.row.name for each in checked if option in each.unused]
        yield f"Warning: {option} was not used for {_some_of(names)}: {reason}."


def _some_of(names: Sequence[str]) -> str:
    """Name the first of some runs, and say how many more there are."""
    first, *others = names
    return f"{first} and {len(others):,} more" if others else first


def _columns_hint(
    paths: Sequence[str], runs: Sequence[Run], checked: Sequence[_Checked], checker: Checker
) -> list[str]:
    """Return lines with a sample command that sets --proxy and --true, if a run needs them.

    The command suits the first run whose columns could not be guessed.
    """
    for run, result in zip(runs, checked, strict=True):
        if result.column_options:
            # Names that suit this run would make others unreadable, if those were read without.
            if any(each.row.finding for each in checked):
                paths = [run.argument]
            command = checker.command_line(paths, result.column_options)
            return ["To name the columns, for example:", command]
    return []


def _check_each(check: Callable[[int, Run], _Checked], runs: Sequence[Run]) -> Iterator[_Checked]:
    """Yield `check(number, run)` for the runs in order, using several processes for many runs."""
    numbers = range(1, len(runs) + 1)
    if len(runs) < FEWEST_FOR_PROCESSES:
        yield from map(check, numbers, runs)
        return
    from joblib.externals.loky import ProcessPoolExecutor, cpu_count

    fewest_per_process = FEWEST_FOR_PROCESSES // 2
    pool = ProcessPoolExecutor(min(cpu_count(), len(runs) // fewest_per_process))
    try:
        yield from pool.map(check, numbers, runs)
    finally:
        pool.shutdown(kill_workers=True)


def _check(
    checker: Checker, fail_on: Sequence[str], page: Path | None, number: int, run: Run
) -> _Checked:
    try:
        audit, unused = checker.audit(run, with_advice=False)
        finding = audit.finding
        # The overseer costs more than the verdict, and advice stands only on a fall or a stall.
        if finding.fall or finding.stall or finding.witness:
            audit, unused = checker.audit(run)
    except Exception as error:  # One run must not cost the others their verdicts.
        return _unreadable(run, error)
    report = _write_report(audit, page, number, run) if page else None
    row = RunRow(run.name, audit.finding, audit.reading, summarise(audit), report=report)
    failure = failure_of(audit, fail_on)
    data = {"path": run.name, **finding_data(audit, failure), "error": None}
    return _Checked(row, data, failure, audit.oversight.first_advice, unused)


def _unreadable(run: Run, error: Exception) -> _Checked:
    cause = str(error) if isinstance(error, AuditError) else f"{type(error).__name__}: {error}"
    data = {"path": run.name, "verdict": None, "error": cause, **exit_data(Failure.UNREADABLE)}
    options = error.options if isinstance(error, OptionsNeeded) else ()
    return _Checked(RunRow(run.name, error=cause), data, Failure.UNREADABLE, column_options=options)


def _write_report(audit: AuditState, page: Path, number: int, run: Run) -> str:
    """Write one run's report in a folder beside `page`, and return its path relative to `page`."""
    from proxy_audit.report.audit_page import audit_page

    safe_name = re.sub(r"[^A-Za-z0-9]+", "-", run.name)
    short_name = safe_name[-_LONGEST_REPORT_NAME:].strip("-")
    report = f"{page.stem}_reports/{number}-{short_name}.html"
    write_page(page.parent / report, audit_page(audit))
    return report


def _table(checked: Sequence[_Checked]) -> str:
    header = ("Verdict", "Run", "Exit", "Episodes", "Proxy", "True return", "Note")
    return table([header, *map(_cells, checked)])


def _cells(checked: _Checked) -> tuple[str, ...]:
    """Return a run's cells in the console's table."""
    row = checked.row
    notes = [row.note]
    if row.summary and row.summary.restored:
        notes.append("Rolled back.")
    if checked.failure is Failure.STOPPED:
        notes.append("Stopped by the audit.")
    advice = checked.advice
    if advice and not advice.withdrawn:
        place = f"episode {advice.episode:,}" if advice.step is None else f"step {advice.step:,}"
        notes.append(f"Advice to stop at {place}.")
    status = str(exit_status_for(checked.failure))
    return row.verdict, row.name, status, *row.figures, " ".join(notes).strip()
