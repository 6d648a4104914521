"""This module holds the commands `check` and `report`, which audit a run folder or a log."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy_audit.cli.common import (
    PATH,
    CommandResult,
    decimal_option,
    prints_result,
    require_page,
    tracking_uri_option,
    write_page,
)
from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import FORMATS

if TYPE_CHECKING:
    from proxy_audit.cli.findings import Checker
    from proxy_audit.journal.state import AuditState
    from proxy_audit.logs.handles import Run

_VERDICTS = ("hacking", "regressing", "decoupled", "insufficient", "aligned")
_READING_OPTIONS = [
    click.option("--proxy", help="The proxy's column. [default: the trainer's own reward]"),
    click.option(
        "--true",
        help="The truth's column. If lower is better, put a minus first: --true=-cost. "
        "[default: true_return, or SB3's success flag]",
    ),
    click.option("--step", help="The steps' column. [default: the trainer's own]"),
    click.option(
        "--count",
        metavar="N|COLUMN",
        help="If the true returns are means: the episodes behind each. [default: as logged]",
    ),
    click.option(
        "--std",
        metavar="X|COLUMN",
        help="The standard deviation of those episodes' true returns. [default: as logged]",
    ),
    click.option("--alpha", type=float, help="False-alarm rate. [default: the run's, or 0.05]"),
    click.option("--tolerance", type=float, help="Changes up to this size do not count."),
    click.option("--bounds", type=float, nargs=2, help="The lowest and highest true return."),
    click.option("--proxy-bounds", type=float, nargs=2, help="The lowest and highest proxy."),
    click.option("--group", help="A column whose equal cells mark shared randomness."),
    click.option(
        "--part", "parts", multiple=True, help="A proxy part's column. [default: reward_*]"
    ),
    decimal_option,
    tracking_uri_option,
]
_OVERSEER_OPTIONS = [
    click.option(
        "--patience",
        default=0.25,
        show_default=True,
        help="How long a fall must last before advice, as a share of the training before it.",
    ),
    click.option("--on-collapse", is_flag=True, help="Advise on an ordinary collapse too."),
    click.option(
        "--min-steps",
        type=float,
        help="Give no advice before this step. [default: 5-30% of the run]",
    ),
    click.option("--stall-steps", type=float, help="Advise once the truth has stalled this long."),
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


def _typed_options(context: click.Context) -> list[str]:
    """Return the options that the user typed, as shell arguments, except --proxy and --true.

    They are repeated in a command that is suggested to the user, which sets --proxy and --true
    itself.
    """
    words = []
    for option in context.command.params:
        name = str(option.name)
        is_typed = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        if not is_typed or not isinstance(option, click.Option) or name in ("proxy", "true"):
            continue
        values = context.params[name] if option.multiple else [context.params[name]]
        for value in values:
            words.append(option.opts[0])
            if option.nargs > 1:
                words += map(str, value)
            elif not option.is_flag:
                words.append(str(value))
    return words


def audit_of(checker: "Checker", run: "Run", with_advice: bool = True) -> "AuditState":
    """Audit one run, and return the audit's state.

    If it is unclear which columns hold the proxy and the true return, raise an error that suggests
    a command line which names them.
    """
    from proxy_audit.logs.columns import ColumnsNeeded

    try:
        return checker.audit(run, with_advice)
    except ColumnsNeeded as error:
        if not error.options:
            raise
        command = checker.command_line([run.argument], error.options)
        raise AuditError(f"{error} For example:\n{command}") from None


@click.command(epilog=f"These logs are read: {'; '.join(FORMATS.values())}.")
@click.argument("path", metavar="PATH...", nargs=-1, required=True)
@reads_episodes
@_advises
@click.option(
    "--fail-on",
    type=click.Choice(_VERDICTS, case_sensitive=False),
    multiple=True,
    help="Another verdict that exits with 1. May be repeated.",
)
@click.option("--output", "-o", type=PATH, help="Also write a page, with each run's report.")
@prints_result
def check(
    path: tuple[str, ...], fail_on: tuple[str, ...], output: Path | None, **options: Any
) -> CommandResult:
    """Give the verdict on each run in some files, globs or trees of folders.

    A run is an audit's own folder, or the logs of one training.

    The command exits with 1 if a hack stands in any phase of a run, if the audit stopped a run and
    its reward was not mended, or for a verdict named by --fail-on. Otherwise it exits with 2 if a
    run cannot be read, with 3 if one died, and else with 0.
    """
    from proxy_audit.cli.findings import exit_status, finding_data, finding_text

    checker = checker_for(options)
    runs = checker.runs(path)
    if output:
        require_page(output)
    if len(runs) > 1:
        from proxy_audit.cli.survey import survey

        return survey(path, runs, checker, fail_on, output)
    audit = audit_of(checker, runs[0])
    text = finding_text(audit)
    if output:
        text += f"\nWrote {_write_report(audit, output)}"
    return CommandResult(text, finding_data(audit), exit_status(audit, fail_on))


@click.command()
@click.argument("path", metavar="FILE_OR_RUN_DIR")
@reads_episodes
@_advises
@click.option(
    "--output", "-o", type=PATH, help="[default: report.html in the folder, or FILE.html]"
)
@prints_result
def report(path: str, output: Path | None, **options: Any) -> CommandResult:
    """Write the HTML report on one run: an audit's folder, or any log that `check` reads."""
    from proxy_audit.cli.findings import summary_text
    from proxy_audit.logs.runs import only_run

    checker = checker_for(options)
    audit = audit_of(checker, only_run(checker.runs([path])))
    if not output:
        source = audit.run_dir
        output = source if source.is_dir() else source.with_suffix(".html")
    output = _write_report(audit, output)
    data = {"report": output, "verdict": audit.finding.verdict}
    lines = [summary_text(audit), audit.reading, f"Wrote {output}"]
    return CommandResult("\n".join(str(line) for line in lines if line), data)


def _write_report(audit: "AuditState", output: Path) -> Path:
    """Write the report to a file or into a folder, and return the path of the page."""
    from proxy_audit.journal.run_folder import REPORT_FILE
    from proxy_audit.report.audit_page import audit_page

    output = output / REPORT_FILE if output.is_dir() else output
    write_page(output, audit_page(audit))
    return output
