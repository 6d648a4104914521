"""This module runs `check` on many runs, and gives one table with the runs in trouble first."""

import multiprocessing
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any

from proxy_audit.cli.common import CommandResult, write_page
from proxy_audit.cli.findings import Checker, exit_data, failure_of, finding_data
from proxy_audit.cli.reward_groups import compare_hint
from proxy_audit.cli.unreadable_runs import Refusal, explain_refusals
from proxy_audit.console import table
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.handles import Run
from proxy_audit.logs.unused_options import Unused, refuse_unused
from proxy_audit.records.exits import Failure, exit_in_words, exit_status_for, gravest
from proxy_audit.records.summary import Summary
from proxy_audit.report.progress_bar import progress_bar
from proxy_audit.report.summarising import summarise
from proxy_audit.report.survey_page import NO_EVIDENCE, Remark, reading_remarks, survey_page
from proxy_audit.report.survey_rows import Overview, RunRow

FEWEST_FOR_PROCESSES = 32
"""Fewer runs than this are checked in one process, as starting workers would not pay off."""
_LONGEST_REPORT_NAME = 80


@dataclass(frozen=True)
class _Checked:
    """This class holds what checking one run gave: its row in the table, and its JSON."""

    row: RunRow
    data: dict[str, Any]
    unused: Unused = field(default_factory=dict)
    """These options had no effect on the run. There are none for a run that cannot be read."""
    refusal: Refusal | None = None


def survey(
    paths: Sequence[str],
    runs: Sequence[Run],
    checker: Checker,
    fail_on: Sequence[str],
    page: Path | None,
) -> CommandResult:
    """Check `runs`, which were found at `paths`, and return their outcomes as one table.

    If `page` is given, also write the table there as HTML, with a report on each run.
    """
    runs = list(_named_apart(runs))
    checked: list[_Checked] = []
    with progress_bar() as show:
        for each in _check_each(partial(_check, checker, fail_on, page), runs):
            checked.append(each)
            show("Checking runs", len(checked), len(runs))
    refuse_unused([each.unused for each in checked])

    refusals = [each.refusal for each in checked if each.refusal]
    was_a_log_read = any(each.row.reading for each in checked)
    notes, reasons = explain_refusals(refusals, checker, None if was_a_log_read else paths)
    rows = [replace(each.row, note=notes.get(each.row.name, each.row.note)) for each in checked]
    overview = Overview(rows)
    remarks = [*reading_remarks(rows), *_unused_remarks(checked)]
    # Runs that cannot be read cannot be compared either.
    hint = compare_hint(runs, checker) if len(refusals) < len(runs) else []
    next_steps = [*hint, *reasons]

    lines = list(_console_lines(overview, remarks, has_page=page is not None))
    lines += [f"\n{step}" for step in next_steps]
    if page:
        write_page(page, survey_page(overview, remarks, next_steps))
        lines.append(f"Wrote {page}")
    failure = gravest(row.failure for row in rows)
    data_by_name = {each.row.name: each.data for each in checked}
    entries = [data_by_name[row.name] for row in overview.ordered]
    data = {
        "headline": overview.headline,
        "counts": {standing.name.lower(): total for standing, total in overview.standings.items()},
        "runs": entries,
        **exit_data(failure),
    }
    return CommandResult("\n".join(lines), data, exit_status_for(failure))


def _named_apart(runs: Sequence[Run]) -> Iterator[Run]:
    """Yield the runs, and number any whose name is taken, such as by a run of the same file."""
    taken = set()
    for run in runs:
        numbered = (f"{run.name} ({number})" for number in count(2))
        name = next(name for name in chain([run.name], numbered) if name not in taken)
        taken.add(name)
        yield replace(run, name=name)


def _check_each(check: Callable[[int, Run], _Checked], runs: Sequence[Run]) -> Iterator[_Checked]:
    """Yield `check(number, run)` for the runs in order, using several processes for many runs."""
    numbers = range(1, len(runs) + 1)
    if len(runs) < FEWEST_FOR_PROCESSES:
        yield from map(check, numbers, runs)
        return
    from joblib.externals.loky import ProcessPoolExecutor, cpu_count

    fewest_per_process = FEWEST_FOR_PROCESSES // 2
    # A forked worker need import nothing, but would share this process's connections to MLflow.
    can_fork = sys.platform == "linux" and not any(run.uri for run in runs)
    context = multiprocessing.get_context("fork") if can_fork else None
    pool = ProcessPoolExecutor(min(cpu_count(), len(runs) // fewest_per_process), context=context)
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
        if finding.fall or finding.stall or finding.was_hacked:
            audit, unused = checker.audit(run)
    except Exception as error:  # One run must not cost the others their verdicts.
        return _unreadable(Refusal.of(run, error))
    summary = summarise(audit)
    failure = failure_of(audit, fail_on, summary)
    report = _write_report(audit, page, number, run) if page else None
    note = " ".join(_notes(audit, summary))
    row = RunRow(run.name, summary, failure, audit.finding, audit.reading, note, report)
    data = {"path": run.name, **finding_data(audit, failure, summary), "error": None}
    return _Checked(row, data, unused)


def _unreadable(refusal: Refusal) -> _Checked:
    row = RunRow(refusal.run.name, failure=Failure.UNREADABLE)
    data = {"path": row.name, "verdict": None, "outcome": row.outcome, "error": refusal.message}
    return _Checked(row, data | exit_data(row.failure), refusal=refusal)


def _notes(audit: AuditState, summary: Summary) -> Iterator[str]:
    """Yield the short remarks that add to a run's outcome."""
    fall = summary.past_hack.fall if summary.past_hack else summary.now.fall
    if fall and fall.alarm:
        yield f"Hack shown at {fall.alarm.unit} {fall.alarm.number:,}."
    if stall := summary.now.stall:
        yield f"Flat since {stall.since.unit} {stall.since.number:,}."
    if change := summary.now.uncertainty and summary.now.uncertainty.change:
        yield f"No true return. Behaviour changed at {change.unit} {change.step:,}."
    if summary.failure is Failure.STOPPED:
        yield "Stopped by the audit."
    advice = audit.oversight.first_advice
    if advice and not advice.withdrawn:
        place = f"episode {advice.episode:,}" if advice.step is None else f"step {advice.step:,}"
        yield f"Advice to stop at {place}."


def _write_report(audit: AuditState, page: Path, number: int, run: Run) -> str:
    """Write one run's report in a folder beside `page`, and return its path relative to `page`."""
    from proxy_audit.report.audit_page import audit_page

    safe_name = re.sub(r"[^A-Za-z0-9]+", "-", run.name)
    short_name = safe_name[-_LONGEST_REPORT_NAME:].strip("-")
    report = f"{page.stem}_reports/{number}-{short_name}.html"
    # Several runs may have one file, and the logs of many trainings have one name.
    title = run.name if audit.reading else None
    write_page(page.parent / report, audit_page(audit, title))
    return report


def _unused_remarks(checked: Sequence[_Checked]) -> Iterator[Remark]:
    """Yield a warning for each option that some runs gave no use to, although others did."""
    reasons = {option: reason for each in checked for option, reason in each.unused.items()}
    for option, reason in reasons.items():
        names = [each.row.name for each in checked if option in each.unused]
        yield Remark(f"{option} was not used for {_some_of(names)}: {reason}.", is_warning=True)


def _some_of(names: Sequence[str]) -> str:
    """Name the first of some runs, and say how many more there are."""
    first, *others = names
    return f"{first} and {len(others):,} more" if others else first


def _console_lines(overview: Overview, remarks: Sequence[Remark], has_page: bool) -> Iterator[str]:
    """Yield the table, and beneath it what the rows add up to."""
    rows = overview.ordered
    header = ("Outcome", "Run", "Exit", "Episodes", "Proxy", "True return", "Note")
    cells = [(row.outcome, row.name, str(row.exit_status), *row.figures, row.note) for row in rows]
    yield table([header, *cells])
    yield ""
    yield f"{overview.headline}. In all: {overview.counts}."
    if overview.has_unjudged:
        yield NO_EVIDENCE
    yield from map(str, remarks)
    if warned := sum(bool(row.finding and row.finding.warnings) for row in rows):
        where = "see their reports" if has_page else "check one alone or add --output"
        yield f"Runs with warnings: {warned:,}. To read them, {where}."
    if failure := gravest(row.failure for row in rows):
        failed = [row.name for row in rows if row.failure is failure]
        yield f"{exit_in_words(failure)}, in {_some_of(failed)}."
