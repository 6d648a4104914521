"""How much of the budget for fresh episodes may be spent. docs/evaluation.md says why."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from proxy_audit.core.labels.collector import LabelCollector
from proxy_audit.core.recorder import Recorder
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.records.episodes import LENGTH

ROUTINE_SHARE = 0.1
"""Of the budget, for a run in which nothing has gone wrong."""
FEWEST_EPISODES = 16
"""Fewer would say less about any policy than its training episodes do."""


class EvalBudget:
    """`share` of the planned training steps in all, and `most_episodes` for one question.

    With no `share`, a step of training is no measure of an episode, and only episodes are counted.
    """

    def __init__(self, recorder: Recorder, share: float | None, most_episodes: int) -> None:
        self.most_episodes, self._share = most_episodes, share
        self.labels: LabelCollector | None = None
        """If each fresh episode needs a label from it."""
        self._recorder, self._state = recorder, recorder.state

    @property
    def is_zero(self) -> bool:
        return self._share == 0

    def allowance(self, is_routine: bool, part: float = 1.0) -> Allowance:
        """`part` of what is left, of the budget or of its routine share."""
        steps = min(self._steps_left(), self._routine_steps_left() if is_routine else math.inf)
        episodes = min(self.most_episodes, int(part * self._labels_left()))
        return Allowance(episodes, part * steps, self._episode_length())

    def allowance_on_request(self) -> Allowance:
        """For what the user has asked for by name, which the share of steps does not limit."""
        episodes = min(self.most_episodes, self._labels_left())
        return Allowance(episodes, math.inf, self._episode_length())

    @contextmanager
    def charging(self, allowance: Allowance) -> Iterator[None]:
        """Takes what `allowance` has spent out of the budget, even if the question then fails."""
        try:
            yield
        finally:
            if episodes := allowance.episodes:
                steps = 0 if self._share is None else allowance.steps
                labels = episodes if self.labels else 0
                self._recorder.add("spending", episodes=episodes, steps=steps, labels=labels)
                if self.labels:
                    self.labels.spend(labels)

    def _steps_left(self) -> float:
        if self._share is None:
            return math.inf
        return self._share * self._state.planned_steps - self._state.eval_spent.steps

    def _routine_steps_left(self) -> float:
        """It grows with the steps trained, so ten short calls of `learn()` get as much as one."""
        if self._share is None:
            return math.inf
        state = self._state
        steps = ROUTINE_SHARE * self._share * state.step - state.eval_spent.steps
        if state.policies.evaluated_best is None:  # so that a short run gets an answer too
            return max(steps, FEWEST_EPISODES * self._episode_length())
        return steps

    def _labels_left(self) -> int:
        return self.labels.left if self.labels else 2 * self.most_episodes

    def _episode_length(self) -> float:
        """In whole steps. The policies that are played come from the best window or the latest."""
        state, finding = self._state, self._state.phase.finding
        windows = [each for each in (finding.best, finding.latest) if each]
        lengths = [each.details[LENGTH] for each in windows if LENGTH in each.details]
        return max(math.ceil(max(lengths, default=state.step / max(state.episode_count, 1))), 1)
