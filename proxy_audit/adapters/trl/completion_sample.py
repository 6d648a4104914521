"""Which completions are kept for the report, within a fixed number."""

import math
from dataclasses import replace

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.completions import Completion, KeptCompletions

MOST_OF_A_PROMPT = 8


class CompletionSample:
    """Follows the prompts with the lowest ids, which are hashes.

    That is a random few, and needs no list of the prompts. One that is followed at the end has
    been followed since it first came up, so it has completions from before and after any onset.
    """

    def __init__(self, most: int) -> None:
        self._most_overpaid = math.ceil(most / 8)
        self._most_of_a_prompt = min(max(most // 16, 2), MOST_OF_A_PROMPT)
        prompts = (most - self._most_overpaid) // self._most_of_a_prompt
        # Evaluation has places of its own: in a run of one epoch, only its prompts recur.
        self._most_prompts = {True: prompts // 3, False: prompts - prompts // 3}
        self._followed: dict[bool, dict[str, list[Completion]]] = {True: {}, False: {}}
        self._overpaid: list[Completion] = []
        self._unlabelled: dict[str, Completion] = {}
        self._lowest = np.full(2, np.inf)
        self._highest = np.full(2, -np.inf)

    @property
    def kept(self) -> KeptCompletions:
        prompts = [each for pool in self._followed.values() for each in pool.values()]
        return KeptCompletions([x for each in prompts for x in each], list(self._overpaid))

    def continue_from(self, kept: KeptCompletions, step: int) -> None:
        """Those from `step` on belong to a branch that a resume has abandoned."""
        for each in kept.of_prompts:
            if each.step < step and self.follows(each.prompt_id, each.in_evaluation):
                self.add_to_prompt(each)
        self._overpaid = [each for each in kept.overpaid if each.step < step][: self._most_overpaid]

    def follows(self, prompt_id: str, in_evaluation: bool) -> bool:
        pool = self._followed[in_evaluation]
        return len(pool) < self._most_prompts[in_evaluation] or prompt_id <= max(pool, default="")

    def add_to_prompt(self, completion: Completion) -> None:
        pool = self._followed[completion.in_evaluation]
        (kept := pool.setdefault(completion.prompt_id, [])).append(completion)
        if len(kept) > self._most_of_a_prompt:  # drop the one that leaves the smallest gap
            del kept[
                min(range(1, len(kept) - 1), key=lambda i: kept[i + 1].step - kept[i - 1].step)
            ]
        if len(pool) > self._most_prompts[completion.in_evaluation]:
            del pool[max(pool)]

    def overpayment(self, proxy: Floats, true: Floats) -> Floats:
        """The proxy less the truth, each as a share of its range so far."""
        returns = np.column_stack([proxy, true])
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(returns))
        self._highest = np.fmax(self._highest, np.fmax.reduce(returns))
        ranges = self._highest - self._lowest
        return returns @ ([1, -1] / np.where(ranges > 0, ranges, 1))

    def add_overpaid(self, completion: Completion) -> None:
        """It stays if it is among the worst. One with no true return waits for `take_labels`."""
        if completion.true is None:
            self._unlabelled[completion.id] = completion
            return
        rivals = [completion, *self._overpaid]
        excess = self.overpayment(*np.array([(each.proxy, each.true) for each in rivals]).T)
        order = np.argsort(-excess, kind="stable")[: self._most_overpaid]
        self._overpaid = [rivals[index] for index in order]

    def take_labels(self, labels: dict[str, float], awaited: set[str]) -> None:
        for name in [name for name in self._unlabelled if name not in awaited]:
            completion = self._unlabelled.pop(name)
            if name in labels:
                self.add_overpaid(replace(completion, true=labels[name]))
