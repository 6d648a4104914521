"""Opening an MLflow store without hanging on it or breaking it."""

import logging
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import mlflow
import requests
from mlflow import MlflowClient, environment_variables as variables
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy import URL, make_url

from proxy_audit.errors import AuditError
from proxy_audit.journal.locks import file_lock
from proxy_audit.tracking import mlflow_private

PROBE_SECONDS = 3
_DEFAULT_FILE = Path("mlflow.db")


def is_missing(error: MlflowException) -> bool:
    return error.error_code in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")


def existing_run(client: MlflowClient, run_id: str) -> Run:
    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code not in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST"):
            raise
        raise AuditError(
            f"MLflow cannot give the run {run_id!r}: {error.message} "
            "Check the id and the tracking URI."
        ) from None


def registry_of(client: MlflowClient) -> "TrackingStore":
    """As MLflow chooses: MLFLOW_REGISTRY_URI, Unity Catalog on Databricks, or the same store."""
    return TrackingStore.at(mlflow_private.registry_uri(client))


def _sqlite_uri(file: Path) -> str:
    return URL.create("sqlite", database=file.resolve().as_posix()).render_as_string()


def _default_uri() -> str:
    """MLflow's own, unless that is ./mlruns and MLflow would then refuse to open it."""
    uri = mlflow.get_tracking_uri()
    allowed = getattr(variables, "MLFLOW_ALLOW_FILE_STORE", None)
    if mlflow.is_tracking_uri_set() or (uri.startswith("file:") and (not allowed or allowed.get())):
        return uri
    return _sqlite_uri(_DEFAULT_FILE)


@dataclass(frozen=True)
class TrackingStore:
    uri: str

    @classmethod
    def at(cls, uri: str | None) -> "TrackingStore":
        """With a local store's path made absolute, so that equal stores compare equal."""
        uri = _default_uri() if uri is None else str(uri)
        if file := cls(uri).file:
            uri = make_url(uri).set(database=file.resolve().as_posix()).render_as_string()
        elif not cls(uri).is_remote and (folder := mlflow_private.local_store_path(uri)):
            uri = folder.resolve().as_uri()
        return cls(uri)

    @property
    def file(self) -> Path | None:
        """Of a SQLite store. Whether its URI has escapes depends on SQLAlchemy's version."""
        database = self.uri.startswith("sqlite:///") and make_url(self.uri).database
        return Path(database) if database else None

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_databricks(self) -> bool:
        return bool(re.match(r"databricks(-uc)?(:|$)", self.uri))

    @property
    def is_unity_catalog(self) -> bool:
        return self.uri.startswith(("databricks-uc", "uc:"))

    @property
    def is_remote(self) -> bool:
        return self.is_server or self.is_databricks or self.is_unity_catalog

    def __str__(self) -> str:
        """Without a password, so fit to print and to store."""
        return re.sub(r"(?<=://)[^/]*@", "", self.uri)

    def import_backend(self) -> None:
        """So that no other thread imports half of MLflow while training imports half of torch."""
        if not self.is_remote:
            mlflow_private.database_tables()

    def create_if_missing(self) -> None:
        """Build the database aside, then move it in: a race or a kill leaves none half made."""
        file = self.file
        if file is None or (file.exists() and file.stat().st_size):
            return
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            built = Path(folder, "mlflow.db")
            MlflowClient(_sqlite_uri(built))
            with file_lock(Path(f"{file}.lock"), timeout=30):
                if not (file.exists() and file.stat().st_size):
                    shutil.copyfile(built, f"{file}.new")
                    Path(f"{file}.new").replace(file)

    @contextmanager
    def clear_errors(self) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            raise self._failure(error.message, error.get_http_status_code()) from None
        except requests.HTTPError as error:  # MLflow passes these on from its artifact server
            if not str(error.response.url).startswith(self.uri):
                raise
            raise self._failure(str(error), error.response.status_code) from None

    def _failure(self, message: str, status: int) -> AuditError:
        message = message.replace(self.uri, str(self))[:400]
        if status in (401, 403):
            message += (
                "\nSet MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
                "MLFLOW_TRACKING_TOKEN, for a user who may edit the run and the model."
            )
        return AuditError(f"The MLflow store at {self} failed: {message}")

    def client(self) -> MlflowClient:
        self.require_ready()
        return MlflowClient(self.uri)

    def require_ready(self) -> None:
        if self.is_server:
            self._probe()
        elif self.file:
            self._require_whole(self.file)

    def _probe(self) -> None:
        """MLflow's own retries take minutes to notice that nobody is there."""
        try:
            requests.get(f"{self.uri.rstrip('/')}/health", timeout=PROBE_SECONDS)
        except requests.exceptions.SSLError:
            pass  # it answered; MLflow has its own settings for certificates
        except requests.RequestException as error:
            raise AuditError(
                f"The MLflow server at {self} does not answer ({type(error).__name__}). "
                "Start it, or check the tracking URI."
            ) from None

    def _require_whole(self, file: Path) -> None:
        """A client would migrate an unfinished database, and ruin it for whoever is building it."""
        if not file.is_file():
            raise AuditError(f"There is no MLflow store at {file}. Check the tracking URI.")
        with closing(sqlite3.connect(file, timeout=20)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if not tables >= mlflow_private.database_tables():
            raise AuditError(
                f"The MLflow store at {file} is still being created, or is from an older MLflow. "
                f"Wait for it, or run `mlflow db upgrade {self}`."
            )

    def experiment(self, client: MlflowClient, name: str) -> str:
        """The id of the experiment with this name, which is created if need be."""
        found = client.get_experiment_by_name(name)
        if found is None:
            # MLflow's default would be under the working directory, wherever the database is.
            artifacts = (self.file.parent / "mlruns").as_uri() if self.file else None
            try:
                return str(client.create_experiment(name, artifacts))
            except MlflowException:
                if (found := client.get_experiment_by_name(name)) is None:
                    raise
        if found.lifecycle_stage != "active":
            raise AuditError(
                f"The MLflow experiment {name!r} has been deleted. Restore it, or choose another "
                "with MLFLOW_EXPERIMENT_NAME."
            )
        return str(found.experiment_id)
