"""This module defines the `sweep` command, which finds the best of several rewards to train on."""

from pathlib import Path

import click

from proxy_audit.cli.common import (
    PATH,
    CommandResult,
    prints_result,
    require_page,
    tracking_uri_option,
    write_page,
)
from proxy_audit.cli.flags import (
    ALWAYS,
    flag,
)
from proxy_audit.console import wrapped
from proxy_audit.records.exits import ExitStatus
from proxy_audit.records.figures import counted


@click.command()
@click.argument("settings", type=PATH)
@flag(
    "--address", needs=ALWAYS, help="A Ray cluster's address. [default: start Ray on this machine]"
)
@flag("--output", "-o", needs=ALWAYS, type=PATH, default="sweep.html", show_default=True)
@tracking_uri_option
@prints_result
def sweep(
    settings: Path, output: Path, address: str | None, tracking_uri: str | None
) -> CommandResult:
    """Train each reward in SETTINGS on each seed, audited, and rank the rewards.

    A repeat trains only what is missing. Exits with 3 if any run is still missing at the end.
    """
    from proxy_audit.sweeps.plan import read_plan

    # The settings are read before the slow imports, so that a mistake is reported at once.
    plan = read_plan(settings)
    require_page(output)
    from rich.progress import MofNCompleteColumn, Progress

    from proxy_audit.sweeps.driver import Sweep, SweepResult

    job = Sweep(plan, address, tracking_uri)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        bar = progress.add_task("Runs", total=len(job.trials))

        def tell(so_far: SweepResult, news: str) -> None:
            progress.update(bar, completed=len(so_far.results))
            progress.console.print(wrapped(news), markup=False, highlight=False, soft_wrap=True)

        result = job.run(tell)
    write_page(output, result.page)
    missing = len(job.trials) - len(result.results)
    lines = [f"{place}. {entry}" for place, entry in enumerate(result.ranking, 1)]
    if conclusion := result.conclusion:
        lines.append(f"{conclusion.headline}. {conclusion.reason}")
    if missing:
        lines.append(f"{counted(missing, 'run')} did not finish. Repeat the command to try again.")
    lines.append(f"Wrote {output}. It is also in the MLflow run {result.parent_id}.")
    data = {
        "ranking": result.ranking,
        "run_id": result.parent_id,
        "report": output,
        "resumed": result.resumed,
        "lost": result.lost,
        "missing": missing,
    }
    status = ExitStatus.INCOMPLETE if missing else ExitStatus.OK
    return CommandResult("\n".join(lines), data, status)
