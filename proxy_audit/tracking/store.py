"""This module opens an MLflow store, without hanging on a dead server or breaking a database."""

import logging
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import mlflow
import requests
from mlflow import MlflowClient, environment_variables as variables
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy import URL, make_url

from proxy_audit.errors import AuditError
from proxy_audit.journal.locks import file_lock
from proxy_audit.journal.mlflow_link import read_link
from proxy_audit.tracking import mlflow_private

PROBE_SECONDS = 3
"""An MLflow server that takes longer than this to answer its health check counts as down."""
_DEFAULT_FILE = Path("mlflow.db")
_LONGEST_ERROR = 400


@dataclass(frozen=True)
class TrackingStore:
    """A `TrackingStore` is a place where MLflow keeps runs: a server, a database or a folder."""

    uri: str

    @classmethod
    def at(cls, uri: str | None) -> "TrackingStore":
        """Return the store at `uri`, or MLflow's default store if that is None.

        A local path is made absolute, so that two URIs of one store give equal values.
        """
        given = cls(_default_uri() if uri is None else str(uri))
        if file := given.file:
            url = make_url(given.uri).set(database=file.resolve().as_posix())
            return cls(url.render_as_string())
        if given.is_remote:
            return given
        folder = mlflow_private.local_store_path(given.uri)
        return cls(folder.resolve().as_uri()) if folder else given

    @classmethod
    def of_folder(cls, run_dir: Path, uri: str | None) -> "TrackingStore":
        """Return the store at `uri`, or if `uri` is None the store that `run_dir` was sent to.

        A folder that was never sent anywhere gets MLflow's default store.
        """
        store = cls.at(uri)
        link = read_link(run_dir)
        # MLflow's own setting is preferred for the same store, because it may hold a password.
        if uri is None and link and link["store"] != str(store):
            return cls.at(link["store"])
        return store

    @property
    def file(self) -> Path | None:
        """Return the database file of a SQLite store, or None for any other kind of store."""
        if not self.uri.startswith("sqlite:///"):
            return None
        # SQLAlchemy has to read the URI, because its versions differ in what they escape.
        database = make_url(self.uri).database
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
        """Return the store's URI without any password, so that it is safe to print and to save."""
        return re.sub(r"(?<=://)[^/]*@", "", self.uri)

    def import_backend(self) -> None:
        """Import MLflow's database code now, if this store needs it.

        A background thread that imported it later could clash with training's own imports.
        """
        if not self.is_remote:
            mlflow_private.database_tables()

    def create_if_missing(self) -> None:
        """Create the database if this is a SQLite store that does not exist yet.

        The database is built in a temporary folder and then moved into place. A kill, or a second
        process that does the same, therefore never leaves a half-made database.
        """
        file = self.file
        if file is None or _has_content(file):
            return
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            built = Path(folder, "mlflow.db")
            MlflowClient(_sqlite_uri(built))
            with file_lock(Path(f"{file}.lock"), timeout=30):
                if not _has_content(file):
                    shutil.copyfile(built, f"{file}.new")
                    Path(f"{file}.new").replace(file)

    @contextmanager
    def clear_errors(self) -> Iterator[None]:
        """Turn an MLflow error in a `with` block into an `AuditError` that names this store.

        Any password in the store's URI is left out of the message.
        """
        try:
            yield
        except MlflowException as error:
            raise self._failure(error.message, error.get_http_status_code()) from None
        except requests.HTTPError as error:  # MLflow passes these on from its artifact server.
            if not str(error.response.url).startswith(self.uri):
                raise
            raise self._failure(str(error), error.response.status_code) from None

    def _failure(self, message: str, status: int) -> AuditError:
        message = message.replace(self.uri, str(self))[:_LONGEST_ERROR]
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            message += (
                "\nSet MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
                "MLFLOW_TRACKING_TOKEN, for a user who may edit the run and the model."
            )
        return AuditError(f"The MLflow store at {self} failed: {message}")

    def client(self) -> MlflowClient:
        """Return an MLflow client for this store, or raise if the store is not ready for one."""
        self.require_ready()
        return MlflowClient(self.uri)

    def require_ready(self) -> None:
        """Raise if the store is a server that is down, or a missing or incomplete SQLite file."""
        if self.is_server:
            self._probe()
        elif self.file:
            self._require_whole(self.file)

    def _probe(self) -> None:
        """Raise unless the server passes its health check. MLflow would retry for minutes."""
        try:
            response = requests.get(f"{self.uri.rstrip('/')}/health", timeout=PROBE_SECONDS)
        except requests.exceptions.SSLError:
            return  # The server answered, and MLflow has its own settings for certificates.
        except requests.RequestException as error:
            raise self._down(type(error).__name__) from None
        # A reverse proxy answers with such a status while the server behind it is away.
        if response.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise self._down(f"HTTP status {response.status_code}")

    def _down(self, cause: str) -> AuditError:
        return AuditError(
            f"The MLflow server at {self} does not answer ({cause}). "
            "Start it, or check the tracking URI."
        )

    def _require_whole(self, file: Path) -> None:
        """Raise unless the SQLite file exists and has all of MLflow's tables.

        An MLflow client would try to migrate an unfinished database, and so corrupt it while
        another process is still creating it.
        """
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
        """Return the id of the experiment with this name, and create the experiment if need be."""
        found = client.get_experiment_by_name(name)
        if found is None:
            # MLflow's default would be under the working directory, wherever the database is.
            artifacts = (self.file.parent / "mlruns").as_uri() if self.file else None
            try:
                return str(client.create_experiment(name, artifacts))
            except MlflowException:  # Another process may have just created it.
                found = client.get_experiment_by_name(name)
                if found is None:
                    raise
        if found.lifecycle_stage != "active":
            raise AuditError(
                f"The MLflow experiment {name!r} has been deleted. Restore it, or choose another "
                "with MLFLOW_EXPERIMENT_NAME."
            )
        return str(found.experiment_id)


def registry_of(client: MlflowClient) -> TrackingStore:
    """Return the store in which this client keeps registered models.

    That is MLFLOW_REGISTRY_URI if it is set, Unity Catalog on Databricks, or else the runs' store.
    """
    return TrackingStore.at(mlflow_private.registry_uri(client))


def existing_run(client: MlflowClient, run_id: str) -> Run:
    """Return the MLflow run with this id, or raise an `AuditError` if there is none."""
    try:
        return client.get_run(run_id)
    except MlflowException as error:
        if error.error_code not in ("INVALID_PARAMETER_VALUE", "RESOURCE_DOES_NOT_EXIST"):
            raise
        raise AuditError(
            f"MLflow cannot give the run {run_id!r}: {error.message} "
            "Check the id and the tracking URI."
        ) from None


def is_missing(error: MlflowException) -> bool:
    """Return whether MLflow's error says that the thing that was asked for does not exist."""
    return error.error_code in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")


def _default_uri() -> str:
    """Return the tracking URI that the user has set, or else a default one.

    The default is MLflow's own if that is a plain folder that it can use, and otherwise
    ./mlflow.db.
    """
    uri = mlflow.get_tracking_uri()
    if mlflow.is_tracking_uri_set() or (uri.startswith("file:") and _allows_file_store()):
        return uri
    return _sqlite_uri(_DEFAULT_FILE)


def _allows_file_store() -> bool:
    """Return whether MLflow will keep runs in a plain folder. Newer versions need a setting."""
    setting = getattr(variables, "MLFLOW_ALLOW_FILE_STORE", None)
    return setting is None or bool(setting.get())


def _sqlite_uri(file: Path) -> str:
    return URL.create("sqlite", database=file.resolve().as_posix()).render_as_string()


def _has_content(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0
