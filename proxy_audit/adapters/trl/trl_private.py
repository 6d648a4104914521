"""This module holds every private name of TRL and Transformers that we use.

Those libraries have no public way to do what these functions do. The tests in tests/integration/trl
exercise the functions.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from proxy_audit.private_names import require_names

_OF_TRL = (
    "_buffered_inputs",
    "_calculate_rewards",
    "_log_completion_extra",
    "_log_metric",
    "_metrics",
    "_prepare_inputs",
)
_OF_TRANSFORMERS = ("_load_best_model", "_save_checkpoint")


def listen_to_scores(trainer: Any, listener: Callable[..., None]) -> None:
    """Call `listener` whenever the trainer has scored a batch, with the scores and their inputs.

    No public hook has the scores of reward models and environments. Only this trainer is changed.
    Every audit begins here, so a trainer that lacks any of this module's names is refused here.
    """
    require_names("trl", trainer, _OF_TRL)
    require_names("transformers", trainer, _OF_TRANSFORMERS)
    if trainer.args.use_vllm:
        require_names("trl", trainer, ["_last_loaded_step"])
    calculate_rewards = trainer._calculate_rewards

    def calculate_and_tell(*args: Any, **kwargs: Any) -> Any:
        scores = calculate_rewards(*args, **kwargs)
        listener(scores, *args, **kwargs)
        return scores

    trainer._calculate_rewards = calculate_and_tell


def intercept_best_model(trainer: Any, handler: Callable[[Callable[[], None]], None]) -> None:
    """Call `handler` when `load_best_model_at_end` is about to replace the trained weights.

    The handler gets the function that loads the trainer's best checkpoint. No callback runs between
    the last evaluation, which may end training, and that moment.
    """
    trainer._load_best_model = partial(handler, trainer._load_best_model)


def logging_arguments(trainer: Any) -> dict[str, Any]:
    """Return the logging functions that the trainer passes to each reward function, by keyword."""
    return {"log_metric": trainer._log_metric, "log_extra": trainer._log_completion_extra}


def processes_per_batch(trainer: Any) -> int:
    """Return how many consecutive processes TRL gives the same prompts and the same seed.

    This is the size of a tensor-parallel group. TRL knows of such groups from version 1.21.
    """
    return getattr(trainer, "_tp_size", 1)


def generate_and_score(trainer: Any, rows: list[Any]) -> None:
    """Have a trainer in evaluation mode sample and score completions of these rows of its data."""
    try:
        trainer._prepare_inputs(rows)
    finally:
        trainer._metrics["eval"].clear()  # Otherwise a later evaluation would count them.


def forget_generation(trainer: Any) -> None:
    """Make the trainer drop its unused completions, and update vLLM before it generates again.

    TRL otherwise assumes that the weights are unchanged for as long as `global_step` is.
    """
    trainer._buffered_inputs = None
    trainer._last_loaded_step = -1


def save_without_upload(trainer: Any, folder: Path) -> None:
    """Save the model as `save_model` does, but never push it to the hub."""
    trainer.save_model(str(folder), _internal_call=True)


def save_checkpoint(trainer: Any) -> None:
    """Save one of the trainer's own checkpoints, from which training can resume."""
    trainer._save_checkpoint(trainer.model_wrapped, trial=None)
