"""This module holds the `label` command, which exports episodes to label and imports labels."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from proxy_audit.cli.common import PATH, CommandResult, decimal_option, prints_result
from proxy_audit.console import command
from proxy_audit.errors import AuditError

if TYPE_CHECKING:
    from proxy_audit.journal.state import AuditState

_MOST_HARMLESS_ROWS_SHOWN = 20
"""An import prints at most this many duplicate rows, and this many skipped ones.

The output of --json has them all.
"""


@click.command()
@click.argument("run_dir", type=PATH)
@click.option("--export", "queue", type=PATH, help="Write the episodes that await a label here.")
@click.option("--import", "filled", type=PATH, help="Take the labels in this table.")
@click.option("--overwrite", is_flag=True, help="Let the table replace earlier labels.")
@decimal_option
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
    from proxy_audit.journal.opening import load
    from proxy_audit.labelling.exchange import export_queue

    count = export_queue(load(run_dir), queue)
    text = f"Wrote {count} episodes to {queue}. Fill in true_return, then pass it to --import."
    return CommandResult(text, {"queued": count, "table": queue})


def _import(run_dir: Path, filled: Path, overwrite: bool, decimal: str | None) -> CommandResult:
    from proxy_audit.audit.afterwards import record_imported_labels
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
    # Duplicates count here, so that repeating an import that failed halfway completes it.
    if result.taken or result.duplicates:
        is_recorded = record_imported_labels(run_dir, state.settings)
        state = load(run_dir)
        if is_recorded:
            lines += _republish(state)
        else:
            lines.append("The live run will take them up within moments.")
    finding = state.finding
    lines.append(str(finding))
    lines += [f"Warning: {warning}" for warning in finding.warnings]
    data = vars(result) | {"verdict": finding.verdict}
    return CommandResult("\n".join(lines), data, 2 if result.refused else 0)


def _republish(state: "AuditState") -> list[str]:
    """Bring the run's report and its MLflow run up to date. Return the lines to print, if any."""
    from proxy_audit.journal.mlflow_link import read_link
    from proxy_audit.report.audit_page import refresh_report

    refresh_report(state)
    if not read_link(state.run_dir):
        return []
    from mlflow.exceptions import MlflowException

    from proxy_audit.audit.afterwards import sync

    try:
        sync(state.run_dir)
    except (AuditError, MlflowException) as error:
        return [
            f"MLflow was not updated ({error}). Later, run:",
            command("proxy-audit", "sync", state.run_dir),
        ]
    return []
