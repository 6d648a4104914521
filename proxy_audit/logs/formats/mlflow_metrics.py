"""The metrics of any MLflow run, as a log that `check` can read."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from proxy_audit.logs.formats import Record
from proxy_audit.logs.formats.loaded import LoadedLog
from proxy_audit.logs.runs import Run
from proxy_audit.logs.sheet import Log, Sheet, positions
from proxy_audit.tracking.store import TrackingStore, existing_run


def tracked_run(uri: str, tracking_uri: str | None) -> Run:
    """For `runs:/RUN_ID`."""
    run_id = uri.removeprefix("runs:").strip("/")
    return Run(uri, Path(run_id), [Record((), partial(_open, run_id, tracking_uri))])


def _open(run_id: str, tracking_uri: str | None) -> list[Log]:
    return [MetricsLog(run_id, TrackingStore.at(tracking_uri))]


class MetricsLog(Log):
    """Fetches only the metrics that are asked for."""

    format = "an MLflow run's metrics"

    def __init__(self, run_id: str, store: TrackingStore) -> None:
        self.source = f"runs:/{run_id}"
        self._run_id = run_id
        self._store = store
        with store.clear_errors():
            self._client = store.client()
            self._keys = sorted(existing_run(self._client, run_id).data.metrics)

    def names(self, expected: Sequence[str]) -> dict[str, bool]:
        return dict.fromkeys([*self._keys, "step"], True)

    def sheet(self, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        header = list(self.names(required))
        points = []
        wanted = {header[i] for i in positions(self.source, header, required, optional).values()}
        for key in wanted & set(self._keys):
            with self._store.clear_errors():
                history = self._client.get_metric_history(self._run_id, key)
            history.sort(key=lambda metric: (metric.timestamp, metric.step))
            points += [(x.timestamp, x.step, n, key, x.value) for n, x in enumerate(history)]
        log = LoadedLog(self.source, self.format, unit="step")
        log.add_points((key, step, value) for _, step, _, key, value in sorted(points))
        return log.sheet(required, optional)
