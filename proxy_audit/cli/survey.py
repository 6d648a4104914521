"""This module runs `check` on many runs, and gives one table with the hacked runs first."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from proxy_audit.cli.common import CommandResult, write_page
from proxy_audit.cli.findings import Checker, finding_data
from proxy_audit.console import table
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.columns import ColumnsNeeded
from proxy_audit.logs.runs import Run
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
        for each in _check_each(partial(_check, checker, page), runs):
            checked.append(each)
            show("Checking runs", len(checked), len(runs))
    columns_hint = _columns_hint(paths, runs, checked, checker)
    checked.sort(key=lambda each: each.row.urgency)
    rows = [each.row for each in checked]
    lines = [_table(rows), "", verdict_counts(rows), *map(str, reading_remarks(rows))]
    warned = [row for row in rows if row.finding and row.finding.warnings]
    if warned:
        lines.append(
            f"Runs with warnings: {len(warned):,}. To read them, check one alone or add --output."
        )
    lines += columns_hint
    if page:
        write_page(page, survey_page(rows))
        lines.append(f"Wrote {page}")
    failures = {_exit_status(row, fail_on) for row in rows} - {0}
    status = min(failures, default=0)  # The lowest status is the gravest.
    return CommandResult("\n".join(lines), {"runs": [each.data for each in checked]}, status)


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


def _exit_status(row: RunRow, fail_on: Sequence[str]) -> int:
    if row.verdict in fail_on:
        return 1
    return row.summary.exit_status if row.summary else 2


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


def _check(checker: Checker, page: Path | None, number: int, run: Run) -> _Checked:
    try:
        audit = checker.audit(run, with_advice=False)
        finding = audit.finding
        # The overseer costs more than the verdict, and advice stands only on a fall or a stall.
        if finding.fall or finding.stall or finding.witness:
            audit = checker.audit(run)
    except Exception as error:  # One run must not cost the others their verdicts.
        return _unreadable(run, error)
    report = _write_report(audit, page, number, run) if page else None
    row = RunRow(run.name, audit.finding, audit.reading, summarise(audit), report=report)
    return _Checked(row, {"path": run.name, **finding_data(audit), "error": None})


def _unreadable(run: Run, error: Exception) -> _Checked:
    cause = str(error) if isinstance(error, AuditError) else f"{type(error).__name__}: {error}"
    data = {"path": run.name, "verdict": None, "error": cause}
    options = error.options if isinstance(error, ColumnsNeeded) else ()
    return _Checked(RunRow(run.name, error=cause), data, options)


def _write_report(audit: AuditState, page: Path, number: int, run: Run) -> str:
    """Write one run's report in a folder beside `page`, and return its path relative to `page`."""
    from proxy_audit.report.audit_page import audit_page

    safe_name = re.sub(r"[^A-Za-z0-9]+", "-", run.name)
    short_name = safe_name[-_LONGEST_REPORT_NAME:].strip("-")
    report = f"{page.stem}_reports/{number}-{short_name}.html"
    write_page(page.parent / report, audit_page(audit))
    return report


def _table(rows: Sequence[RunRow]) -> str:
    header = ("Verdict", "Run", "Episodes", "Proxy", "True return", "Note")
    cells = [(row.verdict, row.name, *row.figures, row.note) for row in rows]
    return table([header, *cells])
