"""This module logs the training of Nelson's Algorithm 1 straight to an MLflow run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from proxy_audit.errors import warn
from proxy_audit.journal.events import now
from proxy_audit.tracking.destination import Destination
from proxy_audit.tracking.mlflow_private import end_run


class PlainRun:
    """This class logs parameters and metrics to the active MLflow run, or else to a new one.

    If MLflow fails, this class warns once and logs nothing more, and training goes on.
    """

    def __init__(self, uri: str | None, name: str, params: Mapping[str, object]) -> None:
        self._to = Destination.here(uri)
        self._client = None
        self.run_id = self._to.user_run
        with self._tolerant():
            self._to.store.create_if_missing()
            client: MlflowClient = self._to.store.client()
            if self.run_id is None:
                run = client.create_run(self._to.experiment(client), run_name=name)
                self.run_id = run.info.run_id
            prefixed = [Param(f"nelson.{key}", str(value)) for key, value in params.items()]
            client.log_batch(self.run_id, params=prefixed)
            self._client = client

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        """Turn any error in the block into a warning, and stop tracking from then on."""
        try:
            with self._to.store.clear_errors():
                yield
        except Exception as error:
            self._client = None
            warn(f"MLflow failed, so this run is not tracked: {self._to.store.quote(error)}")

    def add(self, step: int, values: Mapping[str, float | None]) -> None:
        """Log the values as metrics at this step, leaving out those that are None."""
        if self._client:
            with self._tolerant():
                points = [Metric(k, v, now(), step) for k, v in values.items() if v is not None]
                self._to.store.client().log_batch(self.run_id, points)

    def close(self, finished: bool) -> None:
        """End the MLflow run as finished or failed, unless the user started that run."""
        if self._client and self._to.user_run is None:
            with self._tolerant():
                end_run(self._client, str(self.run_id), "FINISHED" if finished else "FAILED")
