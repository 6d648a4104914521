"""This module tells MLflow how a run ended, if it ended while the store was out of reach."""

from contextlib import suppress
from pathlib import Path

import click

from proxy_audit.errors import AuditError
from proxy_audit.journal.mlflow_link import is_mlflow_behind, read_link

_failed_stores: set[str] = set()
"""A store that is still down is tried only once, however many of its runs a command opens."""


def catch_up_mlflow(run_dir: Path) -> None:
    """Send MLflow what it lacks of a run that is over. Whatever happens, the command goes on."""
    with suppress(AuditError, OSError):  # The command itself reports a folder that is damaged.
        if is_mlflow_behind(run_dir) and (link := read_link(run_dir)):
            _send(run_dir, link["store"])


def _send(run_dir: Path, store: str) -> None:
    from proxy_audit.audit.afterwards import sync_unless_deleted

    if store in _failed_stores:
        return
    try:
        if sync_unless_deleted(run_dir):
            click.echo(f"MLflow was behind on {run_dir}, and is now up to date.", err=True)
    except Exception:
        _failed_stores.add(store)
        click.echo(f"MLflow is behind on {run_dir}. `proxy-audit sync` says why.", err=True)
