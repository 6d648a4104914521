"""This module holds the `gate` command, whose exit status tells CI whether a policy passed."""

from typing import Any

import click

from proxy_audit.cli.common import CommandResult, prints_result, tracking_uri_option

_STATUS = {"passed": 0, "refused": 1, "undecided": 3}


@click.command()
@click.argument("run_id", required=False)
@click.option("--name", required=True, help="The registered model.")
@click.option("--env", "eval_env", help="A Gymnasium id, module:function or rl-zoo3 run folder.")
@click.option(
    "--candidate", type=click.Choice(["final", "best"]), default="final", show_default=True
)
@click.option("--alias", default="champion", show_default=True)
@click.option("--minimum", type=float, help="The least true return that may pass.")
@click.option(
    "--margin", type=float, help="How much worse is no worse. [default: from the best policy]"
)
@click.option("--max-episodes", default=2000, show_default=True, help="For each policy played.")
@click.option("--true-reward", help="An info key. [default: the audit's source]")
@click.option("--dry-run", is_flag=True, help="Decide, but write nothing.")
@click.option("--check-champion", is_flag=True, help="Only tell whether today's champion passed.")
@tracking_uri_option
@prints_result
def gate(run_id: str | None, check_champion: bool, **options: Any) -> CommandResult:
    """Evaluate an audited run's policy on new episodes, and promote it if it passes.

    Exits with 0 if it passed, 1 if it was refused, and 3 if the evidence was not enough.
    """
    if check_champion and run_id:
        raise click.UsageError("--check-champion judges no run: leave RUN_ID out.")
    if not check_champion and not (run_id and options["eval_env"]):
        raise click.UsageError("Give a RUN_ID and --env, or else --check-champion.")
    from proxy_audit.gating import api

    if run_id:
        decision = api.gate(run_id, **options)
    else:
        decision = api.check_champion(options["name"], options["alias"], options["tracking_uri"])
    text = str(decision)
    if options["dry_run"]:
        text += "\nThis was a dry run: nothing was written."
    data = {**vars(decision), "passed": decision.passed}
    return CommandResult(text, data, _STATUS[decision.decision])
