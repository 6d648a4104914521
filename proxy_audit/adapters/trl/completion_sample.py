"""This module chooses the limited number of completions whose text the report will show."""

import math
from dataclasses import replace

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.completions import Completion, KeptCompletions

MOST_OF_A_PROMPT = 8
"""At most this many completions of one prompt are kept for the report."""
_OVERPAID_SHARE = 1 / 8


class CompletionSample:
    """A `CompletionSample` keeps at most `most` of a run's completions, of two kinds.

    Most belong to a few prompts that are followed through the run, to show how the answers change.
    The rest are the most overpaid: their proxy reward was highest beside their true reward.

    The prompts with the lowest ids are followed. Ids are hashes, so that is a random few, and each
    has been followed since it first came up.
    """

    def __init__(self, most: int) -> None:
        self._most_overpaid = math.ceil(most * _OVERPAID_SHARE)
        self._most_of_a_prompt = min(max(most // 16, 2), MOST_OF_A_PROMPT)
        prompts = (most - self._most_overpaid) // self._most_of_a_prompt
        # Evaluation has places of its own: in a run of one epoch, only its prompts recur.
        evaluation_prompts = prompts // 3
        # These two dicts are keyed by whether the prompts come from evaluation.
        self._most_prompts = {True: evaluation_prompts, False: prompts - evaluation_prompts}
        self._followed: dict[bool, dict[str, list[Completion]]] = {True: {}, False: {}}
        self._overpaid: list[Completion] = []
        self._unlabelled: dict[str, Completion] = {}
        self._lowest = np.full(2, np.inf)
        self._highest = np.full(2, -np.inf)

    @property
    def kept(self) -> KeptCompletions:
        of_prompts = []
        for pool in self._followed.values():
            for completions in pool.values():
                of_prompts += completions
        return KeptCompletions(of_prompts, list(self._overpaid))

    def continue_from(self, kept: KeptCompletions, step: int) -> None:
        """Take over the completions that an earlier training kept, as it resumes from `step`.

        Those from that step on are dropped, because the resume has undone their training.
        """
        for each in kept.of_prompts:
            if each.step < step and self.follows(each.prompt_id, each.in_evaluation):
                self.add_to_prompt(each)
        overpaid = [each for each in kept.overpaid if each.step < step]
        self._overpaid = overpaid[: self._most_overpaid]

    def follows(self, prompt_id: str, in_evaluation: bool) -> bool:
        """Return whether this prompt is one of the few whose completions are kept."""
        pool = self._followed[in_evaluation]
        has_room = len(pool) < self._most_prompts[in_evaluation]
        return has_room or prompt_id <= max(pool, default="")

    def add_to_prompt(self, completion: Completion) -> None:
        """Keep a completion with its prompt's others, and drop any that are then too many."""
        pool = self._followed[completion.in_evaluation]
        kept = pool.setdefault(completion.prompt_id, [])
        kept.append(completion)
        if len(kept) > self._most_of_a_prompt:
            # Dropping the one that leaves the smallest gap keeps the rest spread over the run.
            inner = range(1, len(kept) - 1)
            least_missed = min(inner, key=lambda i: kept[i + 1].step - kept[i - 1].step)
            del kept[least_missed]
        if len(pool) > self._most_prompts[completion.in_evaluation]:
            del pool[max(pool)]

    def overpayment(self, proxy: Floats, true: Floats) -> Floats:
        """Return each completion's proxy reward minus its true reward, on a common scale.

        Each reward is divided by its range in the run so far, which these values also extend.
        """
        returns = np.column_stack([proxy, true])
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(returns))
        self._highest = np.fmax(self._highest, np.fmax.reduce(returns))
        ranges = self._highest - self._lowest
        scales = np.where(ranges > 0, ranges, 1)
        return returns @ ([1, -1] / scales)

    def add_overpaid(self, completion: Completion) -> None:
        """Keep a completion if its proxy reward is among the furthest above the true reward.

        A completion that has no true reward yet is held until `take_labels` gives it one.
        """
        if completion.true is None:
            self._unlabelled[completion.id] = completion
            return
        rivals = [completion, *self._overpaid]
        proxy = np.array([each.proxy for each in rivals])
        true = np.array([each.true for each in rivals])
        excess = self.overpayment(proxy, true)
        order = np.argsort(-excess, kind="stable")[: self._most_overpaid]
        self._overpaid = [rivals[index] for index in order]

    def take_labels(self, labels: dict[str, float], awaited: set[str]) -> None:
        """Give held completions the true rewards that have arrived in `labels`, by their ids.

        A completion that has none, and whose id is no longer `awaited`, is dropped.
        """
        answered = [name for name in self._unlabelled if name not in awaited]
        for name in answered:
            completion = self._unlabelled.pop(name)
            if name in labels:
                self.add_overpaid(replace(completion, true=labels[name]))
