"""This module holds every private name of TRL and Transformers that we use.

Those libraries have no public way to do what these functions do. The tests in tests/integration/trl
exercise the functions.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def listen_to_scores(trainer: Any, listener: Callable[..., None]) -> None:
    """Call `listener` whenever the trainer has scored a batch, with the scores and their inputs.

    No public hook has the scores of reward models and environments. Only this trainer is changed.
    """
    calculate_rewards = trainer._calculate_rewards

    def calculate_and_tell(*args: Any, **kwargs: Any) -> Any:
        scores = calculate_rewards(*args, **kwargs)
        listener(scores, *args, **kwargs)
        return scores

    trainer._calculate_rewards = calculate_and_tell


def logging_arguments(trainer: Any) -> dict[str, Any]:
    """Return the logging functions that the trainer passes to each reward function, by keyword."""
    return {"log_metric": trainer._log_metric, "log_extra": trainer._log_completion_extra}


def generate_and_score(trainer: Any, rows: list[Any]) -> None:
    """Have a trainer in evaluation mode sample and score completions of these rows of its data."""
    try:
        trainer._prepare_inputs(rows)
    finally:
        trainer._metrics["eval"].clear()  # Otherwise a later evaluation would count them.


def save_without_upload(trainer: Any, folder: Path) -> None:
    """Save the model as `save_model` does, but never push it to the hub."""
    trainer.save_model(str(folder), _internal_call=True)
