"""This module wraps the private parts of MLflow's API that we use.

MLflow has no public way to do these things. The only other code that uses MLflow's private names is
the code stored with a promoted model. tests/integration/test_private_names.py checks that the names
still exist.
"""

from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import RunStatus
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from proxy_audit.journal.events import now
from proxy_audit.private_names import require_names


def registry_uri(client: MlflowClient) -> str:
    """Return the URI of the model registry that MLflow has chosen for this client."""
    require_names("mlflow", client, ["_registry_uri"])
    return client._registry_uri


def end_run(client: MlflowClient, run_id: str, status: str, time: int | None = None) -> None:
    """End a run as `set_terminated` does, but without printing links into the user's output."""
    require_names("mlflow", client, ["_tracking_client.store"])
    store = client._tracking_client.store
    store.update_run_info(run_id, RunStatus.from_string(status), time or now(), None)


def local_store_path(uri: str) -> Path | None:
    """Return the folder that a tracking URI names, or None if it names a database or a server."""
    return Path(local_file_uri_to_path(uri)) if is_local_uri(uri) else None


def local_artifact_path(uri: str) -> Path | None:
    """Return the path that an artifact's URI names, or None if it is stored on another machine."""
    is_local = is_local_uri(uri, is_tracking_or_registry_uri=False)
    return Path(local_file_uri_to_path(uri)) if is_local else None


def database_engine(uri: str) -> Any:
    """Return a new SQLAlchemy engine with MLflow's settings, such as its TLS certificates."""
    from mlflow.store.db.utils import create_sqlalchemy_engine

    return create_sqlalchemy_engine(uri)


def database_tables() -> set[str]:
    """Import MLflow's database backend, and return the tables that a complete store must have."""
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
    from mlflow.store.db.base_sql_model import Base

    return set(Base.metadata.tables)
