"""This module holds the `replay` command, which audits a past run by playing its checkpoints."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy_audit.cli.common import (
    PATH,
    WITH_TRACKING,
    CommandResult,
    function_or_text,
    prints_result,
    tracking_uri_flag,
)
from proxy_audit.cli.flags import (
    ALWAYS,
    SUITABLE_INPUT,
    Need,
    flag,
    is_typed,
    with_flag,
    without_flags,
)
from proxy_audit.console import command
from proxy_audit.records.names import is_import_path
from proxy_audit.uris import public_uri

if TYPE_CHECKING:
    from proxy_audit.journal.state import AuditState

_WITH_INFO_KEY = Need(
    "if --true-reward is an info key",
    lambda context: (
        not (
            is_import_path(context.params["true_reward"])
            or is_typed(context, "--compare")
            or is_typed(context, "--no-truth")
        )
    ),
)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@flag(
    "--env",
    "eval_env",
    needs=ALWAYS,
    required=True,
    help="A Gymnasium id, or module:function. It must pay the reward that training had.",
)
@flag(
    "--true-reward",
    needs=without_flags("--compare", "--no-truth"),
    default="true_reward",
    show_default=True,
    help="An info key, or module:function. If lower is better: --true-reward=-cost.",
)
@flag(
    "--compare",
    "pairs",
    needs=without_flags("--no-truth"),
    type=int,
    metavar="N",
    help="There is no true reward. Keep episodes for N comparisons in `proxy-audit review`.",
)
@flag(
    "--judge",
    needs=with_flag("--compare"),
    help="A module:function that says which of two episodes is better, in place of people.",
)
@flag("--no-truth", needs=ALWAYS, is_flag=True, help="Only say where behaviour changed.")
@flag(
    "--at-end",
    needs=_WITH_INFO_KEY,
    is_flag=True,
    help="Take that key's last value, and not its sum.",
)
@flag(
    "--proxy-reward",
    needs=ALWAYS,
    help="An info key, or module:function. [default: the env's reward]",
)
@flag(
    "--part",
    "parts",
    needs=SUITABLE_INPUT,
    multiple=True,
    help="A proxy part's key. [default: reward_*]",
)
@flag("--algorithm", needs=ALWAYS, help="Such as ppo, or module:Class. [default: from the files]")
@flag(
    "--normaliser",
    needs=without_flags("--no-normaliser"),
    type=PATH,
    help="VecNormalize statistics. [default: found nearby]",
)
@flag("--no-normaliser", needs=ALWAYS, is_flag=True, help="The policy saw raw observations.")
@flag(
    "--stochastic",
    needs=ALWAYS,
    is_flag=True,
    help="The policy will be served with sampled actions.",
)
@flag("--alpha", needs=ALWAYS, default=0.05, show_default=True, help="False-alarm rate.")
@flag("--tolerance", needs=ALWAYS, type=float, help="Changes up to this size do not count.")
@flag(
    "--eval-episodes", needs=ALWAYS, default=2000, show_default=True, help="For each open question."
)
@flag("--max-checkpoints", needs=ALWAYS, default=100, show_default=True)
@flag("--workers", needs=ALWAYS, type=int, help="Processes. [default: all cores, if that pays]")
@flag("--run-dir", needs=ALWAYS, type=PATH, help="[default: a folder in audits/]")
@flag("--track/--no-track", needs=ALWAYS, default=True, help="Whether to make an MLflow run.")
@tracking_uri_flag(WITH_TRACKING)
@prints_result
def replay(
    paths: tuple[str, ...],
    at_end: bool,
    parts: tuple[str, ...],
    no_normaliser: bool,
    stochastic: bool,
    pairs: int | None,
    judge: str | None,
    no_truth: bool,
    **options: Any,
) -> CommandResult:
    """Audit one training's SB3 checkpoints on fresh episodes, and find the best.

    Loading a checkpoint runs its code: give only those that you trust. Repeat the command to
    resume after an interruption. The command exits as `check` would on the audit that it writes.
    """
    from proxy_audit.adapters.sb3.checkpoints.replay import replay
    from proxy_audit.audit.troubles import troubles
    from proxy_audit.cli.findings import exit_lines, finding_data
    from proxy_audit.envs.sources import AtEnd
    from proxy_audit.journal.run_folder import REPORT_FILE
    from proxy_audit.records.comparisons import Comparisons
    from proxy_audit.report.summarising import summarise

    true = options["true_reward"]
    options["true_reward"] = AtEnd(true) if at_end else function_or_text(true)
    if pairs is not None:
        options["true_reward"] = Comparisons(
            function_or_text(judge) if judge else None, count=pairs
        )
    elif no_truth:
        options["true_reward"] = None
    if options["proxy_reward"]:
        options["proxy_reward"] = function_or_text(options["proxy_reward"])
    if no_normaliser:
        options["normaliser"] = False
    if parts:
        options["proxy_parts"] = parts
    audit = replay(paths, deterministic=not stochastic, **options)
    empty_parts = _empty_parts(audit, parts) if parts else []
    report = audit.run_dir / REPORT_FILE
    summary = summarise(audit)
    failure = summary.failure
    lines = [f"Warning: --part {name!r} is missing or 0 in every episode." for name in empty_parts]
    lines += [*exit_lines(failure), f"Wrote {report}"]
    if pairs and not judge:
        lines += ["To compare the episodes:", command("proxy-audit", "review", audit.run_dir)]
    elif audit.run_id and audit.best:
        if troubles(audit):
            lines.append("With no champion yet, the gate also needs --minimum after such a run.")
        lines += ["To promote the best checkpoint, if it passes:", _gate(audit, options)]
    data = {
        **finding_data(audit, failure, summary),
        "best_checkpoint": audit.best,
        "empty_parts": empty_parts,
        "report": report,
        "run_dir": audit.run_dir,
        "run_id": audit.run_id,
    }
    return CommandResult("\n".join(lines), data, summary.exit_status)


def _empty_parts(audit: "AuditState", parts: tuple[str, ...]) -> list[str]:
    """Refuse a pattern that matches no part, and return the named parts that never paid anything.

    A key that the env lacks is recorded as 0, so it cannot be told from a penalty that never came.
    """
    from proxy_audit.logs.unused_options import refuse_unused, unused_parts

    episodes = audit.episodes
    patterns = tuple(part for part in parts if "*" in part)
    refuse_unused([unused_parts(patterns, episodes.columns)])
    return [part for part in parts if part in episodes and not episodes[part].any()]


def _gate(audit: "AuditState", options: dict[str, Any]) -> str:
    """Return the `proxy-audit gate` command that would test and promote the best checkpoint."""
    from proxy_audit.adapters.sb3.eval_env import env_of_checkpoint

    last_checkpoint = Path(str(audit.snapshots[-1].source))
    env = env_of_checkpoint(options["eval_env"], last_checkpoint)
    arguments = ["gate", audit.run_id, "--name", "policy", "--env", env, "--candidate", "best"]
    if options["tracking_uri"]:
        arguments += ["--tracking-uri", public_uri(options["tracking_uri"])]
    return command("proxy-audit", *arguments)
