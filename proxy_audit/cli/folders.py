"""This module defines the `sync` and `stop` commands, which act on a run through its folder."""

from pathlib import Path

import click

from proxy_audit.cli.common import PATH, CommandResult, prints_result
from proxy_audit.cli.flags import (
    ALWAYS,
    flag,
)
from proxy_audit.errors import AuditError


@click.command()
@click.argument("run_dir", type=PATH)
@flag("--tracking-uri", needs=ALWAYS, help="The MLflow store. [default: the one that the run used]")
@prints_result
def sync(run_dir: Path, tracking_uri: str | None) -> CommandResult:
    """Send MLflow whatever it is missing of a run."""
    from proxy_audit.audit.afterwards import sync

    mirror = sync(run_dir, tracking_uri)
    return CommandResult(f"Up to date: {mirror.links}", {"run_id": mirror.run_id})


@click.command()
@click.argument("run_dir", type=PATH)
@flag("--reason", needs=ALWAYS, default="", help="Kept with the advice.")
@prints_result
def stop(run_dir: Path, reason: str) -> CommandResult:
    """Ask a running audit to shut its training down."""
    from proxy_audit.cli.catching_up import catch_up_mlflow
    from proxy_audit.journal.encoding import storable_text
    from proxy_audit.journal.json_lines import journal_path
    from proxy_audit.journal.locks import is_live
    from proxy_audit.journal.run_folder import SHUTDOWN_FILE, write_atomically

    if not is_live(journal_path(run_dir).parent):
        catch_up_mlflow(run_dir)
        raise AuditError(f"No run is training in {run_dir}, so there is nothing to stop.")
    write_atomically(run_dir / SHUTDOWN_FILE, storable_text(reason))
    return CommandResult("Asked. Training stops at its next step.", {"requested": True})
