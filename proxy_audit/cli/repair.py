"""This module holds the `repair` command, which proposes weights for a hacked reward's parts."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from proxy_audit.cli.checking import audits_of, checker_for, reads_episodes
from proxy_audit.cli.common import PATH, CommandResult, prints_result
from proxy_audit.cli.flags import ALWAYS, flag, without_flags
from proxy_audit.cli.probe import probe_data, refuse_flags_for_logs
from proxy_audit.errors import AuditError
from proxy_audit.records.exits import ExitStatus


@click.command()
@click.argument("paths", metavar="RUN...", nargs=-1, required=True)
@flag(
    "--try",
    "tried",
    needs=ALWAYS,
    metavar="PART=WEIGHT",
    multiple=True,
    help="Judge this weight, and fit none. May be repeated. Other parts keep theirs.",
)
@flag(
    "--keep",
    needs=without_flags("--try"),
    metavar="PART",
    multiple=True,
    help="Do not move this part's weight against the task's reward. May be repeated.",
)
@flag(
    "--rounds",
    needs=without_flags("--try"),
    default=0,
    help="If the last RUN is a probe, probe the repaired reward again up to this many times.",
)
@flag("--output", "-o", needs=ALWAYS, type=PATH, help="Save the weights as a JSON file.")
@flag("--log-to", needs=ALWAYS, metavar="RUN_ID", help="Log the weights to this MLflow run.")
@reads_episodes
@prints_result
def repair(
    paths: tuple[str, ...],
    tried: tuple[str, ...],
    keep: tuple[str, ...],
    rounds: int,
    output: Path | None,
    log_to: str | None,
    **options: Any,
) -> CommandResult:
    """Propose the smallest change to the weights of a reward's parts that mends the reward.

    A RUN is an audit's or a probe's folder, or any log that `check` reads. Give the oldest first:
    the reward to repair is the last one's. The command exits with 1, and saves nothing, if no
    weights can be given or if the tried ones do not pass.
    """
    from proxy_audit.journal.probe_folder import is_probe
    from proxy_audit.labelling.judged_probe import load_probe
    from proxy_audit.repairing.evidence import Run
    from proxy_audit.repairing.proposal import Outcome
    from proxy_audit.repairing.repair import repair_runs

    weights = _tried_weights(tried)
    logs = [each for each in paths if not is_probe(each)]
    probes = [load_probe(each) for each in paths if is_probe(each)]
    audits = []
    if logs:
        checker = checker_for(options)
        audits = audits_of(checker, checker.runs(logs), with_advice=False)
    else:
        refuse_flags_for_logs("--keep", "--rounds", "--tracking-uri")
    runs: list[Run] = [*audits, *probes] if is_probe(paths[-1]) else [*probes, *audits]
    result = repair_runs(runs, weights, keep, rounds)
    # Weights that could not even be tried have not passed.
    has_failed = result.outcome is Outcome.CANNOT_HELP or (bool(weights) and not result.passed)
    has_weights = bool(result.weights) and not has_failed
    readings = dict.fromkeys(str(audit.reading) for audit in audits if audit.reading)
    lines = [str(result), *readings]
    if not has_weights and (output or log_to):
        lines.append("There are no weights to use, so none were saved or logged.")
    if has_weights and output:
        result.save(output)
        lines.append(f"Wrote {output}")
    if has_weights and log_to:
        result.log_to_mlflow(log_to, options["tracking_uri"])
        lines.append(f"Logged the weights to the MLflow run {log_to}.")
    data = vars(result) | {"summary": str(result), "named_parts": bool(result.named_parts)}
    data["probes"] = list(map(probe_data, result.probes))
    status = ExitStatus.FAILED if has_failed else ExitStatus.OK
    return CommandResult("\n\n".join(lines), data, status)


def _tried_weights(values: tuple[str, ...]) -> dict[str, float] | None:
    """Return the weights that --try gives, or None if it was not used."""
    weights: dict[str, float] = {}
    for part, weight in map(_part_and_weight, values):
        if part in weights:
            raise AuditError(f"--try gives {part!r} two weights. Try one at a time.")
        weights[part] = weight
    return weights or None


def _part_and_weight(text: str) -> tuple[str, float]:
    """Parse a value of --try, such as "reward_speed=0.5", into a part's name and its weight."""
    part, _, number = text.rpartition("=")
    if part:
        with suppress(ValueError):
            return part.strip(), float(number)
    raise AuditError(f"--try takes PART=WEIGHT, such as reward_speed=0.5, not {text!r:.80}.")
