"""This module keeps MLflow's own chatter out of the user's console."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_PROGRESS_BAR = "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Hide MLflow's progress bars and INFO lines in a `with` block, unless the user chose them."""
    logger = logging.getLogger("mlflow")
    with ExitStack() as undo:
        if logger.level == logging.INFO:
            logger.setLevel(logging.WARNING)
            undo.callback(logger.setLevel, logging.INFO)
        if _PROGRESS_BAR not in os.environ:
            os.environ[_PROGRESS_BAR] = "false"
            undo.callback(os.environ.pop, _PROGRESS_BAR, None)
        yield
