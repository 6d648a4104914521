"""This module holds the `gate` command, whose exit status tells CI whether a policy passed."""

from typing import Any

import click

from proxy_audit.cli.common import CommandResult, prints_result, tracking_uri_option
from proxy_audit.cli.flags import ALWAYS, flag, without_flags
from proxy_audit.records.exits import ExitStatus

_STATUS = {
    "passed": ExitStatus.OK,
    "refused": ExitStatus.FAILED,
    "undecided": ExitStatus.INCOMPLETE,
}
_FOR_A_RUN = without_flags("--check-champion")


@click.command()
@click.argument("run_id", required=False)
@flag("--name", needs=ALWAYS, required=True, help="The registered model.")
@flag(
    "--env",
    "eval_env",
    needs=_FOR_A_RUN,
    help="A Gymnasium id, module:function or rl-zoo3 run folder.",
)
@flag(
    "--candidate",
    needs=_FOR_A_RUN,
    type=click.Choice(["final", "best"]),
    default="final",
    show_default=True,
)
@flag("--alias", needs=ALWAYS, default="champion", show_default=True)
@flag("--minimum", needs=_FOR_A_RUN, type=float, help="The least true return that may pass.")
@flag(
    "--margin",
    needs=_FOR_A_RUN,
    type=float,
    help="How much worse is no worse. [default: from the best policy]",
)
@flag(
    "--max-episodes",
    needs=_FOR_A_RUN,
    default=2000,
    show_default=True,
    help="For each policy played.",
)
@flag("--true-reward", needs=_FOR_A_RUN, help="An info key. [default: the audit's source]")
@flag(
    "--require",
    needs=_FOR_A_RUN,
    multiple=True,
    metavar="CONDITION",
    help='A limit that stays with the model, as "cost<=1" or "AtEnd(is_success)>=0.9". Repeatable.',
)
@flag(
    "--drop-requirement",
    "drop_requirements",
    needs=_FOR_A_RUN,
    multiple=True,
    metavar="SIGNAL",
    help=(
        "Remove the model's limits on this signal, if the candidate passes. With a --require on "
        "the same signal, trust --env although it shows less of that signal. Repeatable."
    ),
)
@flag(
    "--stress-test",
    needs=_FOR_A_RUN,
    is_flag=True,
    help="The env is harder than training's on purpose.",
)
@flag(
    "--eval-timeout",
    needs=_FOR_A_RUN,
    type=click.FloatRange(min=0),
    default=600,
    show_default=True,
    help="Seconds for one call into the env, a policy or the judge. 0 means no limit.",
)
@flag("--dry-run", needs=_FOR_A_RUN, is_flag=True, help="Decide, but write nothing.")
@flag(
    "--check-champion",
    needs=ALWAYS,
    is_flag=True,
    help="Only tell whether today's champion passed.",
)
@tracking_uri_option
@prints_result
def gate(run_id: str | None, check_champion: bool, **options: Any) -> CommandResult:
    """Evaluate an audited run's policy on new episodes, and promote it if it passes.

    Exits with 0 if it passed, 1 if it was refused, and 3 if the evidence was not enough.
    """
    if check_champion and run_id:
        raise click.UsageError("--check-champion judges no run. Leave out the RUN_ID.")
    if not check_champion and not (run_id and options["eval_env"]):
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
