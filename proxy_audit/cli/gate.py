"""This module holds the `gate` command, whose exit status tells CI whether a policy passed."""

from typing import Any

import click
from click.core import ParameterSource

from proxy_audit.cli.common import CommandResult, prints_result, tracking_uri_option

_STATUS = {"passed": 0, "refused": 1, "undecided": 3}
_USED_BY_CHECK_CHAMPION = {"name", "alias", "tracking_uri", "check_champion", "as_json"}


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
@click.option(
    "--require",
    multiple=True,
    metavar="CONDITION",
    help='A limit that stays with the model, as "cost<=1" or "AtEnd(is_success)>=0.9". Repeatable.',
)
@click.option(
    "--drop-requirement",
    "drop_requirements",
    multiple=True,
    metavar="SIGNAL",
    help="Remove the model's limits on this signal, if the candidate passes. Repeatable.",
)
@click.option("--stress-test", is_flag=True, help="The env is harder than training's on purpose.")
@click.option(
    "--eval-timeout",
    type=click.FloatRange(min=0),
    default=600,
    show_default=True,
    help="Seconds for one call into the env, a policy or the judge. 0 means no limit.",
)
@click.option("--dry-run", is_flag=True, help="Decide, but write nothing.")
@click.option("--check-champion", is_flag=True, help="Only tell whether today's champion passed.")
@tracking_uri_option
@prints_result
def gate(run_id: str | None, check_champion: bool, **options: Any) -> CommandResult:
    """Evaluate an audited run's policy on new episodes, and promote it if it passes.

    Exits with 0 if it passed, 1 if it was refused, and 3 if the evidence was not enough.
    """
    if check_champion:
        _refuse_options_of_a_run()
    elif not (run_id and options["eval_env"]):
        raise click.UsageError("Give a RUN_ID and --env, or else --check-champion.")
    from proxy_audit.gating import api

    if run_id:
        options["eval_timeout"] = options["eval_timeout"] or None
        decision = api.gate(run_id, **options)
    else:
        decision = api.check_champion(options["name"], options["alias"], options["tracking_uri"])
    text = str(decision)
    if options["dry_run"]:
        text += "\nThis was a dry run: nothing was written."
    data = {**vars(decision), "passed": decision.passed}
    return CommandResult(text, data, _STATUS[decision.decision])


def _refuse_options_of_a_run() -> None:
    """Raise a usage error if the user gave anything that --check-champion would ignore."""
    context = click.get_current_context()
    unused = [
        "RUN_ID" if each.name == "run_id" else each.opts[0]
        for each in context.command.params
        if each.name not in _USED_BY_CHECK_CHAMPION
        and context.get_parameter_source(each.name or "") is ParameterSource.COMMANDLINE
    ]
    if unused:
        raise click.UsageError(f"--check-champion judges no run: leave out {', '.join(unused)}.")
