"""This module finds the runs that a user names in MLflow."""

from proxy_audit.logs.handles import Run


def is_tracked(given: str) -> bool:
    """Return whether a user's argument names something in MLflow, and not on disk."""
    return given.startswith("runs:/")


def tracked_runs(uri: str, tracking_uri: str | None) -> list[Run]:
    from proxy_audit.logs.formats import mlflow_metrics  # This module imports pandas.

    return mlflow_metrics.tracked_runs(uri, tracking_uri)
