"""This module holds what the audit needs in order to end a TRL trainer's training safely."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

from transformers import TrainerCallback

from proxy_audit.adapters.trl import trl_private
from proxy_audit.journal.state import AuditState
from proxy_audit.records.completions import Evaluation


class FirstAtEnd(TrainerCallback):
    """This callback calls `end` when training ends. It goes at the head of the trainer's callbacks.

    Other callbacks may save or upload the model then, so a rollback has to come before them.
    """

    def __init__(self, end: Callable[[], None]) -> None:
        self._end = end

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end()


def can_checkpoint(trainer: Any) -> bool:
    """Return whether Transformers can save a checkpoint of this trainer.

    It cannot save the optimiser of a model that was split over processes as it was loaded.
    """
    is_split = getattr(trainer, "is_distributed_loading_by_transformers", False)
    return trainer.args.save_only_model or not is_split


def save_local_checkpoint(trainer: Any) -> None:
    """Save one of the trainer's own checkpoints, but do not push it to the hub.

    The audit asks for this checkpoint when it has stopped training, so its policy may be a cheat.
    """
    args = trainer.args
    pushes = args.push_to_hub
    args.push_to_hub = False
    try:
        trl_private.save_checkpoint(trainer)
    finally:
        args.push_to_hub = pushes
    trainer.control = trainer.callback_handler.on_save(args, trainer.state, trainer.control)


def may_be_hacked(state: AuditState, step: int, last_step: int) -> bool:
    """Return whether the checkpoint of `step` may be a cheat that the last policy is not.

    That is so if a hack began before the checkpoint, unless the trainer's evaluations give the
    checkpoint as high a true reward as the latest policy that they have measured.
    """
    onset = state.finding.onset
    if not state.finding.was_hacked or onset is None or not onset <= step < last_step:
        return False
    evaluations = state.evaluations
    latest_step = max((each.step for each in evaluations), default=step)
    own = _true_reward_at(evaluations, step)
    latest = _true_reward_at(evaluations, latest_step)
    return own is None or latest is None or latest_step == step or own < latest


def _true_reward_at(evaluations: list[Evaluation], step: int) -> float | None:
    """Return the mean true reward of the evaluations at `step`, or None if they have none."""
    known = [each.true for each in evaluations if each.step == step and each.true is not None]
    return fmean(known) if known else None
