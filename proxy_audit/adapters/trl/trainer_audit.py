"""This module holds the callback through which the audit follows a TRL trainer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from proxy_audit.adapters.trl import trl_private
from proxy_audit.adapters.trl.distributed import Processes
from proxy_audit.adapters.trl.model_origin import (
    STATE_KEY,
    Marks,
    checkpoint_note,
    folder_of_checkpoint,
    keep_marks,
    marks_at_start,
    weights_matcher,
)
from proxy_audit.adapters.trl.score_listener import ScoreListener
from proxy_audit.adapters.trl.scored_batches import ScoredBatch, function_names
from proxy_audit.adapters.trl.set_ups import require_supported
from proxy_audit.adapters.trl.trainer_episodes import TrainerEpisodes
from proxy_audit.adapters.trl.trainer_player import TrainerPlayer, can_sample
from proxy_audit.adapters.trl.trainer_saver import TrainerSaver
from proxy_audit.adapters.trl.training_end import (
    FirstAtEnd,
    can_checkpoint,
    may_be_hacked,
    save_local_checkpoint,
)
from proxy_audit.adapters.trl.truth import Truth
from proxy_audit.audit.contract import (
    CommonArguments,
    Lineage,
    Period,
    Setup,
    checked_on_advice,
    require_known,
)
from proxy_audit.audit.session import Session
from proxy_audit.errors import AuditError, warn_on_failure
from proxy_audit.evaluation.players import Meter
from proxy_audit.journal.completions_file import record_consent
from proxy_audit.journal.json_lines import JOURNAL_FILE
from proxy_audit.journal.opening import load
from proxy_audit.journal.state import AuditResults
from proxy_audit.records.completions import Evaluation
from proxy_audit.records.validation import WholeNumber, phase_name, validated

SHORTEST_INTERVAL = 4
"""The audit saves the policy, or updates its verdict, at most once in this many optimiser steps."""
MOST_COMPLETIONS = 10_000
"""The user may ask for the text of at most this many completions to be kept."""
MOST_ENTRANTS = 6
"""At most this many saved policies are evaluated after training, to find the best."""
FEWEST_FRESH = 256
"""Saved policies are evaluated only if `eval_episodes` and the run's completions reach this."""
_PROXY_IN_WORDS = "the weighted sum of the trainer's reward functions, before any KL penalty"


class TrainerAudit(TrainerCallback, AuditResults):
    """`audit_trainer` returns this callback, which audits a TRL trainer and holds the results.

    In distributed training, only the main process has results before training has ended.
    """

    def __init__(
        self,
        trainer: Any,
        true_reward: Any,
        on_advice: str,
        arguments: CommonArguments,
        max_completions: int,
        upload_completions: bool,
        eval_episodes: int | None,
        max_snapshots: int,
        max_snapshot_bytes: int | None,
    ) -> None:
        require_supported(trainer, on_advice)
        _require_unaudited(trainer)
        require_known(arguments, "audit_trainer")
        self._trainer = trainer
        truth = Truth(true_reward, trainer, function_names(trainer))
        self._truth = truth
        self._most_texts = validated(
            "max_completions", max_completions, WholeNumber, ge=0, le=MOST_COMPLETIONS
        )
        self._uploads_texts = validated("upload_completions", upload_completions, bool)
        if truth.labels and not truth.labels.judge and not self._most_texts:
            raise AuditError("People need the text to label it, so max_completions cannot be 0.")
        if truth.comparisons and not self._most_texts:
            raise AuditError("Comparisons keep text to compare it, so max_completions cannot be 0.")
        self._on_advice = checked_on_advice(on_advice)
        self._setup = Setup(
            true_reward=truth.in_words,
            proxy_reward=_PROXY_IN_WORDS,
            labels=truth.labels,
            comparisons=truth.comparisons,
            deterministic=False,
            max_snapshots=max_snapshots,
            max_snapshot_bytes=max_snapshot_bytes,
            eval_episodes=FEWEST_FRESH if eval_episodes is None else eval_episodes,
            trainer="TRL",
            most_entrants=MOST_ENTRANTS,
            shortest_interval=SHORTEST_INTERVAL,
            rewinds_on_resume=True,
            **arguments,
        )
        self._processes = Processes(trainer.accelerator)
        self._saver = TrainerSaver(trainer, self._processes)
        self._save_checkpoint = self._processes.on_all(partial(save_local_checkpoint, trainer))
        self._session = Session(self._setup)
        self._state = self._session.state
        self._scores = ScoreListener(trainer, truth)
        self._player = None
        may_sample = eval_episodes and on_advice != "warn" and truth.is_measured_at_once
        if may_sample and can_sample(trainer):
            self._player = TrainerPlayer(trainer, self._processes, self._saver, self._scores)
        self._takes_checkpoints_folder = arguments.get("run_dir") is None
        self._next_phase: str | None = None
        self._episodes: TrainerEpisodes | None = None
        self._marks: Marks = {}
        self._checkpoint_step: int | None = None
        self._is_training = False
        trl_private.intercept_best_model(trainer, self._load_best_checkpoint)
        # No hook of a callback is told of an exception, so `train` itself has to be wrapped.
        trainer.train = self._closing_after(trainer.train)
        trainer.add_callback(self)
        trainer.callback_handler.callbacks.insert(0, FirstAtEnd(self._end_training))

    @property
    def evaluations(self) -> list[Evaluation]:
        """Return the mean proxy and true reward of each evaluation that the trainer has run."""
        return self._state.evaluations

    def new_phase(self, name: str) -> None:
        """Note a change of reward or data. Later rewards are not compared with earlier ones."""
        name = phase_name(name)
        if not self._is_training:  # The folder is not known yet, as a checkpoint may name another.
            self._next_phase = name
        elif self._processes.is_main:
            self._session.new_phase(name)

    def request_shutdown(self, reason: str = "") -> None:
        """Stop training after the current step. Call it in the main process, from any thread."""
        self._session.request_shutdown(reason)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        run_dir = self._processes.on_main(self._begin)
        state.stateful_callbacks[STATE_KEY] = checkpoint_note(run_dir, self._marks)
        self._is_training = True
        self._checkpoint_step = None
        self._scores.start()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        batches = self._scores.take(in_evaluation=False)
        is_last = control.should_training_stop
        must_stop = self._processes.on_main(partial(self._end_step, batches, is_last))
        if must_stop:
            control.should_training_stop = True

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any
    ) -> None:
        batches = self._scores.take(in_evaluation=True)
        if batches and self._episodes:
            with warn_on_failure(self._session.warn, "Recording an evaluation"):
                self._episodes.add_evaluation(_evaluation_name(metrics or {}), batches)

    def on_predict(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._scores.take(in_evaluation=True)  # The next evaluation must not count these.

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._checkpoint_step = state.global_step

    def _begin(self) -> Path:
        """Start the audit and return its folder. On a resume, the checkpoint may name it."""
        self._marks = marks_at_start(self._trainer)
        folder = folder_of_checkpoint(self._trainer)
        if self._takes_checkpoints_folder and folder and (folder / JOURNAL_FILE).exists():
            self._session = Session(replace(self._setup, run_dir=folder))
            self._state = self._session.state
        self._takes_checkpoints_folder = False
        period = Period(
            on_advice=self._on_advice,
            phase=self._next_phase,
            saver=self._saver,
            lineage=Lineage(self._marks, weights_matcher(self._saver)),
            is_new_model=not self._marks,
            open_player_after_fault=self._open_player,
        )
        self._next_phase = None
        self._episodes = TrainerEpisodes(
            self._trainer, self._truth, self._session, self._most_texts, period
        )
        record_consent(self.run_dir, self._uploads_texts)
        return self.run_dir

    def _end_step(self, batches: list[ScoredBatch], is_last: bool) -> bool:
        """Record the batches of one optimiser step, and return whether training has to stop."""
        assert self._episodes is not None
        with warn_on_failure(self._session.warn, "Recording completions"):
            self._episodes.add_training(batches)
            self._scores.raise_failure()
        if self._state.stop:
            return True
        if not is_last:
            self._session.policy_updated(self._episodes.step)
        return False

    def _load_best_checkpoint(self, load_best: Callable[[], None]) -> None:
        """Save the last policy, and then let `load_best_model_at_end` replace it."""
        if not self._is_training or self._processes.on_main(self._prepare_for_best_checkpoint):
            load_best()

    def _prepare_for_best_checkpoint(self) -> bool:
        """Save the last policy, and return whether the trainer may load its best checkpoint."""
        assert self._episodes is not None
        last_step = self._episodes.step
        self._checkpoint_if_stopped()
        self._session.policy_updated(last_step, is_final=True)
        best_step = self._trainer.state.best_global_step
        if not best_step or not may_be_hacked(
            self._state, best_step + self._episodes.offset, last_step
        ):
            return True
        may_load = self._on_advice != "rollback"
        outcome = "The model now has its weights." if may_load else "It is not loaded."
        self._session.warn(
            "best checkpoint",
            f"load_best_model_at_end chose the checkpoint of step {best_step:,}, which was saved "
            f"after a hack began. {outcome}",
        )
        return may_load

    def _checkpoint_if_stopped(self) -> None:
        """Save a checkpoint if the audit has stopped training, and this step has none yet."""
        is_saved = self._checkpoint_step == self._trainer.state.global_step
        if self._state.stop and not is_saved and can_checkpoint(self._trainer):
            # Even a failed attempt counts, since a later one might save other weights.
            self._checkpoint_step = self._trainer.state.global_step
            with warn_on_failure(self._session.warn, "Saving a checkpoint"):
                self._save_checkpoint()

    def _end_training(self) -> None:
        """End the audit. The other processes take part in any sampling and any rollback."""
        if not self._is_training:
            return
        run_dir = self._processes.on_main(self._finish)
        if not self._processes.is_main and (run_dir / JOURNAL_FILE).exists():
            self._state = load(run_dir)

    def _finish(self) -> Path:
        """End the audit, and return its folder, from which other processes can load the results."""
        self._checkpoint_if_stopped()
        self._session.finish()
        return self.run_dir

    @contextmanager
    def _open_player(self, meter: Meter) -> Iterator[TrainerPlayer | None]:
        """Yield the player that evaluates saved policies on new completions.

        None is yielded if the settings or the trainer rule out sampling, or if `eval_episodes` or
        the run's number of completions is below `FEWEST_FRESH`.
        """
        assert self._episodes is not None
        most = min(self._setup.eval_episodes, self._state.episode_count)
        if self._player is None or most < FEWEST_FRESH:
            yield None
            return
        self._player.offset = self._episodes.offset
        yield self._player

    def _closing_after(self, train: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the trainer's `train`, so that the audit is closed even if training raises."""

        @wraps(train)
        def closing(*args: Any, **kwargs: Any) -> Any:
            try:
                return train(*args, **kwargs)
            finally:
                if self._is_training:
                    keep_marks(self._trainer.model, self._marks)
                self._is_training = False
                self._scores.is_listening = False
                self._session.interrupt()

        return closing


def _evaluation_name(metrics: dict[str, float]) -> str:
    """Return the prefix that Transformers gave an evaluation's metrics, such as "eval"."""
    timed = [key for key in metrics if key.endswith("_runtime")]
    return timed[0].removesuffix("_runtime") if timed else "eval"


def _require_unaudited(trainer: Any) -> None:
    if any(isinstance(each, TrainerAudit) for each in trainer.callback_handler.callbacks):
        raise AuditError("This trainer has an audit already. Use that one, or build a new trainer.")
