"""This module reads the metrics of any MLflow run, which a user names as `runs:/RUN_ID`."""

from functools import partial
from pathlib import Path

import pandas as pd

from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.loaded import log_of_points
from proxy_audit.logs.handles import Hints, LogHandle, Run
from proxy_audit.logs.log import Log

_DESCRIPTION = "an MLflow run's metrics"


class MlflowMetrics(Format):
    """This format reads no files."""


FORMAT = MlflowMetrics()


def tracked_runs(uri: str, tracking_uri: str | None) -> list[Run]:
    """Return the run that `runs:/RUN_ID` names. MLflow is not contacted until its log is opened."""
    run_id = uri.removeprefix("runs:").strip("/")
    handle = LogHandle((), partial(_open, run_id, tracking_uri))
    return [Run(uri, Path(run_id), [handle], uri=uri)]


def _open(run_id: str, tracking_uri: str | None, hints: Hints) -> list[Log]:
    # MLflow takes seconds to import, and this module is loaded for every log.
    from proxy_audit.tracking.store import TrackingStore, existing_run

    source = f"runs:/{run_id}"
    store = TrackingStore.at(tracking_uri)
    with store.clear_errors():
        client = store.client()
        run = existing_run(client, run_id)
    metrics = sorted(run.data.metrics)
    has_died = run.info.status in ("FAILED", "KILLED")

    def fetch(names: list[str]) -> pd.DataFrame:
        logged = []
        for name in set(names) & set(metrics):
            with store.clear_errors():
                history = client.get_metric_history(run_id, name)
            history.sort(key=lambda point: (point.timestamp, point.step))
            for position, point in enumerate(history):
                logged.append((point.timestamp, point.step, position, name, point.value))
        points = ((name, step, value) for _, step, _, name, value in sorted(logged))
        return log_of_points(source, _DESCRIPTION, points).fetch(names)

    columns = list(dict.fromkeys([*metrics, "step"]))
    return [Log(source, _DESCRIPTION, columns, columns, fetch, is_sparse=True, has_died=has_died)]
