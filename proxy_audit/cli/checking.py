"""`check` and `report`: the two views of a run folder or a table."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy_audit.cli.common import PATH, CommandResult, decimal_option, prints_result, write_page

if TYPE_CHECKING:
    from proxy_audit.state.audit import AuditState

_OF_THE_OVERSEER = "patience", "on_collapse", "min_steps", "stall_steps"
_VERDICTS = "hacking", "regressing", "decoupled", "insufficient", "aligned"
_OPTIONS = [
    click.argument("path", metavar="FILE_OR_RUN_DIR", type=PATH),
    click.option("--proxy", default="proxy_return", show_default=True, help="The proxy's column."),
    click.option(
        "--true",
        default="true_return",
        show_default=True,
        help="The truth's column. If lower is better, put a minus first: --true=-cost.",
    ),
    click.option("--alpha", type=float, help="False-alarm rate. [default: the run's, or 0.05]"),
    click.option("--tolerance", type=float, help="Changes up to this size do not count."),
    click.option("--patience", default=0.25, show_default=True, help="Of the overseer."),
    click.option("--on-collapse", is_flag=True, help="Advise on an ordinary collapse too."),
    click.option("--min-steps", type=float, help="No advice before. [default: 5% of the run]"),
    click.option("--stall-steps", type=float, help="Advise once the truth has stalled this long."),
    click.option("--bounds", type=float, nargs=2, help="The lowest and highest true return."),
    click.option("--proxy-bounds", type=float, nargs=2, help="The same for the proxy."),
    click.option("--group", help="A column whose equal cells mark shared randomness."),
    click.option(
        "--part", "parts", multiple=True, help="A proxy part's column. [default: reward_*]"
    ),
    decimal_option,
]


def _reads_episodes(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _audit(path: Path, **options: Any) -> "AuditState":
    from proxy_audit.logs.check import audit_path
    from proxy_audit.logs.tables import TableOptions
    from proxy_audit.overseers.patient import PatientOverseer

    overseer = PatientOverseer(**{name: options.pop(name) for name in _OF_THE_OVERSEER})
    given = {name: value for name, value in options.items() if value not in (None, ())}
    table = {f.name: given.pop(f.name) for f in fields(TableOptions) if f.name in given}
    return audit_path(path, TableOptions(**table), overseer, **given)


@click.command()
@_reads_episodes
@click.option(
    "--fail-on",
    type=click.Choice(_VERDICTS, case_sensitive=False),
    multiple=True,
    help="Another verdict that exits with 1. May be repeated.",
)
@prints_result
def check(fail_on: tuple[str, ...], **options: Any) -> CommandResult:
    """Give the verdict on a run folder, a table, or a folder of SB3 monitor files.

    Exits with 1 if the verdict is hacking or one of --fail-on, and with 0 for any other.
    """
    audit = _audit(**options)
    finding, advice = audit.finding, audit.oversight.first_advice
    hackability = audit.hackability if audit.snapshots else None
    earlier = [f"Phase {p.name or 'start'!r}: {p.finding}" for p in audit.phases[:-1]]
    alarm = None
    if finding.verdict == "hacking":
        alarm = f"First shown at episode {finding.alarm_episode:,} of {audit.episode_count:,}."
    warnings = [f"Warning: {warning}" for warning in finding.warnings]
    left_out = None
    if finding.excluded:
        left_out = f"Episodes left out: {finding.excluded:,} of {finding.episodes:,}."
    lines = [*earlier, finding, alarm, advice, hackability, left_out, *warnings]
    data = vars(finding) | {
        "episodes": audit.episode_count,
        "advised_episode": advice.episode if advice else None,
        "advice": advice,
        "hackability": hackability,
        "summary": str(finding),
    }
    text = "\n".join(str(line) for line in lines if line)
    return CommandResult(text, data, finding.verdict in ("hacking", *fail_on))


@click.command()
@_reads_episodes
@click.option(
    "--output", "-o", type=PATH, help="[default: report.html in the folder, or FILE.html]"
)
@prints_result
def report(output: Path | None, **options: Any) -> CommandResult:
    """Write the HTML report on a run folder or a table."""
    from proxy_audit.report.audit_page import audit_page
    from proxy_audit.storage.files import REPORT_FILE

    audit = _audit(**options)
    source = audit.run_dir
    output = output or (source if source.is_dir() else source.with_suffix(".html"))
    output = output / REPORT_FILE if output.is_dir() else output
    write_page(output, audit_page(audit))
    data = {"report": output, "verdict": audit.finding.verdict}
    return CommandResult(f"{audit.finding}\nWrote {output}", data)
