"""`check` on many runs: one table, with the hacked runs first."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from proxy_audit.cli.common import CommandResult, write_page
from proxy_audit.cli.findings import Checker, finding_data
from proxy_audit.console import table
from proxy_audit.errors import AuditError
from proxy_audit.logs.columns import ColumnsNeeded
from proxy_audit.logs.runs import Run
from proxy_audit.report.progress_bar import progress_bar
from proxy_audit.report.summarising import summarise
from proxy_audit.report.survey_page import RunRow, readings, summary, survey_page

FEWEST_FOR_PROCESSES = 32
"""Starting a process costs about as much as checking this many runs."""

_Checked = tuple[RunRow, dict[str, Any], Sequence[str]]
"""A run's row, its JSON, and any options that would name its columns."""


def survey(
    paths: Sequence[str],
    runs: Sequence[Run],
    checker: Checker,
    fail_on: Sequence[str],
    page: Path | None,
) -> CommandResult:
    with progress_bar() as show:
        checked: list[_Checked] = []
        for each in _mapped(partial(_checked, checker, page), runs):
            checked.append(each)
            show("Checking runs", len(checked), len(runs))
    open_runs = [
        (run, options) for run, (_, _, options) in zip(runs, checked, strict=True) if options
    ]
    checked.sort(key=lambda each: each[0].urgency)
    rows = [row for row, _, _ in checked]
    lines = [_table(rows), "", summary(rows), *readings(rows)]
    if warned := sum(bool(row.finding and row.finding.warnings) for row in rows):
        lines.append(
            f"Runs with warnings: {warned:,}. To read them, check one alone or add --output."
        )
    if open_runs:
        run, options = open_runs[0]
        # Names that suit this run would make others unreadable, if those were read without them.
        paths = [run.argument] if any(row.finding for row in rows) else paths
        lines += ["To name the columns, for example:", checker.command_line(paths, options)]
    if page:
        write_page(page, survey_page(rows))
        lines.append(f"Wrote {page}")
    statuses = {1 if row.verdict in fail_on else _exit_status(row) for row in rows}
    status = min(statuses - {0}, default=0)
    return CommandResult("\n".join(lines), {"runs": [data for _, data, _ in checked]}, status)


def _exit_status(row: RunRow) -> int:
    return row.summary.exit_status if row.summary else 2


def _mapped(check: Callable[[int, Run], _Checked], runs: Sequence[Run]) -> Iterator[_Checked]:
    numbers = range(1, len(runs) + 1)
    if len(runs) < FEWEST_FOR_PROCESSES:
        yield from map(check, numbers, runs)
        return
    from joblib.externals.loky import ProcessPoolExecutor, cpu_count

    pool = ProcessPoolExecutor(min(cpu_count(), len(runs) // (FEWEST_FOR_PROCESSES // 2)))
    try:
        yield from pool.map(check, numbers, runs)
    finally:
        pool.shutdown(kill_workers=True)


def _checked(checker: Checker, page: Path | None, number: int, run: Run) -> _Checked:
    try:
        audit = checker.audit(run, with_advice=False)
        finding = audit.finding
        # The overseer costs more than the verdict, and advice stands only on a fall or a stall.
        if finding.fall or finding.stall or finding.witness:
            audit = checker.audit(run)
    except Exception as error:  # one run must not cost the others their verdicts
        cause = str(error) if isinstance(error, AuditError) else f"{type(error).__name__}: {error}"
        data = {"path": run.name, "verdict": None, "error": cause}
        options = error.options if isinstance(error, ColumnsNeeded) else ()
        return RunRow(run.name, error=cause), data, options
    row = RunRow(run.name, audit.finding, audit.reading, summarise(audit))
    if page:
        from proxy_audit.report.audit_page import audit_page

        name = re.sub(r"[^A-Za-z0-9]+", "-", run.name)[-80:].strip("-")
        row = replace(row, report=f"{page.stem}_reports/{number}-{name}.html")
        write_page(page.parent / str(row.report), audit_page(audit))
    return row, {"path": run.name, **finding_data(audit), "error": None}, ()


def _table(rows: Sequence[RunRow]) -> str:
    header = "Verdict", "Run", "Episodes", "Proxy", "True return", "Note"
    return table([header, *((row.verdict, row.name, *row.figures, row.note) for row in rows)])
