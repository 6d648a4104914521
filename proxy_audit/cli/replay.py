"""This module holds the `replay` command, which audits a past run by playing its checkpoints."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy_audit.cli.common import PATH, CommandResult, prints_result, tracking_uri_option
from proxy_audit.console import command
from proxy_audit.errors import AuditError
from proxy_audit.records.names import is_import_path
from proxy_audit.records.verdict import Verdict

if TYPE_CHECKING:
    from proxy_audit.journal.state import AuditState


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--env",
    "eval_env",
    required=True,
    help="A Gymnasium id, or module:function. It must pay the reward that training had.",
)
@click.option(
    "--true-reward",
    default="true_reward",
    show_default=True,
    help="An info key, or module:function. If lower is better: --true-reward=-cost.",
)
@click.option("--at-end", is_flag=True, help="Take that key's last value, and not its sum.")
@click.option("--proxy-reward", help="An info key, or module:function. [default: the env's reward]")
@click.option("--part", "parts", multiple=True, help="A proxy part's key. [default: reward_*]")
@click.option("--algorithm", help="Such as ppo, or module:Class. [default: from the files]")
@click.option("--normaliser", type=PATH, help="VecNormalize statistics. [default: found nearby]")
@click.option("--no-normaliser", is_flag=True, help="The policy saw raw observations.")
@click.option("--stochastic", is_flag=True, help="The policy will be served with sampled actions.")
@click.option("--alpha", default=0.05, show_default=True, help="False-alarm rate.")
@click.option("--tolerance", type=float, help="Changes up to this size do not count.")
@click.option("--eval-episodes", default=2000, show_default=True, help="For each open question.")
@click.option("--max-checkpoints", default=100, show_default=True)
@click.option("--workers", type=int, help="Processes. [default: all cores, if that pays]")
@click.option("--run-dir", type=PATH, help="[default: a folder in audits/]")
@click.option("--track/--no-track", default=True, help="Whether to make an MLflow run.")
@tracking_uri_option
@prints_result
def replay(
    paths: tuple[str, ...],
    at_end: bool,
    parts: tuple[str, ...],
    no_normaliser: bool,
    stochastic: bool,
    **options: Any,
) -> CommandResult:
    """Audit one training's SB3 checkpoints on fresh episodes, and find the best.

    Loading a checkpoint runs its code: give only those that you trust. Repeat the command to
    resume after an interruption. Exits with 1 if the verdict is hacking.
    """
    from proxy_audit.adapters.sb3.checkpoints.replay import replay
    from proxy_audit.cli.findings import finding_data
    from proxy_audit.envs.sources import AtEnd
    from proxy_audit.journal.run_folder import REPORT_FILE

    true = options["true_reward"]
    options["true_reward"] = AtEnd(true) if at_end else _source(true)
    if options["proxy_reward"]:
        options["proxy_reward"] = _source(options["proxy_reward"])
    if no_normaliser:
        options["normaliser"] = False
    if parts:
        options["proxy_parts"] = parts
    audit = replay(paths, deterministic=not stochastic, **options)
    report = audit.run_dir / REPORT_FILE
    lines = [f"Wrote {report}"]
    if audit.run_id:
        lines += ["To promote the best checkpoint, if it passes:", _gate(audit, options)]
    data = {
        **finding_data(audit),
        "best_checkpoint": audit.best,
        "report": report,
        "run_dir": audit.run_dir,
        "run_id": audit.run_id,
    }
    status = 1 if audit.finding.verdict == Verdict.HACKING else 0
    return CommandResult("\n".join(lines), data, status)


def _source(text: str) -> Any:
    """Return the function that "module:function" names, or else the text itself as an info key."""
    if not is_import_path(text):
        return text
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError) as error:
        raise AuditError(f"The reward {text!r} cannot be imported: {error}") from None


def _gate(audit: "AuditState", options: dict[str, Any]) -> str:
    """Return the `proxy-audit gate` command that would test and promote the best checkpoint."""
    from proxy_audit.adapters.sb3.eval_env import env_of_checkpoint

    last_checkpoint = Path(str(audit.snapshots[-1].source))
    env = env_of_checkpoint(options["eval_env"], last_checkpoint)
    arguments = ["gate", audit.run_id, "--name", "policy", "--env", env, "--candidate", "best"]
    if options["tracking_uri"]:
        arguments += ["--tracking-uri", options["tracking_uri"]]
    return command("proxy-audit", *arguments)
