"""This module evaluates saved policies by having the TRL trainer sample and score completions."""

import random
from dataclasses import replace
from typing import Any

import torch
from datasets import Dataset
from transformers import set_seed

from proxy_audit.adapters.trl import trl_private
from proxy_audit.adapters.trl.distributed import Processes
from proxy_audit.adapters.trl.score_listener import ScoreListener
from proxy_audit.adapters.trl.scored_batches import ScoredBatch
from proxy_audit.adapters.trl.set_ups import is_sharded
from proxy_audit.adapters.trl.trainer_saver import TrainerSaver
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.players import Batch, PolicyPlayer
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.episodes import Event


def can_sample(trainer: Any) -> bool:
    """Return whether this trainer can sample completions from a saved policy.

    It cannot if its weights are sharded, or if vLLM or a rollout function generates for it. Its
    training data must also be a `Dataset`, so that prompts can be drawn at random.
    """
    generates_elsewhere = trainer.use_vllm or getattr(trainer, "rollout_func", None)
    if is_sharded(trainer) or generates_elsewhere:
        return False
    return isinstance(trainer.train_dataset, Dataset)


class TrainerPlayer(PolicyPlayer):
    """This class evaluates saved policies in a TRL trainer whose training has ended.

    Each seed picks one prompt from the training data, which gets one completion.

    Attributes:
        offset: How far the audit's step count, which saved policies carry, is ahead of the
            trainer's.
    """

    def __init__(
        self,
        trainer: Any,
        processes: Processes,
        saver: TrainerSaver,
        scores: ScoreListener,
    ) -> None:
        self.offset = 0
        self._trainer = trainer
        self._saver = saver
        self._scores = scores
        self._sample_on_all = processes.on_all(self._sample)

    def play(self, batch: Batch) -> list[Event]:
        episodes: list[Event] = []
        seed = batch.first_seed
        trainer_step = max(batch.snapshot.step - self.offset, 0)
        with self._saver.swapped_in(batch.snapshot):
            while len(episodes) < batch.count:
                scored = self._sample_on_all(seed, trainer_step)
                usable = scored.labelled_returns()
                if not usable:
                    cause = scored.truth_failure or "no completion got both returns"
                    raise AuditError(f"A batch of fresh completions is of no use: {cause}")
                episodes += usable
                seed += len(scored)
        return episodes

    def _sample(self, first_seed: int, step: int) -> ScoredBatch:
        """Sample and score a training batch's worth of completions, one for each random prompt.

        The reward functions are told that training is at `step`.
        """
        trainer = self._trainer
        args = self._trainer.args
        size = args.generation_batch_size // args.world_size
        data = trainer.train_dataset
        first_seed += size * args.process_index
        seeds = range(first_seed, first_seed + size)
        rows = [data[random.Random(seed).randrange(len(data))] for seed in seeds]
        per_prompt = trainer.num_generations_eval
        was_training = trainer.model.training
        state = trainer.state
        try:
            trainer.num_generations_eval = 1
            trainer.state = replace(state, global_step=step)  # A reward may follow a schedule.
            trainer.model.eval()
            with generators_preserved(), torch.no_grad():
                set_seed(first_seed)
                trl_private.generate_and_score(trainer, rows)
        finally:
            trainer.num_generations_eval = per_prompt
            trainer.state = state
            trainer.model.train(was_training)
        self._scores.raise_failure()
        return self._scores.take(in_evaluation=True)[-1]
