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

    Most are answers to a few "followed" prompts, which are tracked through the run to show how the
    answers change. The rest are the most overpaid completions. Their proxy reward exceeds their
    true reward by the most, once both are on a common scale.

    The followed prompts are those with the lowest ids. Ids are hashes, so this choice is random. It
    also means that a prompt is followed from the first time that it comes up.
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
        """Take over the completions in `kept`, when an earlier training resumes at `step`.

        Completions from `step` or later are dropped, because the resume has undone those steps.
        """
        for each in kept.of_prompts:
            if each.step < step and self.follows(each.prompt_id, each.in_evaluation):
                self.add_to_prompt(each)
        overpaid = [each for each in kept.overpaid if each.step < step]
        self._overpaid = overpaid[: self._most_overpaid]

    def follows(self, prompt_id: str, in_evaluation: bool) -> bool:
        """Return whether this prompt is, or can become, one of those whose completions are kept."""
        pool = self._followed[in_evaluation]
        has_room = len(pool) < self._most_prompts[in_evaluation]
        return has_room or prompt_id <= max(pool, default="")

    def add_to_prompt(self, completion: Completion) -> None:
        """Keep a completion of a followed prompt.

        If that prompt then has too many completions, one is dropped. If too many prompts are then
        followed, the one with the highest id is dropped.
        """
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

        Each reward is divided by its range over the run so far. The ranges are first updated with
        these values.
        """
        returns = np.column_stack([proxy, true])
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(returns))
        self._highest = np.fmax(self._highest, np.fmax.reduce(returns))
        ranges = self._highest - self._lowest
        scales = np.where(ranges > 0, ranges, 1)
        return returns @ ([1, -1] / scales)

    def add_overpaid(self, completion: Completion) -> None:
        """Keep a completion if it is among the highest by `overpayment`.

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
        """Give waiting completions their true rewards, and keep any among the most overpaid.

        `labels` maps completion ids to true rewards, and `awaited` has the ids still being scored.
        A waiting completion that is in neither is dropped.
        """
        answered = [name for name in self._unlabelled if name not in awaited]
        for name in answered:
            completion = self._unlabelled.pop(name)
            if name in labels:
                self.add_overpaid(replace(completion, true=labels[name]))
