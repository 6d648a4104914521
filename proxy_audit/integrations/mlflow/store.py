"""Opening an MLflow store without hanging on it or breaking it."""

import logging
import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import mlflow
import requests
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from proxy_audit.errors import AuditError

_SQLITE = "sqlite:///"
_DEFAULT_URI = f"{_SQLITE}mlflow.db"
PROBE_SECONDS = 3


@dataclass(frozen=True)
class TrackingStore:
    uri: str

    @classmethod
    def at(cls, uri: str | None) -> "TrackingStore":
        if uri is None:
            uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else _DEFAULT_URI
        file = cls(str(uri)).file
        _, mark, options = str(uri).partition("?")
        return cls(f"{_SQLITE}{file.resolve().as_posix()}{mark}{options}" if file else str(uri))

    @property
    def file(self) -> Path | None:
        local = self.uri.startswith(_SQLITE)
        return Path(self.uri.removeprefix(_SQLITE).partition("?")[0]) if local else None

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    def __str__(self) -> str:
        """Without a password, so fit to print and to store."""
        return re.sub(r"(?<=://)[^/]*@", "", self.uri)

    def import_backend(self) -> None:
        """So that no other thread imports half of MLflow while training imports half of torch."""
        if not self.is_server:
            import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    def create_if_missing(self) -> None:
        """Build the database aside, then move it in: a race or a kill leaves none half made."""
        file = self.file
        if file is None or (file.exists() and file.stat().st_size):
            return
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            built = Path(folder, "mlflow.db")
            MlflowClient(f"{_SQLITE}{built.as_posix()}")
            with FileLock(f"{file}.lock", timeout=30):
                if not (file.exists() and file.stat().st_size):
                    shutil.copyfile(built, f"{file}.new")
                    Path(f"{file}.new").replace(file)

    def client(self) -> MlflowClient:
        if self.is_server:
            self._probe()
        elif self.file:
            self._require_whole(self.file)
        return MlflowClient(self.uri, self.uri)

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
        self.import_backend()
        from mlflow.store.db.base_sql_model import Base

        with closing(sqlite3.connect(file, timeout=20)) as database:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if not tables >= set(Base.metadata.tables):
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
