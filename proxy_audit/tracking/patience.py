"""This module limits how long our own calls wait for an MLflow server that has stopped answering.

MLflow by itself tries such a call again for many minutes. Its settings for that are environment
variables, which would change the user's own calls too. So this module changes the defaults of those
settings, and only inside a `with` block on one thread. A variable that the user has set still wins.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from mlflow.environment_variables import (
    MLFLOW_HTTP_REQUEST_MAX_RETRIES,
    MLFLOW_HTTP_REQUEST_TIMEOUT,
)

CALL_SECONDS = 10
"""A call fails if the server is silent for this long."""
UPLOAD_SECONDS = 120
"""An upload may wait this long, because the server answers only once it has stored the file."""
RETRIES = 1
"""MLflow makes its first retry at once. That is enough to replace a connection that went stale."""


def _default_for_one_thread(setting: Any) -> ContextVar[int | None]:
    """Return a variable whose value, when it has one, is the default of this setting of MLflow."""
    default = ContextVar[int | None](setting.name, default=None)
    usual_get = setting.get

    def get() -> Any:
        return usual_get() if default.get() is None or setting.defined else default.get()

    setting.get = get
    return default


_retries = _default_for_one_thread(MLFLOW_HTTP_REQUEST_MAX_RETRIES)
_timeout = _default_for_one_thread(MLFLOW_HTTP_REQUEST_TIMEOUT)


@contextmanager
def short_waits() -> Iterator[None]:
    """Make the calls to MLflow in a `with` block give up soon if the server does not answer."""
    with _holding(_retries, RETRIES), _holding(_timeout, CALL_SECONDS):
        yield


@contextmanager
def time_to_upload() -> Iterator[None]:
    """Give the server longer to answer the calls in a `with` block, which send it large files."""
    with _holding(_timeout, UPLOAD_SECONDS):
        yield


@contextmanager
def _holding(variable: ContextVar[int | None], value: int) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
