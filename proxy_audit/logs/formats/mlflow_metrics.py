"""This module reads the metrics of any MLflow run. `discovery/tracked.py` finds such runs."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.loaded import log_of_points
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log

if TYPE_CHECKING:  # MLflow takes seconds to import, and this module is loaded for every log.
    from proxy_audit.tracking.store import TrackingStore

_DESCRIPTION = "an MLflow run's metrics"


class MlflowMetrics(Format):
    """This format reads no files."""


FORMAT = MlflowMetrics()


def metrics_handle(
    store: "TrackingStore", run_id: str, metrics: Sequence[str], has_died: bool
) -> LogHandle:
    """Return a handle on a run's metrics. Each is fetched only once it is needed."""
    return LogHandle((), partial(_open, store, run_id, metrics, has_died))


def _open(
    store: "TrackingStore", run_id: str, metrics: Sequence[str], has_died: bool, hints: Hints
) -> list[Log]:
    source = f"runs:/{run_id}"
    with store.clear_errors():
        client = store.client()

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
