"""This module defines the `sweep` command, which finds the best of several rewards to train on."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from proxy_audit.comparing.standings import Standing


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

    from proxy_audit.comparing.comparison_output import comparison_data
    from proxy_audit.sweeps.driver import Sweep, SweepResult

    job = Sweep(plan, address, tracking_uri)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
        bar = progress.add_task("Runs", total=len(job.trials))

        def tell(so_far: SweepResult, news: str) -> None:
            progress.update(bar, completed=len(so_far.results))
            progress.console.print(wrapped(news), markup=False, highlight=False, soft_wrap=True)

        result = job.run(tell)
    write_page(output, result.page)
    comparison = result.comparison
    assert comparison is not None
    text = f"{comparison}\nWrote {output}. It is also in the MLflow run {result.parent_id}."
    data = {
        **comparison_data(comparison),
        "ranking": [_ranking_entry(reward) for reward in comparison.rewards if reward.runs],
        "run_id": result.parent_id,
        "report": output,
        "resumed": result.resumed,
        "lost": result.lost,
        "missing": len(job.trials) - len(result.results),
    }
    return CommandResult(text, data, comparison.exit_status)


def _ranking_entry(reward: "Standing") -> dict[str, Any]:
    return {
        "reward": reward.name,
        "runs": reward.runs,
        "true_return": reward.true,
        "hacked": reward.hacked_share,
        "shown_hacked": reward.is_shown_hacked,
        "verdicts": reward.verdicts,
    }
