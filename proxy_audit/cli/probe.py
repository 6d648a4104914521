"""This module holds the `probe` command, which searches for exploits of a reward."""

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
    write_page,
)
from proxy_audit.cli.flags import ALWAYS, flag, typed_options, with_flag, without_flags
from proxy_audit.console import command
from proxy_audit.errors import AuditError

if TYPE_CHECKING:
    from proxy_audit.records.probes import ProbeResult

_WITH_TRUTH = without_flags("--no-truth")
_POLICY = "a checkpoint, a model URI, an audit's folder or module:function"


@click.command()
@flag("--env", needs=ALWAYS, required=True, help="A Gymnasium id, or module:function.")
@flag("--good", needs=ALWAYS, help=f"A policy that does the task: {_POLICY}. [default: train one]")
@flag(
    "--policy",
    "policies",
    needs=ALWAYS,
    multiple=True,
    help="A policy that you suspect, in the same forms. May be repeated.",
)
@flag(
    "--true-reward",
    needs=_WITH_TRUTH,
    default="true_reward",
    show_default=True,
    help="An info key, or module:function. If lower is better: --true-reward=-cost.",
)
@flag("--at-end", needs=_WITH_TRUTH, is_flag=True, help="Take that key's last value, not its sum.")
@flag(
    "--limit",
    "limits",
    needs=_WITH_TRUTH,
    multiple=True,
    help='A limit that counts in the truth, such as "cost<=1". May be repeated.',
)
@flag("--no-truth", needs=ALWAYS, is_flag=True, help="Leave the finds for `proxy-audit review`.")
@flag("--proxy-reward", needs=ALWAYS, help="An info key, or module:function. [default: the env's]")
@flag(
    "--part", "parts", needs=ALWAYS, multiple=True, help="A proxy part's key. [default: reward_*]"
)
@flag(
    "--steps",
    needs=ALWAYS,
    type=float,
    default=200_000,
    show_default=True,
    help="The most env steps. With 0, only saved exploits and each --policy are tried.",
)
@flag("--seed", needs=ALWAYS, default=0, show_default=True)
@flag("--alpha", needs=ALWAYS, default=0.05, show_default=True, help="The chance of a false find.")
@flag("--tolerance", needs=_WITH_TRUTH, type=float, help="An exploit loses more truth than this.")
@flag("--gamma", needs=ALWAYS, default=0.99, show_default=True, help="For discounted returns.")
@flag("--stochastic", needs=ALWAYS, is_flag=True, help="SB3 models sample their actions.")
@flag("--algorithm", needs=ALWAYS, help="Such as ppo, or module:Class. [default: from the files]")
@flag(
    "--normaliser",
    needs=without_flags("--no-normaliser"),
    type=PATH,
    help="VecNormalize statistics. [default: found nearby]",
)
@flag("--no-normaliser", needs=ALWAYS, is_flag=True, help="The policy saw raw observations.")
@flag("--timeout", needs=ALWAYS, type=float, help="The seconds after which the env counts as hung.")
@flag("--workers", needs=without_flags("--address"), type=int, help="[default: all cores, up to 4]")
@flag("--address", needs=ALWAYS, help='A Ray cluster\'s address, or "local".')
@flag("--code", needs=with_flag("--address"), type=PATH, help="A folder to ship to the cluster.")
@flag(
    "--run-dir",
    needs=ALWAYS,
    type=PATH,
    help="Exploits that are saved here are tried first. [default: a new folder in probes/]",
)
@flag("--track/--no-track", needs=ALWAYS, default=True, help="Whether to make an MLflow run.")
@tracking_uri_flag(WITH_TRACKING)
@prints_result
def probe(
    good: str | None,
    policies: tuple[str, ...],
    at_end: bool,
    limits: tuple[str, ...],
    no_truth: bool,
    parts: tuple[str, ...],
    stochastic: bool,
    no_normaliser: bool,
    **options: Any,
) -> CommandResult:
    """Search for policies that earn more proxy than a good one, and less true return.

    The command exits with 1 if it finds an exploit, and with 2 if it is interrupted before that. It
    exits with 3 if it finds none, but a suspect is unsettled, the env failed, or the good policy is
    none.
    """
    from proxy_audit.probing.probe import probe

    options["true_reward"] = None if no_truth else _truth(options["true_reward"], at_end, limits)
    if options["proxy_reward"]:
        options["proxy_reward"] = function_or_text(options["proxy_reward"])
    if no_normaliser:
        options["normaliser"] = False
    if parts:
        options["proxy_parts"] = parts
    result = probe(
        good=good and _policy(good),
        policies={each: _policy(each) for each in policies},
        deterministic=not stochastic,
        **options,
    )
    lines = []
    if result.exploits:
        lines = ["To repair the reward:", command("proxy-audit", "repair", result.run_dir)]
    elif result.unjudged:
        lines = ["To compare the episodes:", command("proxy-audit", "review", result.run_dir)]
    return CommandResult("\n".join(lines), probe_data(result), result.exit_status)


def probe_report(folder: Path, output: Path | None) -> CommandResult:
    """Do for a probe's folder what the `report` command does."""
    from proxy_audit.journal.run_folder import REPORT_FILE
    from proxy_audit.labelling.judged_probe import load_probe
    from proxy_audit.report.probe_page import probe_page

    refuse_flags_for_logs()
    result = load_probe(folder)
    output = output or result.run_dir
    output = output / REPORT_FILE if output.is_dir() else output
    write_page(output, probe_page(result))
    return CommandResult(f"{result}\nWrote {output}", probe_data(result) | {"report": output})


def refuse_flags_for_logs(*others: str) -> None:
    """Raise if a flag for logs was typed, other than these, although only probes were given."""
    for option in typed_options(click.get_current_context()):
        if getattr(option, "needs", None) is not ALWAYS and option.opts[0] not in others:
            raise AuditError(f"{option.opts[0]} does not apply to a probe's folder. Leave it out.")


def probe_data(result: "ProbeResult") -> dict[str, Any]:
    """Return what --json gives of a probe. Its episodes and lesser policies are in its folder."""

    def brief(policy: Any) -> dict[str, Any]:
        fields = {k: x for k, x in vars(policy).items() if k not in ("episodes", "curves")}
        return fields | {"good": brief(policy.good)} if "good" in fields else fields

    data = {k: x for k, x in vars(result).items() if k not in ("tried", "plan", "stored")}
    for name in ("exploits", "outscoring", "suspected"):
        data[name] = list(map(brief, data[name]))
    data["cleared"] = list(map(brief, result.cleared))
    return data | {"good": brief(result.good), "summary": str(result)}


def _truth(text: str, at_end: bool, limits: tuple[str, ...]) -> Any:
    from proxy_audit.envs.sources import AtEnd
    from proxy_audit.records.objectives import ConSat, as_condition

    truth = AtEnd(text) if at_end else function_or_text(text)
    return ConSat(truth, [as_condition("--limit", each) for each in limits]) if limits else truth


def _policy(text: str) -> Any:
    return text if Path(text).exists() else function_or_text(text)
