"""Starting Ray, or joining it."""

import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mlflow.utils.credentials import read_mlflow_creds

from proxy_audit.errors import AuditError

_HOME_VARIABLES = "HOME", "USERPROFILE"
"""Python reads the second on Windows."""


def private_ray(home: Path) -> dict[str, str]:
    """The environment in which a new Ray head talks to nothing but this machine.

    Even with usage statistics off, a head asks cloud metadata servers where it is running,
    unless its home folder has a cluster file.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", encoding="utf-8")
    return {
        **dict.fromkeys(_HOME_VARIABLES, str(home)),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback only
    }


def cause_of_failure(ray: Any, error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "its node ran out of memory, so Ray killed it. Raise cpus to run fewer at once"
    if isinstance(error, ray.exceptions.RuntimeEnvSetupError):
        detail = str(error).strip().splitlines()[-1]
        return f"Ray could not set up its code or packages on the node: {detail}"
    if isinstance(error, ray.exceptions.RayTaskError):
        return repr(error.cause)
    return f"its worker was lost ({type(error).__name__})"


def fits_a_node(ray: Any, cpus: float, gpus: float) -> bool:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return any(has.get("CPU", 0) >= cpus and has.get("GPU", 0) >= gpus for has in nodes)


@contextmanager
def connected(address: str | None, code: Path | None) -> Iterator[Any]:
    """Yields the `ray` module."""
    runtime: dict[str, Any] = {"working_dir": str(code)} if code else {}
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ):
        if address is None:
            runtime["env_vars"] = dict.fromkeys(_HOME_VARIABLES, str(Path.home()))
            os.environ.update(private_ray(Path(home)))
        try:
            import ray

            local = {} if address else {"include_dashboard": False}
            quiet = {"log_to_driver": False, "logging_level": "ERROR"}
            ray.init(address or "local", runtime_env=runtime, **quiet, **local)
        except ImportError:
            raise AuditError('A sweep needs Ray. Install the extra: pip install ".[ray]"') from None
        except (ConnectionError, ValueError) as error:
            raise AuditError(f"Cannot start or join Ray ({address or 'local'}): {error}") from None
        os.environ.update(runtime.get("env_vars", {}))
        try:
            yield ray
        finally:
            ray.shutdown()


_FORWARDED = (
    "MLFLOW_TRACKING_TOKEN",
    "MLFLOW_TRACKING_INSECURE_TLS",
    "MLFLOW_TRACKING_SERVER_CERT_PATH",
    "MLFLOW_TRACKING_CLIENT_CERT_PATH",
    "MLFLOW_TRACKING_AUTH",
    "MLFLOW_TRACKING_AWS_SIGV4",
    "MLFLOW_WORKSPACE",
    "DATABRICKS_HOST",
    "DATABRICKS_TOKEN",
    "DATABRICKS_CLIENT_ID",
    "DATABRICKS_CLIENT_SECRET",
)


class Credentials:
    """Sent as a task's argument, because Ray logs a runtime env and shows it on its dashboard."""

    def __init__(self, uri: str) -> None:
        login = read_mlflow_creds()  # from the environment, or else from ~/.mlflow/credentials
        values = {name: os.environ.get(name) for name in _FORWARDED} | {
            "MLFLOW_TRACKING_URI": uri,  # it may hold a password
            "MLFLOW_TRACKING_USERNAME": login.username,
            "MLFLOW_TRACKING_PASSWORD": login.password,
        }
        self._variables = {name: value for name, value in values.items() if value}

    def use(self) -> None:
        os.environ.update(self._variables)
