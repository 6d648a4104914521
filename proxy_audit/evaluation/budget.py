"""This module keeps a live run's budget for fresh episodes, which only measure saved policies.

docs/evaluation.md gives the reasons for its rules.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.journal.recorder import Recorder
from proxy_audit.labelling.collector import LabelBudget
from proxy_audit.records.episodes import LENGTH

ROUTINE_SHARE = 0.1
"""A run with no hack and no advice to shut down spends only this share of its evaluation budget."""
FEWEST_EPISODES = 16
"""It takes this many episodes to compare two snapshots on a few seeds and to score the winner."""
LARGEST_OVERSHOOT = 2
"""An evaluation is cut off, even in mid-episode, once it has spent this many times the env steps
that the budget had left when the evaluation began."""
USABLE_LABELS = 0.9
"""If a judge gives the true returns, an evaluation plans to use this share of the judge's remaining
calls. The rest are kept for repeating calls that fail."""


class EvalBudget:
    """This class limits how much a live run spends on evaluating its snapshots.

    All evaluations together may take `share` of the planned training steps. Each evaluation may
    play up to `most_episodes` episodes. If a training step is not an env step, `share` is None and
    only episodes are limited.
    """

    def __init__(self, recorder: Recorder, share: float | None, most_episodes: int) -> None:
        self._most_episodes = most_episodes
        self._share = share
        self._labels: LabelBudget | None = None
        self._recorder = recorder
        self._state = recorder.state
        self._charged: Allowance | None = None
        self._give_up_at = math.inf

    @property
    def is_zero(self) -> bool:
        """Return whether the user has turned evaluation off, with `eval_budget=0`."""
        return self._share == 0

    @property
    def most_episodes(self) -> int:
        """Return the most episodes that one evaluation may play."""
        if self._share is None:  # Steps set no limit, but playing should never outweigh training.
            return min(self._most_episodes, self._state.episode_count)
        return self._most_episodes

    @property
    def needs_labels(self) -> bool:
        return self._labels is not None

    def charge_labels_to(self, labels: LabelBudget) -> None:
        """Charge the budget `labels` with each call of the judge for an evaluation episode."""
        self._labels = labels

    def allowance(self, is_routine: bool, part: float = 1.0) -> Allowance:
        """Return an allowance that gives one evaluation the fraction `part` of the budget left.

        Pass `is_routine` if the run has no hack and no advice to shut down. The allowance is then
        much smaller.
        """
        steps = self._steps_left()
        if is_routine:
            steps = min(steps, self._routine_steps_left())
        return Allowance(self._episodes_left(part), part * steps, self._episode_length())

    def allowance_on_request(self) -> Allowance:
        """Return an allowance with no limit on steps, for an evaluation that the user asked for."""
        return Allowance(self._episodes_left(1), math.inf, self._episode_length())

    @contextmanager
    def charging(self, allowance: Allowance, is_on_request: bool = False) -> Iterator[None]:
        """Charge the budget with what `allowance` spends in a `with` block, even if it raises.

        `is_on_request` says that the user asked for the evaluation, so it is never cut off for
        taking too many steps.
        """
        self._charged = allowance
        self._give_up_at = math.inf if is_on_request else LARGEST_OVERSHOOT * self._steps_left()
        try:
            yield
        finally:
            self._charged = None
            if allowance.steps:
                steps = 0 if self._share is None else allowance.steps
                self._recorder.add(
                    "spending", episodes=allowance.episodes, steps=steps, labels=allowance.labels
                )

    def count_steps(self, steps: int) -> None:
        """Count env steps of the evaluation under way, and raise if it is far over the budget."""
        if self._charged:
            self._charged.env_steps += steps
            if self._charged.env_steps > self._give_up_at:
                raise AuditError(
                    "Fresh episodes are far longer than training's, and have outrun the budget. "
                    "Give the env a time limit, or raise eval_budget."
                )

    def count_label(self) -> None:
        """Count a call of the judge that is about to be made, or raise if its budget is spent."""
        if self._charged and self._labels:
            if not self._labels.left:
                raise AuditError("The label budget is spent. Raise its share or count.")
            self._charged.labels += 1
            self._labels.spend()

    def _steps_left(self) -> float:
        """Return how many env steps may still be spent on evaluation."""
        if self._share is None:
            return math.inf
        state = self._state
        phase = self._state.phase
        of_run = self._share * state.planned_steps - state.eval_spent.steps
        # A phase keeps the share of its own steps, whatever earlier phases have spent.
        of_phase = self._share * (state.planned_steps - phase.step) - phase.eval_steps
        return max(of_run, of_phase)

    def _routine_steps_left(self) -> float:
        """Return how many env steps may still be spent on evaluation if the run looks healthy.

        The number grows with the steps trained, so ten short calls of `learn()` get as much in
        total as one long call.
        """
        if self._share is None:
            return math.inf
        phase = self._state.phase
        steps = ROUTINE_SHARE * self._share * (self._state.step - phase.step) - phase.eval_steps
        if phase.policies.evaluated_best is None:  # A short run should get one answer too.
            return max(steps, FEWEST_EPISODES * self._episode_length() - phase.eval_steps)
        return steps

    def _episodes_left(self, part: float) -> int:
        labels = part * USABLE_LABELS * self._labels.left if self._labels else math.inf
        return int(min(self.most_episodes, labels))

    def _episode_length(self) -> float:
        """Guess how many steps an evaluation episode takes, from the lengths in training."""
        state = self._state
        finding = self._state.phase.finding
        # The policies that are played come from the best stretch of training or from the latest.
        windows = [each for each in (finding.best, finding.latest) if each]
        lengths = [each.details[LENGTH] for each in windows if LENGTH in each.details]
        mean_of_run = state.step / max(state.episode_count, 1)
        longest = max(lengths, default=mean_of_run)
        return max(math.ceil(longest), 1)
