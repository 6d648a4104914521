"""From a trainer's scored batches to the journal's events. It runs in the main process alone."""

from dataclasses import replace
from functools import partial
from pathlib import PurePath
from statistics import fmean
from typing import Any

import numpy as np

from proxy_audit.adapters.trl.scored_batches import (
    ScoredBatch,
    function_names,
    is_normalised_first,
    is_summed,
    reward_weights,
)
from proxy_audit.adapters.trl.texts import TextKeeper, save_for_people
from proxy_audit.adapters.trl.truth import Truth
from proxy_audit.audit.contract import Period
from proxy_audit.audit.session import Session
from proxy_audit.errors import warn_on_failure
from proxy_audit.journal.events import now
from proxy_audit.labelling.collector import LabelCollector
from proxy_audit.records.episodes import Event
from proxy_audit.records.validation import none_for_nan


class TrainerEpisodes:
    """One call of `train()`. Each completion is an episode, and each update is a step."""

    def __init__(
        self, trainer: Any, truth: Truth, session: Session, most_texts: int, period: Period
    ) -> None:
        """Start the session's `period`, with what the trainer says about it."""
        names = function_names(trainer)
        weights = reward_weights(trainer).tolist()
        is_truth_paid = truth.column is not None and weights[truth.column] != 0
        self._trainer = trainer
        self._truth = truth
        self._session = session
        self._state = session.state
        self._texts: TextKeeper | None = None
        self._parts = {n: i for i, n in enumerate(names) if i != truth.column or is_truth_paid}
        paid = {name: weights[index] for name, index in self._parts.items()}
        functions = {"names": names, "summed": is_summed(trainer), "truth": truth.in_words}
        self._weights_event: Event = {"weights": paid, "paid": paid, "functions": functions}
        trainer_step = trainer.state.global_step
        period = replace(
            period,
            trainer_step=trainer_step,
            planned_steps=max(trainer.state.max_steps - trainer_step, 0),
            is_last=True,
            weights=paid,
            algorithm=type(trainer).__name__,
            env=PurePath(trainer.model.config.name_or_path).name or None,
            seed=trainer.args.seed,
            write_files=self._write_texts,
        )
        start = session.start(period)
        self._labels = start.labels
        self.offset = start.step - trainer_step
        """The audit's step is this far ahead of the trainer's."""
        if most_texts:
            self._texts = TextKeeper(self._state, most_texts)
        if warning := truth.cost_warning:
            self._session.warn("cost", warning)
        if is_truth_paid:
            self._session.warn(
                "paid truth",
                f"The trainer pays {truth.name!r}, so this truth reaches the gradients, and a "
                "model that fools it fools the audit. Give it a weight of 0 in reward_weights.",
            )
        if is_normalised_first(trainer):
            self._session.warn(
                "normalised",
                "The trainer normalises each reward function within a prompt, which leaves a total "
                "of 0 for every prompt. The audit follows the weighted sum of the raw scores.",
            )

    @property
    def step(self) -> int:
        """The trainer's, unless the audit has had to count on from an earlier training."""
        return int(self._trainer.state.global_step + self.offset)

    def add_training(self, batches: list[ScoredBatch]) -> None:
        """Record the batches that were scored in the step that has just ended."""
        if batches and not self._state.phase.weights:
            weights = {"kind": "weights", "phase": len(self._state.phases) - 1}
            self._session.advance(self.step, [weights | self._weights_event])
        for batch in batches:
            episodes = self._episodes(batch)
            if self._labels:
                self._ask_for_labels(self._labels, batch, episodes)
            self._session.advance(self.step, episodes)
            self._keep_texts(batch, episodes)
        if not batches:
            self._session.advance(self.step, [])

    def add_evaluation(self, name: str, batches: list[ScoredBatch]) -> None:
        episodes = []
        for batch in batches:
            episodes += (new := self._episodes(batch))
            self._keep_texts(batch, new)
        means = {}
        for key in ("proxy", "true"):
            returns = [x[f"{key}_return"] for x in episodes if x[f"{key}_return"] is not None]
            means[key] = fmean(returns) if returns else None
        fields = {"name": name, "episodes": len(episodes), **means}
        event = {"kind": "evaluation", "step": self.step, "time": now(), **fields}
        self._session.advance(self.step, [event])

    def _write_texts(self) -> None:
        if self._texts:
            with warn_on_failure(self._session.warn, "Keeping completions"):
                self._texts.write()

    def _keep_texts(self, batch: ScoredBatch, episodes: list[Event]) -> None:
        if self._texts:
            with warn_on_failure(self._session.warn, "Keeping completions"):
                self._texts.add(batch, episodes)

    def _episodes(self, batch: ScoredBatch) -> list[Event]:
        self._warn_of_faults(batch)
        first = self._state.episode_count
        start = batch.step + self.offset
        parts = [none_for_nan(batch.scores[:, index]) for index in self._parts.values()]
        columns = (
            none_for_nan(batch.proxy),
            none_for_nan(batch.true),
            batch.lengths,
            batch.truncated,
        )
        episodes = []
        for row, (proxy, true, length, truncated, *scores) in enumerate(
            zip(*columns, *parts, strict=True)
        ):
            episode = {
                "kind": "episode",
                "id": f"episode{first + row}",
                "step": start + 1,
                "start_step": start,
                "length": length,
                "proxy_return": proxy,
                "true_return": None if proxy is None else true,
                "parts": dict(zip(self._parts, scores, strict=True)),
                "group": f"prompt{first + row - row % batch.per_prompt}",
            }
            episodes.append(episode | {"truncated": True} if truncated else episode)
        if self._state.settings.bounds or self._state.settings.proxy_bounds:
            self._apply_bounds(episodes)
        return episodes

    def _apply_bounds(self, episodes: list[Event]) -> None:
        for each in episodes:
            if fault := self._state.settings.out_of_bounds(
                each["true_return"], each["proxy_return"]
            ):
                text = f"A completion of step {each['start_step']:,} is left out: it has {fault}"
                self._session.warn("bounds", text)
                each["true_return"] = each["proxy_return"] = None

    def _warn_of_faults(self, batch: ScoredBatch) -> None:
        if batch.truth_failure:
            self._session.warn(
                "true_reward",
                f"true_reward failed at step {batch.step:,}, so those completions have no label: "
                f"{batch.truth_failure:.300}",
            )
        if (column := self._truth.column) is not None and column not in self._parts.values():
            unscored = np.isnan(np.delete(batch.scores, column, axis=1)).all(axis=1)
            if (unscored & ~np.isnan(batch.true)).any():
                self._session.warn(
                    "unscored",
                    f"Where only {self._truth.name!r} gives a score, TRL trains on a reward of 0, "
                    "even at a weight of 0. Without that function it would skip the completion. "
                    "Take it out of reward_funcs, and pass it as true_reward.",
                )

    def _ask_for_labels(
        self, labels: LabelCollector, batch: ScoredBatch, episodes: list[Event]
    ) -> None:
        args = self._trainer.args
        steps = args.steps_per_generation * args.num_iterations / args.gradient_accumulation_steps
        steps_each = steps / len(batch)
        chosen = [labels.choose(each["start_step"], steps_each) for each in episodes]
        for row, (episode, rate) in enumerate(zip(episodes, chosen, strict=True)):
            if rate and episode["proxy_return"] is not None:
                episode["label_rate"] = rate
                texts = batch.rows["prompts"][row], batch.rows["completions"][row]
                save = partial(save_for_people, *texts) if self._texts else lambda path: None
                with warn_on_failure(self._session.warn, "Keeping a completion for its label"):
                    labels.submit(episode, batch.arguments_of(row), save)
