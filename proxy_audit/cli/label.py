"""This module holds the `label` command, which exports episodes to label and imports labels."""

from pathlib import Path

import click

from proxy_audit.cli.common import PATH, CommandResult, decimal_flag, prints_result
from proxy_audit.cli.flags import (
    ALWAYS,
    flag,
    with_flag,
)
from proxy_audit.records.exits import ExitStatus

_MOST_HARMLESS_ROWS_SHOWN = 20
"""An import prints at most this many duplicate rows, and this many skipped ones.

The output of --json has them all.
"""


@click.command()
@click.argument("run_dir", type=PATH)
@flag(
    "--export", "queue", needs=ALWAYS, type=PATH, help="Write the episodes that await a label here."
)
@flag("--import", "filled", needs=ALWAYS, type=PATH, help="Take the labels in this table.")
@flag(
    "--overwrite",
    needs=with_flag("--import"),
    is_flag=True,
    help="Let the table replace earlier labels.",
)
@decimal_flag(with_flag("--import"))
@prints_result
def label(
    run_dir: Path, queue: Path | None, filled: Path | None, overwrite: bool, decimal: str | None
) -> CommandResult:
    """Export the episodes that an audit wants labelled, or import their true returns.

    The command exits with 2 if any row was refused. The other rows are taken all the same.
    """
    if queue and not filled:
        return _export(run_dir, queue)
    if filled and not queue:
        return _import(run_dir, filled, overwrite, decimal)
    raise click.UsageError("Give either --export FILE or --import FILE.")


def _export(run_dir: Path, queue: Path) -> CommandResult:
    from proxy_audit.cli.catching_up import catch_up_mlflow
    from proxy_audit.journal.opening import load
    from proxy_audit.labelling.exchange import export_queue

    catch_up_mlflow(run_dir)
    count = export_queue(load(run_dir), queue)
    text = f"Wrote {count} episodes to {queue}. Fill in true_return, then pass it to --import."
    return CommandResult(text, {"queued": count, "table": queue})


def _import(run_dir: Path, filled: Path, overwrite: bool, decimal: str | None) -> CommandResult:
    from proxy_audit.audit.afterwards import update_mlflow
    from proxy_audit.audit.label_delivery import deliver_labels
    from proxy_audit.journal.opening import load
    from proxy_audit.labelling.exchange import import_labels

    state = load(run_dir)
    result = import_labels(state, filled, overwrite, decimal)
    lines = [
        f"Took {result.taken} labels.",
        *result.refused,
        *result.duplicates[:_MOST_HARMLESS_ROWS_SHOWN],
        *result.skipped[:_MOST_HARMLESS_ROWS_SHOWN],
    ]
    is_left_to_the_run = False
    # Duplicates count here, so that repeating an import that failed halfway completes it.
    if result.taken or result.duplicates:
        is_left_to_the_run = not deliver_labels(run_dir, state.settings)
        state = load(run_dir)
        if is_left_to_the_run:
            lines.append("The run is live, and takes them up as it trains.")
        else:
            lines += update_mlflow(run_dir)
    finding = state.finding
    lines.append(str(finding))
    lines += [f"Warning: {warning}" for warning in finding.warnings]
    data = vars(result) | {"verdict": finding.verdict, "live": is_left_to_the_run}
    status = ExitStatus.ERROR if result.refused else ExitStatus.OK
    return CommandResult("\n".join(lines), data, status)
