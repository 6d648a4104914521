"""This module finds the runs that a user names in MLflow.

Every command imports it, so it loads neither MLflow nor pandas until an address is looked up.
"""

from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from proxy_audit.errors import AuditError
from proxy_audit.logs.from_mlflow.addresses import EXPERIMENT_PREFIX, RUN_PREFIX, Selection

if TYPE_CHECKING:
    from proxy_audit.logs.handles import Run


def is_tracked(given: str) -> bool:
    """Return whether a user's argument names something in MLflow, and not on disk."""
    return given.startswith((RUN_PREFIX, EXPERIMENT_PREFIX))


def tracked_runs(uri: str, tracking_uri: str | None) -> "list[Run]":
    """Return the runs at an MLflow address.

    If there are none, return one run whose `problem` says what is wrong.
    """
    from proxy_audit.logs.from_mlflow.search import runs_of_experiment, single_run
    from proxy_audit.logs.handles import Run

    try:
        if uri.startswith(RUN_PREFIX):
            return [single_run(uri.removeprefix(RUN_PREFIX).strip("/"), tracking_uri)]
        return list(runs_of_experiment(Selection.parse(uri), tracking_uri))
    except AuditError as error:
        return [Run(uri, Path(quote(uri, safe="")), problem=str(error), uri=uri)]
