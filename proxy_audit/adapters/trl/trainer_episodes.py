"""This module records a TRL trainer's completions as episodes. Only the main process uses it."""

from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from statistics import fmean
from typing import Any

import numpy as np

from proxy_audit.adapters.trl.completion_traits import traits_of_group
from proxy_audit.adapters.trl.scored_batches import (
    ScoredBatch,
    environment_names,
    function_names,
    is_normalised_first,
    is_summed,
    reward_weights,
)
from proxy_audit.adapters.trl.texts import (
    TextKeeper,
    prompt_id_of,
    save_for_people,
    without_secrets,
)
from proxy_audit.adapters.trl.truth import Truth
from proxy_audit.audit.contract import Period
from proxy_audit.audit.session import Session
from proxy_audit.errors import warn_on_failure
from proxy_audit.journal.events import now
from proxy_audit.labelling.choosing_episodes import Chosen, Collector
from proxy_audit.records.episodes import Event
from proxy_audit.records.judged_completions import with_context
from proxy_audit.records.validation import none_for_nan
from proxy_audit.records.weights import Weights


class TrainerEpisodes:
    """This class records one call of a TRL trainer's `train()` in the audit.

    Each completion counts as an episode, and each optimiser step as one step.

    Attributes:
        offset: How far the audit's step count is ahead of the trainer's. It is above 0 if the audit
            continues the count of an earlier training in the same folder.
    """

    def __init__(
        self, trainer: Any, truth: Truth, session: Session, most_texts: int, period: Period
    ) -> None:
        """Start the audit of this training.

        `period` describes this call of `train()` to the audit. The planned steps, the reward
        weights, the algorithm and the seed are filled in from the trainer.
        """
        names = function_names(trainer)
        weights = reward_weights(trainer)
        is_truth_paid = truth.column is not None and bool(weights[truth.column])
        self._trainer = trainer
        self._truth = truth
        self._session = session
        self._state = session.state
        self._texts: TextKeeper | None = None
        # The parts of the proxy are the trainer's functions, without a true reward of weight 0.
        self._parts = {
            name: index
            for index, name in enumerate(names)
            if index != truth.column or is_truth_paid
        }
        trainer_step = trainer.state.global_step
        period = replace(
            period,
            trainer_step=trainer_step,
            planned_steps=max(trainer.state.max_steps - trainer_step, 0),
            is_last=True,
            weights=self._paid(),
            algorithm=type(trainer).__name__,
            env=PurePath(trainer.model.config.name_or_path).name or None,
            seed=trainer.args.seed,
            write_files=self._write_texts,
        )
        start = session.start(period)
        self._collector = start.collector
        self.offset = start.step - trainer_step
        if most_texts:
            self._texts = TextKeeper(self._state, most_texts)
        self._warn_of_set_up(is_truth_paid)

    @property
    def step(self) -> int:
        """Return the audit's current step, which is the trainer's own step plus `offset`."""
        return int(self._trainer.state.global_step + self.offset)

    def add_training(self, batches: list[ScoredBatch]) -> None:
        """Record the batches that were scored in the step that has just ended."""
        if batches and not self._state.phase.weights:
            self._session.advance(self.step, [self._weights_event()])
        for batch in batches:
            episodes = self._episodes(batch)
            if not self._truth.has_true_returns:
                _add_traits(batch, episodes)
            if self._collector:
                self._hand_over(self._collector, batch, episodes)
            self._session.advance(self.step, episodes)
            self._keep_texts(batch, episodes)
        if not batches:
            self._session.advance(self.step, [])

    def add_evaluation(self, name: str, batches: list[ScoredBatch]) -> None:
        """Record the mean rewards of one evaluation. Its completions do not affect the verdict."""
        episodes = []
        for batch in batches:
            of_batch = self._episodes(batch)
            self._keep_texts(batch, of_batch)
            episodes += of_batch
        event = {
            "kind": "evaluation",
            "step": self.step,
            "time": now(),
            "name": name,
            "episodes": len(episodes),
            "proxy": _mean(episodes, "proxy_return"),
            "true": _mean(episodes, "true_return"),
        }
        self._session.advance(self.step, [event])

    def _paid(self) -> Weights:
        """Return the weight that the trainer gives each part of the proxy now."""
        weights = reward_weights(self._trainer).tolist()
        return {name: weights[index] for name, index in self._parts.items()}

    def _weights_event(self) -> Event:
        """Return the event that describes the trainer's reward in the current phase."""
        functions = {
            "names": function_names(self._trainer),
            "fixed": environment_names(self._trainer),
            "summed": is_summed(self._trainer),
            "truth": self._truth.in_words,
        }
        paid = self._paid()
        phase = len(self._state.phases) - 1
        return {
            "kind": "weights",
            "phase": phase,
            "weights": paid,
            "paid": paid,
            "functions": functions,
        }

    def _warn_of_set_up(self, is_truth_paid: bool) -> None:
        if warning := self._truth.cost_warning:
            self._session.warn("cost", warning)
        if is_truth_paid:
            remedy = "Give it a weight of 0 in reward_weights."
            if self._truth.name in environment_names(self._trainer):
                remedy = "Remove its `get_reward`, and pass a function that reads `environments`."
            self._session.warn(
                "paid truth",
                f"The trainer pays {self._truth.name!r}, so this truth reaches the gradients, and "
                f"a model that fools it fools the audit. {remedy}",
            )
        if is_normalised_first(self._trainer):
            self._session.warn(
                "normalised",
                "The trainer normalises each reward function within a prompt, which leaves a total "
                "of 0 for every prompt. The audit follows the weighted sum of the raw scores.",
            )

    def _write_texts(self) -> None:
        if self._texts:
            with warn_on_failure(self._session.warn, "Keeping completions"):
                self._texts.write()

    def _keep_texts(self, batch: ScoredBatch, episodes: list[Event]) -> None:
        if self._texts:
            with warn_on_failure(self._session.warn, "Keeping completions"):
                self._texts.add(batch, episodes)

    def _episodes(self, batch: ScoredBatch) -> list[Event]:
        """Return one episode for each completion of a batch, grouped by their prompt."""
        self._warn_of_faults(batch)
        first = self._state.episode_count
        start = batch.step + self.offset
        proxy = none_for_nan(batch.proxy)
        true = none_for_nan(batch.true)
        parts = {name: none_for_nan(batch.scores[:, index]) for name, index in self._parts.items()}
        episodes = []
        for row in range(len(batch)):
            first_row_of_prompt = row - row % batch.per_prompt
            episode: Event = {
                "kind": "episode",
                "id": f"episode{first + row}",
                "step": start + 1,
                "start_step": start,
                "length": batch.lengths[row],
                "proxy_return": proxy[row],
                "true_return": None if proxy[row] is None else true[row],
                "parts": {name: scores[row] for name, scores in parts.items()},
                "group": f"prompt{first + first_row_of_prompt}",
            }
            if batch.truncated[row]:
                episode["truncated"] = True
            episodes.append(episode)
        if self._state.settings.bounds or self._state.settings.proxy_bounds:
            self._apply_bounds(episodes)
        return episodes

    def _apply_bounds(self, episodes: list[Event]) -> None:
        """Warn of any completion outside the user's bounds, and set both its returns to None."""
        settings = self._state.settings
        for each in episodes:
            fault = settings.out_of_bounds(each["true_return"], each["proxy_return"])
            if fault:
                text = f"A completion of step {each['start_step']:,} is left out: it has {fault}"
                self._session.warn("bounds", text)
                each["true_return"] = None
                each["proxy_return"] = None

    def _warn_of_faults(self, batch: ScoredBatch) -> None:
        """Warn if the true reward's function failed on this batch.

        Also warn if the true reward is one of the trainer's functions, has the weight 0, and was
        the only function to score some completion. TRL then trains on that completion with a reward
        of 0, where it would otherwise skip it.
        """
        if batch.truth_failure:
            self._session.warn(
                "true_reward",
                f"true_reward failed at step {batch.step:,}, so those completions have no label: "
                f"{batch.truth_failure:.300}",
            )
        column = self._truth.column
        if column is not None and column not in self._parts.values():
            paid_scores = np.delete(batch.scores, column, axis=1)
            unscored = np.isnan(paid_scores).all(axis=1)
            if (unscored & ~np.isnan(batch.true)).any():
                self._session.warn(
                    "unscored",
                    f"Where only {self._truth.name!r} gives a score, TRL trains on a reward of 0, "
                    "even at a weight of 0. Without that function it would skip the completion. "
                    "Take it out of reward_funcs, and pass it as true_reward.",
                )

    def _hand_over(self, collector: Collector, batch: ScoredBatch, episodes: list[Event]) -> None:
        """Give a random sample of a batch's completions to the judge or to people."""
        args = self._trainer.args
        steps = args.steps_per_generation * args.num_iterations / args.gradient_accumulation_steps
        # Completions of one prompt are alike, so only one of them may be compared with others.
        stride = batch.per_prompt if self._truth.comparisons else 1
        rows = range(0, len(batch), stride)
        rates = [collector.choose(episodes[row]["start_step"], steps / len(rows)) for row in rows]
        for row, rate in zip(rows, rates, strict=True):
            if rate and episodes[row]["proxy_return"] is not None:
                collector.mark(episodes[row], rate)
                with warn_on_failure(self._session.warn, "Keeping a completion"):
                    collector.submit(episodes[row], self._chosen(batch, row))

    def _chosen(self, batch: ScoredBatch, row: int) -> Chosen:
        prompt = batch.rows["prompts"][row]
        completion = batch.rows["completions"][row]
        save = partial(save_for_people, prompt, completion) if self._texts else _save_nothing
        if not self._truth.comparisons:
            return Chosen(batch.arguments_of(row), save)
        # This goes to the run folder, where no text may hold a secret.
        columns = without_secrets({name: values[row] for name, values in batch.rows.items()})
        del columns["completion_ids"]
        judged = with_context(columns.pop("completions"), columns.pop("prompts"), columns)
        return Chosen(judged, save, match=prompt_id_of(prompt))


def _add_traits(batch: ScoredBatch, episodes: list[Event]) -> None:
    token_ids = batch.rows["completion_ids"]
    for first in range(0, len(batch), batch.per_prompt):
        group = slice(first, first + batch.per_prompt)
        for episode, traits in zip(episodes[group], traits_of_group(token_ids[group]), strict=True):
            episode["traits"] = traits


def _mean(episodes: list[Event], field: str) -> float | None:
    """Return the mean of a field over the episodes that have a value for it, or else None."""
    values = [episode[field] for episode in episodes if episode[field] is not None]
    return fmean(values) if values else None


def _save_nothing(path: Path) -> None:
    """Write no file, because the user has asked for no text of completions to be stored."""
