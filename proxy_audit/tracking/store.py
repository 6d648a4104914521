"""This module opens an MLflow store, without hanging on a dead server or breaking a database."""

import logging
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import mlflow
import requests
from mlflow import MlflowClient, environment_variables as variables
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from sqlalchemy import URL, make_url
from sqlalchemy.exc import SQLAlchemyError

from proxy_audit import uris
from proxy_audit.errors import AuditError
from proxy_audit.journal.locks import file_lock
from proxy_audit.journal.mlflow_link import read_link
from proxy_audit.tracking import mlflow_private
from proxy_audit.tracking.patience import short_waits
from proxy_audit.tracking.quoting import keep_out_of_log, without_secrets

PROBE_SECONDS = 3
"""A server or a database that takes longer than this to give a first answer counts as down."""
_DEFAULT_FILE = Path("mlflow.db")
_LONGEST_ERROR = 400
_CONNECT_TIMEOUTS = {
    "mysqldb": "connect_timeout",
    "psycopg": "connect_timeout",
    "psycopg2": "connect_timeout",
    "pymysql": "connect_timeout",
}
"""This maps a database driver to the option of a URI that limits how long it tries to connect."""
_GIVE_AGAIN = "Set MLFLOW_TRACKING_URI to the store's whole URI, or pass that as the tracking URI."


@dataclass(frozen=True, repr=False)
class TrackingStore:
    """A `TrackingStore` is a place where MLflow keeps runs: a server, a database or a folder.

    `uri` may hold secrets, so it is only for opening the store. To print or save, use `str`.
    """

    uri: str

    @classmethod
    def at(cls, uri: str | None) -> "TrackingStore":
        """Return the store at `uri`, or MLflow's default store if that is None.

        If `uri` is what we print for the default store, it gets that store's secrets back.
        """
        default = cls._absolute(_default_uri())
        if uri is None or str(uri) == str(default):
            return default
        return cls._absolute(str(uri))

    @classmethod
    def _absolute(cls, uri: str) -> "TrackingStore":
        """Return the store at `uri`, with any path made absolute so that one store has one URI."""
        given = cls(uri)
        if file := given.file:
            url = make_url(uri).set(database=file.resolve().as_posix())
            return cls(url.render_as_string())
        if uris.is_well_formed(uri) and not given.is_remote:
            with suppress(MlflowException):  # `client` reports what MLflow has against the URI.
                if folder := mlflow_private.local_store_path(uri):
                    return cls(folder.resolve().as_uri())
        return given

    @classmethod
    def of_folder(cls, run_dir: Path, uri: str | None) -> "TrackingStore":
        """Return the store at `uri`, or if `uri` is None the store that `run_dir` was sent to.

        A folder that was never sent anywhere gets MLflow's default store. A folder holds no secret,
        so any secret comes from this process's own audit of the folder, or from MLflow's setting.
        """
        link = read_link(run_dir)
        if uri is not None or link is None:
            return cls.at(uri)
        linked = cls._absolute(link["store"])
        if linked.uri != str(linked):  # An earlier release has left the secret in the folder.
            return linked
        for store in (_stores_of_folders.get(run_dir.resolve()), cls.at(None)):
            if store and uris.look_alike(store.uri, linked.uri):
                store._require_same_store(link["run_id"])
                return store
        return linked

    def remember_for(self, run_dir: Path) -> None:
        """Keep this store's whole URI in memory, for when `of_folder` is asked about `run_dir`."""
        _stores_of_folders[run_dir.resolve()] = self

    def _require_same_store(self, run_id: str | None) -> None:
        """Raise if this store only looks like the one that has the run `run_id`.

        The hidden parts of a URI may choose another database or schema, so the run has to tell.
        """
        if run_id is None or not uris.is_incomplete(str(self)):
            return
        with self.clear_errors():
            try:
                self.client().get_run(run_id)
            except MlflowException as error:
                if not is_missing(error):
                    raise
                raise AuditError(
                    f"The MLflow store at {self} lacks the run {run_id}, so it may not be the "
                    "one that this audit was sent to. Pass the store that you mean as the "
                    "tracking URI."
                ) from None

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

    @property
    def is_local(self) -> bool:
        """Return whether the store is a SQLite file or a folder, which no network can hold up."""
        return self.file is not None or self.uri.startswith("file:")

    def __str__(self) -> str:
        """Return the store's URI without any secret, so that it is safe to print and to save."""
        return uris.public_uri(self.uri)

    def __repr__(self) -> str:
        return f"TrackingStore({str(self)!r})"

    def quote(self, text: object) -> str:
        """Return a library's error as text, without the secrets of this store or the registry."""
        return without_secrets(str(text), [self.uri, mlflow.get_registry_uri()])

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
        """Do as `named_errors` does, and give up soon on a server that stops answering."""
        waits = short_waits() if self.is_server else nullcontext()
        with waits, self.named_errors():
            yield

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        """Turn an MLflow error in a `with` block into an `AuditError` that names this store.

        Any secret in the store's URI is left out of the message.
        """
        try:
            yield
        except MlflowException as error:
            raise self._failure(error.message, error.get_http_status_code()) from None
        except SQLAlchemyError as error:
            raise self._failure(error) from None
        except requests.HTTPError as error:  # MLflow passes these on from its artifact server.
            if not uris.public_uri(str(error.response.url)).startswith(str(self)):
                raise
            raise self._failure(error, error.response.status_code) from None

    def _failure(self, cause: object, status: int | None = None) -> AuditError:
        message = self.quote(cause)[:_LONGEST_ERROR]
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            message += (
                "\nSet MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or "
                "MLFLOW_TRACKING_TOKEN, for a user who may edit the run and the model."
            )
        return AuditError(f"The MLflow store at {self} failed: {message}")

    def client(self) -> MlflowClient:
        """Return an MLflow client for this store, or raise if the store is not ready for one."""
        self.require_ready()
        with self._opening():
            return MlflowClient(self.uri)

    def require_ready(self) -> None:
        """Raise if the URI is faulty, or if the store is down, missing or incomplete."""
        if uris.is_incomplete(self.uri):
            raise AuditError(
                f"The MLflow store is known only as {self}, because secrets are never saved or "
                f"printed. {_GIVE_AGAIN}"
            )
        if not uris.is_well_formed(self.uri):
            raise AuditError(
                f"The URI of the MLflow store ({self}) is malformed. Escape any of @ / ? # [ ] in "
                "its login, as %40 for @. A server's URI must end with its path. Begin a "
                "folder's path with ./ or /."
            )
        with self._opening():
            if self.is_server:
                self._probe()
            elif self.file:
                self._require_whole(self.file)
            elif uris.is_database(self.uri):
                self._connect_once()

    @contextmanager
    def _opening(self) -> Iterator[None]:
        """Name the store in an error of any type, since whatever reads the URI may quote it."""
        try:
            yield
        except AuditError:
            raise
        except Exception as error:
            raise self._failure(f"{type(error).__name__}: {error}") from None

    def _connect_once(self) -> None:
        """Raise unless the database takes a connection. MLflow would retry for minutes."""
        keep_out_of_log(self.uri)
        url = make_url(self.uri)
        option = _CONNECT_TIMEOUTS.get(url.get_driver_name())
        if option and option not in url.query:
            url = url.update_query_dict({option: str(PROBE_SECONDS)})
        engine = mlflow_private.database_engine(url.render_as_string(hide_password=False))
        try:
            engine.connect().close()
        finally:
            engine.dispose()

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


_stores_of_folders: dict[Path, TrackingStore] = {}
"""This maps each run folder that this process has sent to MLflow to the store that it went to."""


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
        cause = TrackingStore(client.tracking_uri).quote(error.message)
        raise AuditError(
            f"MLflow cannot give the run {run_id!r}: {cause} Check the id and the tracking URI."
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
