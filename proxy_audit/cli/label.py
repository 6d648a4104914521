"""`label`: the queue of episodes out, and their labels in."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from proxy_audit.cli.common import PATH, CommandResult, decimal_option, prints_result
from proxy_audit.console import command
from proxy_audit.errors import AuditError

if TYPE_CHECKING:
    from proxy_audit.journal.state import AuditState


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

    Exits with 2 if any row was refused. The other rows are taken all the same.
    """
    if (queue is None) == (filled is None):
        raise click.UsageError("Give either --export FILE or --import FILE.")
    from proxy_audit.audit.afterwards import record_imported_labels
    from proxy_audit.journal.opening import load
    from proxy_audit.labelling.exchange import export_queue, import_labels

    state = load(run_dir)
    if queue:
        count = export_queue(state, queue)
        text = f"Wrote {count} episodes to {queue}. Fill in true_return, then pass it to --import."
        return CommandResult(text, {"queued": count, "table": queue})
    assert filled is not None
    result = import_labels(state, filled, overwrite, decimal)
    notes = []
    if result.taken or result.duplicates:
        recorded = record_imported_labels(run_dir, state.settings)
        state = load(run_dir)  # now with the new labels
        notes = (
            _republish(state) if recorded else ["The live run will take them up within moments."]
        )
    finding = state.finding
    lines = [f"Took {result.taken} labels.", *result.refused, *result.duplicates[:20]]
    lines += [
        *result.skipped[:20],
        *notes,
        str(finding),
        *(f"Warning: {warning}" for warning in finding.warnings),
    ]
    data = vars(result) | {"verdict": finding.verdict}
    return CommandResult("\n".join(lines), data, 2 if result.refused else 0)


def _republish(state: "AuditState") -> list[str]:
    from proxy_audit.journal.mlflow_link import read_link
    from proxy_audit.report.audit_page import refresh_report

    refresh_report(state)
    if read_link(run_dir := state.run_dir):
        from mlflow.exceptions import MlflowException

        from proxy_audit.audit.afterwards import sync

        try:
            sync(run_dir)
        except (AuditError, MlflowException) as error:
            return [
                f"MLflow was not updated ({error}). Later, run:",
                command("proxy-audit", "sync", run_dir),
            ]
    return []
