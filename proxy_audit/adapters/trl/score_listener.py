"""This module catches each batch that a TRL trainer scores, and tells training from evaluation."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from proxy_audit.adapters.trl import trl_private
from proxy_audit.adapters.trl.scored_batches import ScoredBatch, gather_batch, reward_arguments
from proxy_audit.adapters.trl.truth import Truth
from proxy_audit.errors import AuditError


class ScoreListener:
    """This class keeps the batches that a trainer has scored, until the audit takes them.

    A batch belongs to training only if it was scored inside `training_step`. The model's mode does
    not tell, because continuous batching leaves the model in training mode during an evaluation.

    Attributes:
        is_listening: Batches are kept only while this is true.
    """

    def __init__(self, trainer: Any, truth: Truth) -> None:
        self.is_listening = False
        self._trainer = trainer
        self._truth = truth
        self._is_in_training_step = False
        self._batches: list[ScoredBatch] = []
        self._failure: Exception | None = None
        trl_private.listen_to_scores(trainer, self._read_batch)
        trainer.training_step = self._marked_as_training(trainer.training_step)

    def start(self) -> None:
        """Begin to listen, and drop whatever an earlier training has left."""
        self.is_listening = True
        self._batches = []
        self._failure = None

    def take(self, in_evaluation: bool) -> list[ScoredBatch]:
        """Remove and return the waiting batches of evaluation, or else those of training."""
        taken = [each for each in self._batches if each.in_evaluation == in_evaluation]
        self._batches = [each for each in self._batches if each.in_evaluation != in_evaluation]
        return taken

    def raise_failure(self) -> None:
        """Raise the error that kept a batch from being read since the last call, if any did."""
        failure = self._failure
        self._failure = None
        if failure:
            raise failure

    def _marked_as_training(self, training_step: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(training_step)
        def marked(*args: Any, **kwargs: Any) -> Any:
            self._is_in_training_step = True
            try:
                return training_step(*args, **kwargs)
            finally:
                self._is_in_training_step = False

        return marked

    def _read_batch(self, scores: Any, *args: Any, **kwargs: Any) -> None:
        if not self.is_listening:
            return
        try:
            rows, others = reward_arguments(self._trainer, *args, **kwargs)
            self._truth.require_fit(rows, others)
            values = scores.detach().cpu().double().numpy()
            in_evaluation = not self._is_in_training_step
            batch = gather_batch(self._trainer, self._truth, rows, others, values, in_evaluation)
            self._batches.append(batch)
        except AuditError:  # The set-up is wrong, which shows on the first batch.
            raise
        except Exception as error:  # A newer TRL may have changed what is read here.
            self._failure = error
