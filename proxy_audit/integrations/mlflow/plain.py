"""An MLflow run for work that has no journal to mirror."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from proxy_audit.errors import AuditWarning
from proxy_audit.integrations.mlflow.mirror import Destination
from proxy_audit.storage.events import now


class PlainRun:
    """Joins the active run, or makes one. If the store fails, the work goes on untracked."""

    def __init__(self, uri: str | None, name: str, params: Mapping[str, object]) -> None:
        self._to, self._client = Destination.here(uri), None
        self.run_id = self._to.user_run
        with self._tolerant():
            self._to.store.create_if_missing()
            client: MlflowClient = self._to.store.client()
            self.run_id = (
                self.run_id
                or client.create_run(self._to.experiment(client), run_name=name).info.run_id
            )
            client.log_batch(
                self.run_id, params=[Param(f"nelson.{k}", str(v)) for k, v in params.items()]
            )
            self._client = client

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._client = None
            warnings.warn(f"MLflow failed, so this run is not tracked: {error}", AuditWarning, 2)

    def add(self, step: int, values: Mapping[str, float | None]) -> None:
        if self._client:
            with self._tolerant():
                points = [Metric(k, v, now(), step) for k, v in values.items() if v is not None]
                self._to.store.client().log_batch(self.run_id, points)

    def close(self, finished: bool) -> None:
        if self._client and self._to.user_run is None:
            with self._tolerant():
                self._client.set_terminated(self.run_id, "FINISHED" if finished else "FAILED")
