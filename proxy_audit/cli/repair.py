"""This module holds the `repair` command, which proposes weights for a hacked reward's parts."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from proxy_audit.cli.checking import audits_of, checker_for, reads_episodes
from proxy_audit.cli.common import PATH, CommandResult, prints_result
from proxy_audit.errors import AuditError


@click.command()
@click.argument("paths", metavar="RUN...", nargs=-1, required=True)
@click.option(
    "--try",
    "tried",
    metavar="PART=WEIGHT",
    multiple=True,
    help="Judge this weight, and fit none. May be repeated. Other parts keep theirs.",
)
@click.option("--output", "-o", type=PATH, help="Save the weights as a JSON file.")
@click.option("--log-to", metavar="RUN_ID", help="Log the weights to this MLflow run.")
@reads_episodes
@prints_result
def repair(
    paths: tuple[str, ...],
    tried: tuple[str, ...],
    output: Path | None,
    log_to: str | None,
    **options: Any,
) -> CommandResult:
    """Propose weights under which the reward's parts rank the policies as the true return does.

    A RUN is an audit's folder, or any log that `check` reads. Give the oldest first: the reward to
    repair is the last one's. The command exits with 1 if no weights can be given.
    """
    from proxy_audit.repairing.proposal import Outcome
    from proxy_audit.repairing.repair import repair_audits

    weights = dict(map(_part_and_weight, tried)) or None
    checker = checker_for(options)
    audits = audits_of(checker, checker.runs(paths), with_advice=False)
    result = repair_audits(audits, weights)
    readings = dict.fromkeys(str(audit.reading) for audit in audits if audit.reading)
    lines = [str(result), *readings]
    if result.weights is None and (output or log_to):
        lines.append("There are no weights, so none were saved or logged.")
    if result.weights and output:
        result.save(output)
        lines.append(f"Wrote {output}")
    if result.weights and log_to:
        result.log_to_mlflow(log_to, options["tracking_uri"])
        lines.append(f"Logged the weights to the MLflow run {log_to}.")
    data = vars(result) | {"summary": str(result)}
    status = 1 if result.outcome is Outcome.CANNOT_HELP else 0
    return CommandResult("\n\n".join(lines), data, status)


def _part_and_weight(text: str) -> tuple[str, float]:
    """Parse a value of --try, such as "reward_speed=0.5", into a part's name and its weight."""
    part, _, number = text.rpartition("=")
    if part:
        with suppress(ValueError):
            return part.strip(), float(number)
    raise AuditError(f"--try takes PART=WEIGHT, such as reward_speed=0.5, not {text!r:.80}.")
