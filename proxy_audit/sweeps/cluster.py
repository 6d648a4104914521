"""This module starts Ray on this machine for a sweep or a probe, or joins a cluster."""

import configparser
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from proxy_audit.errors import AuditError
from proxy_audit.tracking.quoting import without_secrets
from proxy_audit.uris import public_uri

_HOME_VARIABLES = "HOME", "USERPROFILE"
"""These environment variables name the home folder. Python reads USERPROFILE on Windows."""


def private_ray(home: Path) -> dict[str, str]:
    """Return environment variables under which a new Ray head node talks only to this machine.

    Even with usage statistics off, a head node contacts cloud metadata servers to learn where it is
    running. It skips that if its home folder has a cluster config file. So this function writes
    such a file to the empty folder `home`, and the variables make that the home folder.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n", encoding="utf-8")
    return {
        **dict.fromkeys(_HOME_VARIABLES, str(home)),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Despite its name, this makes Ray listen only on the loopback address on any system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def require_plain_address(address: str) -> None:
    """Raise if a cluster's address has a login or options, which Ray would print and log."""
    uri = address if "://" in address else f"ray://{address}"
    if public_uri(uri) != uri:
        raise AuditError(
            "A Ray cluster's address must be HOST:PORT, ray://HOST:PORT or auto, with no login "
            "and no options. If the cluster needs a token, set RAY_AUTH_MODE and RAY_AUTH_TOKEN."
        )


def cause_of_failure(ray: Any, error: Exception) -> str:
    """Return text that says why a run failed, given the error that Ray raised for its task."""
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "its node ran out of memory, so Ray killed it. Raise cpus to run fewer at once"
    if isinstance(error, ray.exceptions.RuntimeEnvSetupError):
        detail = str(error).strip().splitlines()[-1]
        return f"Ray could not set up its code or packages on the node: {detail}"
    if isinstance(error, ray.exceptions.RayTaskError):
        return repr(error.cause)
    return f"its worker was lost ({type(error).__name__})"


def fits_a_node(ray: Any, cpus: float, gpus: float) -> bool:
    """Return whether some live node of the Ray cluster has at least this many CPUs and GPUs."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return any(has.get("CPU", 0) >= cpus and has.get("GPU", 0) >= gpus for has in nodes)


@contextmanager
def connected(address: str | None, code: Path | None) -> Iterator[Any]:
    """Join the Ray cluster at `address`, or start a local one, and yield the `ray` module.

    The folder `code` is shipped to the workers. Ray is shut down when the block ends.
    """
    runtime: dict[str, Any] = {"working_dir": str(code)} if code else {}
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ):
        if address is None:
            # Only the head gets the temporary home folder. The workers keep the user's own.
            runtime["env_vars"] = dict.fromkeys(_HOME_VARIABLES, str(Path.home()))
            os.environ.update(private_ray(Path(home)))
        try:
            import ray

            options: dict[str, Any] = {"log_to_driver": False, "logging_level": "ERROR"}
            if not address:
                options["include_dashboard"] = False
            ray.init(address or "local", runtime_env=runtime, **options)
        except ImportError:
            raise AuditError('This needs Ray. Install the extra: pip install ".[ray]"') from None
        except (ConnectionError, ValueError) as error:
            cause = without_secrets(str(error), [])  # Ray may have read RAY_ADDRESS.
            raise AuditError(f"Cannot start or join Ray ({address or 'local'}): {cause}") from None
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
    """This class carries the user's MLflow address and login to a Ray worker.

    It is sent as an argument of the task. Environment variables would not be safe, because Ray logs
    a task's runtime environment and shows it on the dashboard.
    """

    def __init__(self, uri: str) -> None:
        values = {name: os.environ.get(name) for name in _FORWARDED}
        values["MLFLOW_TRACKING_URI"] = uri  # The address itself may hold a password.
        # MLflow takes the login from the environment, or else from this file.
        stored = configparser.ConfigParser()
        # Unlike Path.home(), this does not fail for a user who has no home folder.
        stored.read(os.path.expanduser("~/.mlflow/credentials"))  # noqa: PTH111
        for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
            values[name] = os.environ.get(name) or stored.get("mlflow", name.lower(), fallback=None)
        self._variables = {name: value for name, value in values.items() if value}

    def use(self) -> None:
        """Put the credentials into the environment of this process, where MLflow finds them."""
        os.environ.update(self._variables)
