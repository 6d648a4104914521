"""MLflow's retries, shortened for the mirror's thread alone.

MLflow sleeps for up to two minutes between tries, and would sleep through a server's return and
the end of the run. The mirror tries again by itself. MLflow's setting is for the whole process,
where it would change the user's own calls, so its getter is made to answer by thread.
"""

import threading

from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES

_this_thread = threading.local()
_usual_retries = MLFLOW_HTTP_REQUEST_MAX_RETRIES.get


def retry_at_once_on_this_thread() -> None:
    """Once only: the first retry has no pause, and gets past a connection that has gone stale."""
    _this_thread.retries = 1
    MLFLOW_HTTP_REQUEST_MAX_RETRIES.get = _retries


def _retries() -> int:
    return getattr(_this_thread, "retries", None) or _usual_retries()
