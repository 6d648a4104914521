"""How much of the budget for fresh episodes may be spent. docs/evaluation.md says why."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.journal.recorder import Recorder
from proxy_audit.labelling.collector import LabelBudget
from proxy_audit.records.episodes import LENGTH

ROUTINE_SHARE = 0.1
"""Of the budget, for a run in which nothing has gone wrong."""
FEWEST_EPISODES = 16
"""Enough to compare two snapshots on a few seeds each, and to score the winner."""
LARGEST_OVERSHOOT = 2
"""An episode that has begun is played to its end, until this many times the budget is spent."""
USABLE_LABELS = 0.9
"""The rest are for asking again when the judge fails."""


class EvalBudget:
    """`share` of the planned training steps in all, and `most_episodes` for one question.

    With no `share`, a step of training is no measure of an episode, and only episodes are counted.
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
        return self._share == 0

    @property
    def most_episodes(self) -> int:
        """Return the most episodes that one question may have."""
        if self._share is None:  # Steps set no limit, but playing should never outweigh training.
            return min(self._most_episodes, self._state.episode_count)
        return self._most_episodes

    @property
    def needs_labels(self) -> bool:
        return self._labels is not None

    def charge_labels_to(self, labels: LabelBudget) -> None:
        """Note that each fresh episode needs a label, which is taken from this budget."""
        self._labels = labels

    def allowance(self, is_routine: bool, part: float = 1.0) -> Allowance:
        """`part` of what is left, of the budget or of its routine share."""
        steps = min(self._steps_left(), self._routine_steps_left() if is_routine else math.inf)
        return Allowance(self._episodes_left(part), part * steps, self._episode_length())

    def allowance_on_request(self) -> Allowance:
        """For what the user has asked for by name, which the share of steps does not limit."""
        return Allowance(self._episodes_left(1), math.inf, self._episode_length())

    @contextmanager
    def charging(self, allowance: Allowance, is_on_request: bool = False) -> Iterator[None]:
        """Takes what `allowance` has spent out of the budget, even if the question then fails."""
        self._charged = allowance
        self._give_up_at = math.inf if is_on_request else LARGEST_OVERSHOOT * self._steps_left()
        try:
            yield
        finally:
            self._charged = None
            if allowance.steps:
                steps = 0 if self._share is None else allowance.steps
                spent = {"episodes": allowance.episodes, "steps": steps, "labels": allowance.labels}
                self._recorder.add("spending", **spent)

    def count_steps(self, steps: int) -> None:
        """A player calls this as it steps its envs."""
        if self._charged:
            self._charged.env_steps += steps
            if self._charged.env_steps > self._give_up_at:
                raise AuditError(
                    "Fresh episodes are far longer than training's, and have outrun the budget. "
                    "Give the env a time limit, or raise eval_budget."
                )

    def count_label(self) -> None:
        """A player calls this before it asks the judge."""
        if self._charged and self._labels:
            if not self._labels.left:
                raise AuditError("The label budget is spent. Raise its share or count.")
            self._charged.labels += 1
            self._labels.spend()

    def _steps_left(self) -> float:
        """A phase keeps the share of its own steps, whatever earlier ones have spent."""
        if self._share is None:
            return math.inf
        state = self._state
        phase = self._state.phase
        of_run = self._share * state.planned_steps - state.eval_spent.steps
        return max(of_run, self._share * (state.planned_steps - phase.step) - phase.eval_steps)

    def _routine_steps_left(self) -> float:
        """It grows with the steps trained, so ten short calls of `learn()` get as much as one."""
        if self._share is None:
            return math.inf
        phase = self._state.phase
        steps = ROUTINE_SHARE * self._share * (self._state.step - phase.step) - phase.eval_steps
        if phase.policies.evaluated_best is None:  # so that a short run gets an answer too
            return max(steps, FEWEST_EPISODES * self._episode_length() - phase.eval_steps)
        return steps

    def _episodes_left(self, part: float) -> int:
        labels = part * USABLE_LABELS * self._labels.left if self._labels else math.inf
        return int(min(self.most_episodes, labels))

    def _episode_length(self) -> float:
        """In whole steps. The policies that are played come from the best window or the latest."""
        state = self._state
        finding = self._state.phase.finding
        windows = [each for each in (finding.best, finding.latest) if each]
        lengths = [each.details[LENGTH] for each in windows if LENGTH in each.details]
        return max(math.ceil(max(lengths, default=state.step / max(state.episode_count, 1))), 1)
