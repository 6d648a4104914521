"""MLflow settings for one thread alone.

MLflow's own are for the whole process, where they would change the user's calls too. So their
getters are made to answer by thread.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from mlflow import environment_variables

_FOR_THE_MIRROR = {
    # From its second retry on MLflow sleeps, for up to two minutes, and so would sleep through a
    # server's return and the end of the run. The mirror tries again by itself.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": 1,
    # These links open a blank page, and would break into the user's output.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": True,
}
_PROGRESS_BAR = "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"
_this_thread = threading.local()


def use_on_this_thread() -> None:
    vars(_this_thread).update(_FOR_THE_MIRROR)


@contextmanager
def without_progress_bars() -> Iterator[None]:
    vars(_this_thread)[_PROGRESS_BAR] = False
    try:
        yield
    finally:
        vars(_this_thread).pop(_PROGRESS_BAR, None)


def _get(name: str, usual: Callable[[], Any]) -> Any:
    return getattr(_this_thread, name) if hasattr(_this_thread, name) else usual()


for _name in (*_FOR_THE_MIRROR, _PROGRESS_BAR):
    _variable = getattr(environment_variables, _name)
    _variable.get = partial(_get, _name, _variable.get)
