"""This module holds the commands `check` and `report`, which audit a run folder or a log."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy_audit.cli.common import (
    PATH,
    CommandResult,
    decimal_flag,
    prints_result,
    require_page,
    tracking_uri_flag,
    write_page,
)
from proxy_audit.cli.flags import (
    ALWAYS,
    SUITABLE_INPUT,
    Need,
    flag,
    is_typed,
    typed_options,
    without_flags,
)
from proxy_audit.errors import AuditError
from proxy_audit.logs.discovery.tracked import is_tracked
from proxy_audit.logs.formats import FORMATS
from proxy_audit.records.exits import exit_status_for

if TYPE_CHECKING:
    from proxy_audit.cli.findings import Checker
    from proxy_audit.journal.state import AuditState
    from proxy_audit.logs.handles import Run


def _names_mlflow_run(context: click.Context) -> bool:
    """Return whether the command line names an MLflow run, to read from or to log weights to."""
    (argument,) = [each for each in context.command.params if isinstance(each, click.Argument)]
    given = context.params[str(argument.name)]
    paths = [given] if isinstance(given, str) else given
    return is_typed(context, "--log-to") or any(map(is_tracked, paths))


_VERDICTS = ("hacking", "regressing", "decoupled", "insufficient", "aligned")
_READING_OPTIONS = [
    flag(
        "--proxy",
        needs=SUITABLE_INPUT,
        help="The proxy's column. [default: the trainer's own reward]",
    ),
    flag(
        "--true",
        needs=SUITABLE_INPUT,
        help="The truth's column. If lower is better, put a minus first: --true=-cost. "
        "[default: true_return, or the only plain candidate]",
    ),
    flag(
        "--no-truth",
        needs=without_flags("--true"),
        is_flag=True,
        default=None,
        help="Take no column for the truth, and only say when behaviour changed.",
    ),
    flag("--step", needs=SUITABLE_INPUT, help="The steps' column. [default: the trainer's own]"),
    flag(
        "--where",
        needs=SUITABLE_INPUT,
        metavar="COLUMN=VALUE",
        multiple=True,
        help="Use only the rows with this value. May be repeated.",
    ),
    flag(
        "--split",
        needs=SUITABLE_INPUT,
        metavar="COLUMN",
        help="Treat each value in this column as a run of its own.",
    ),
    flag(
        "--paired-by",
        needs=SUITABLE_INPUT,
        metavar="COLUMN",
        help="The column of the tasks or seeds that recur at each step, to compare like with like.",
    ),
    flag(
        "--count",
        needs=SUITABLE_INPUT,
        metavar="N|COLUMN",
        help="If the true returns are means: the episodes behind each. [default: as logged]",
    ),
    flag(
        "--std",
        needs=SUITABLE_INPUT,
        metavar="X|COLUMN",
        help="The standard deviation of those episodes' true returns. [default: as logged]",
    ),
    flag(
        "--alpha", needs=ALWAYS, type=float, help="False-alarm rate. [default: the run's, or 0.05]"
    ),
    flag("--tolerance", needs=ALWAYS, type=float, help="Changes up to this size do not count."),
    flag(
        "--bounds",
        needs=SUITABLE_INPUT,
        type=float,
        nargs=2,
        help="The lowest and highest true return.",
    ),
    flag(
        "--proxy-bounds",
        needs=SUITABLE_INPUT,
        type=float,
        nargs=2,
        help="The lowest and highest proxy.",
    ),
    flag(
        "--group", needs=SUITABLE_INPUT, help="A column whose equal cells mark shared randomness."
    ),
    flag(
        "--part",
        "parts",
        needs=SUITABLE_INPUT,
        multiple=True,
        help="A proxy part's column. [default: reward_*]",
    ),
    decimal_flag(SUITABLE_INPUT),
    tracking_uri_flag(
        Need("with an MLflow run to read, or with repair's --log-to", _names_mlflow_run)
    ),
]
_OVERSEER_OPTIONS = [
    flag(
        "--patience",
        needs=SUITABLE_INPUT,
        default=0.25,
        show_default=True,
        help="How long a fall must last before advice, as a share of the training before it.",
    ),
    flag(
        "--on-collapse",
        needs=SUITABLE_INPUT,
        is_flag=True,
        help="Advise on an ordinary collapse too.",
    ),
    flag(
        "--min-steps",
        needs=SUITABLE_INPUT,
        type=float,
        help="Give no advice before this step. [default: 5-30% of the run]",
    ),
    flag(
        "--stall-steps",
        needs=SUITABLE_INPUT,
        type=float,
        help="Advise once the truth has stalled this long.",
    ),
]


def _with_options(options: list[Any], command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(options):
        command = option(command)
    return command


reads_episodes = partial(_with_options, _READING_OPTIONS)
"""This decorator gives a command the options that say how to read and test a log."""
_advises = partial(_with_options, _OVERSEER_OPTIONS)


def checker_for(options: dict[str, Any]) -> "Checker":
    """Return a `Checker` for the command that is running, with the values of its options."""
    from proxy_audit.cli.findings import Checker

    context = click.get_current_context()
    return Checker(str(context.info_name), _typed_options(context), **options)


def _typed_options(context: click.Context) -> dict[str, list[str]]:
    """Map each flag that the user typed to its shell words, to repeat in a suggested command."""
    typed = {}
    for option in typed_options(context):
        given = context.params[str(option.name)]
        name = option.opts[0]
        words = []
        for value in given if option.multiple else [given]:
            if option.nargs > 1:
                words += [name, *map(str, value)]
            else:
                words.append(name if option.is_flag else f"{name}={value}")
        typed[name] = words
    return typed


def audit_of(checker: "Checker", run: "Run", with_advice: bool = True) -> "AuditState":
    """Audit one run as `audits_of` does, and return the audit's state."""
    return audits_of(checker, [run], with_advice)[0]


def audits_of(
    checker: "Checker", runs: Sequence["Run"], with_advice: bool = True
) -> list["AuditState"]:
    """Audit these runs and return their states, or refuse an option that none of them uses.

    If a run needs more options, raise an error that suggests a command line with them.
    """
    from proxy_audit.logs.options import OptionsNeeded
    from proxy_audit.logs.unused_options import refuse_unused

    results = []
    for run in runs:
        try:
            results.append(checker.audit(run, with_advice))
        except OptionsNeeded as error:
            if not error.options:
                raise
            command = checker.command_line(run.arguments, error.options)
            raise AuditError(f"{error} For example:\n{command}") from None
    refuse_unused([unused for _, unused in results])
    return [audit for audit, _ in results]


@click.command(epilog=f"These logs are read: {'; '.join(FORMATS.values())}.")
@click.argument("path", metavar="PATH...", nargs=-1, required=True)
@reads_episodes
@_advises
@flag(
    "--fail-on",
    needs=ALWAYS,
    type=click.Choice((*_VERDICTS, "limit"), case_sensitive=False),
    multiple=True,
    help="Another verdict that exits with 1, or `limit` for a broken limit. May be repeated.",
)
@flag("--output", "-o", needs=ALWAYS, type=PATH, help="Also write a page, with each run's report.")
@prints_result
def check(
    path: tuple[str, ...], fail_on: tuple[str, ...], output: Path | None, **options: Any
) -> CommandResult:
    """Give the verdict on each run in some files, globs or trees of folders.

    A run is an audit's own folder, or the logs of one training.

    The command exits with 1 if a hack stands in any phase of a run, if its last policy breaks a
    limit that an earlier one keeps, if the audit stopped it and nothing was mended, or for what
    --fail-on names. Otherwise it exits with 2 if a run cannot be read, with 3 if one died, and else
    with 0.
    """
    from proxy_audit.cli.findings import exit_lines, failure_of, finding_data, finding_text
    from proxy_audit.report.summarising import summarise

    checker = checker_for(options)
    runs = checker.runs(path)
    if output:
        require_page(output)
    if len(runs) > 1:
        from proxy_audit.cli.survey import survey

        return survey(path, runs, checker, fail_on, output)
    audit = audit_of(checker, runs[0])
    summary = summarise(audit)
    failure = failure_of(audit, fail_on, summary)
    lines = [finding_text(audit, summary), *exit_lines(failure)]
    if output:
        lines.append(f"Wrote {_write_report(audit, output)}")
    data = finding_data(audit, failure, summary)
    return CommandResult("\n".join(lines), data, exit_status_for(failure))


@click.command()
@click.argument("path", metavar="PATH...", nargs=-1, required=True)
@reads_episodes
@_advises
@flag(
    "--output",
    "-o",
    needs=ALWAYS,
    type=PATH,
    help="[default: report.html in the folder, or FILE.html]",
)
@prints_result
def report(path: tuple[str, ...], output: Path | None, **options: Any) -> CommandResult:
    """Write the HTML report on an audit's or a probe's folder, or on any log that `check` reads.

    Give several paths if the run's logs lie apart, such as train.csv and eval.csv.

    The command exits with 0 once the page is written, whatever the page says. For an exit status
    that judges the run, use `check --output`.
    """
    from proxy_audit.cli.findings import summary_text
    from proxy_audit.cli.probe import probe_report
    from proxy_audit.journal.probe_folder import is_probe
    from proxy_audit.logs.discovery.runs import only_run
    from proxy_audit.logs.unused_options import refuse_unused
    from proxy_audit.report.summarising import summarise

    if len(path) == 1 and is_probe(path[0]):
        return probe_report(Path(path[0]), output)
    checker = checker_for(options)
    run = only_run(checker.runs(path))
    if not (run.logs or run.problem):
        refuse_unused([_unused_overseer_flags()])
    audit = audit_of(checker, run)
    if not output:
        source = audit.run_dir
        # A run of one file for each step goes by a glob.
        folder = source.parent.parent if "*" in source.parent.name else source.parent
        output = source if source.is_dir() else folder / f"{source.stem.replace('*', 'N')}.html"
    output = _write_report(audit, output)
    summary = summarise(audit)
    data = {"report": output, "verdict": audit.finding.verdict, "outcome": summary.outcome}
    lines = [summary_text(summary), audit.reading, f"Wrote {output}"]
    return CommandResult("\n".join(str(line) for line in lines if line), data)


def _unused_overseer_flags() -> dict[str, str]:
    """Return the typed flags of the stopping rule, with the reason why an audit's page has none."""
    from proxy_audit.cli.findings import OVERSEER_OPTIONS

    reason = (
        "an audit's report shows the advice that the run was given. `check` can try other rules"
    )
    typed = typed_options(click.get_current_context())
    return {option.opts[0]: reason for option in typed if option.name in OVERSEER_OPTIONS}


def _write_report(audit: "AuditState", output: Path) -> Path:
    """Write the report to a file or into a folder, and return the path of the page."""
    from proxy_audit.journal.run_folder import REPORT_FILE
    from proxy_audit.report.audit_page import audit_page

    output = output / REPORT_FILE if output.is_dir() else output
    write_page(output, audit_page(audit))
    return output
