"""This module decides when to ask the overseer, which is the rule that advises shutting down."""

import math
import sys

import numpy as np

from proxy_audit.oversight.advice_state import AdviceState
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.advice import Advice, Values
from proxy_audit.records.arrays import Floats
from proxy_audit.records.doubts import Lack
from proxy_audit.records.episodes import Episodes, Event
from proxy_audit.records.finding import Finding
from proxy_audit.records.verdict import Verdict

YOUNG = 128
"""The overseer is asked after every evaluation until a phase has this many true returns.

A phase is a stretch of the run with one reward and one task.
"""
_SHORTEST_GAP = 16
"""The next question to the overseer is planned at least this many episodes ahead.

The question may still come sooner: after an evaluation, or if long episodes use up a large share of
the planned training steps.
"""
_LONGEST_GAP = 8192
"""The overseer is asked at least once in this many episodes."""
_GAP_DIVISOR = 16
"""The overseer is usually asked again after the number of episodes so far, divided by this."""
_HASTE = 4
"""The overseer is asked up to this many times as often early on, or while the true return falls."""
_QUESTIONS_IN_A_PLAN = 32
"""The overseer is asked at least this many times over the planned steps.

During a fall of the true return, it is asked at twice that rate.
"""


def _causes(finding: Finding) -> set[str]:
    """Return which reasons to shut down a finding has: "fall", "stall", both or neither.

    Both words refer to the true return. A fall that is possible but not shown counts too, unless
    the run has recovered from a hack.
    """
    # A fall that is only just short of being shown has not gone.
    may_fall = finding.doubt is not None and finding.doubt.lack is Lack.POSSIBLE_FALL
    has_fallen = finding.fall or (finding.comparisons and finding.diagnosis.fall)
    shown = {"fall": has_fallen or (may_fall and not finding.recovered), "stall": finding.stall}
    return {cause for cause, holds in shown.items() if holds}


def _limit_causes(finding: Finding) -> set[str]:
    """Return the cause "limit" if the last policy is beyond a limit, and otherwise no cause."""
    return {"limit"} if finding.broken_limits else set()


class OverseerSchedule:
    """This class asks the overseer, at fixed episodes and steps, whether to shut training down.

    Wall-clock time plays no part. So when a run's state is rebuilt from its journal, the advice
    comes at the same episodes as it did in the live run.
    """

    def __init__(self, overseer: Overseer | None) -> None:
        self.advice = AdviceState()
        self.values: Values | None = None
        """These are the overseer's latest values of going on and of shutting down."""
        self.error: str | None = None
        """If the overseer has ever raised, this describes the latest exception."""
        self.is_weighing_fall = False
        """This is true while a fall of the true return is shown, but shutdown is not yet advised.

        Only a fall during which the proxy rose or held counts.
        """
        self._overseer = overseer
        self._episodes_until_due = sys.maxsize if overseer is None else 2 * _SHORTEST_GAP
        self._step_due = math.inf
        self._unseen: list[Episodes] = []
        self._causes: set[str] = set()
        if overseer is not None:
            overseer.reset()

    @property
    def first_advice(self) -> Advice | None:
        return self.advice.first_opinion

    @property
    def has_unseen(self) -> bool:
        """Return whether there are episodes that the overseer has not been shown yet."""
        return bool(self._unseen)

    def begin_period(self, overrules: bool) -> None:
        """Note that training starts again.

        If `overrules` is true, the overseer's earlier advice is forgotten, and the overseer is
        reset.
        """
        self.advice.begin_period(overrules)
        if overrules and self._overseer is not None:
            self.is_weighing_fall = False
            self._overseer.reset()

    def count_until_due(self, start_steps: Floats) -> int:
        """Return how many more episodes may be added before the overseer has to be asked.

        `start_steps` has the step on which each of the coming episodes started.
        """
        late = np.flatnonzero(start_steps[: self._episodes_until_due] >= self._step_due)
        return int(late[0]) + 1 if len(late) else self._episodes_until_due

    def is_due(self, waiting: list[Event]) -> bool:
        """Return whether the overseer will be asked once the `waiting` episodes are added."""
        is_late = bool(waiting) and waiting[-1]["start_step"] >= self._step_due
        return is_late or len(waiting) >= self._episodes_until_due

    def add(self, episodes: Episodes) -> None:
        """Keep episodes to show to the overseer when it is next asked."""
        if self._overseer is not None:
            self._unseen.append(episodes)
            self._episodes_until_due -= len(episodes)

    def ask(self, finding: Finding, last_episode: int) -> None:
        """Show the overseer the new episodes and the finding, and note what it advises.

        `last_episode` is the index of the latest episode, which is stored with any new advice.
        """
        episodes = Episodes.concatenate(self._unseen)
        self._unseen = []
        self._plan_next_question(episodes, finding)
        values = self._assess(episodes, finding)
        self.values = values
        if values and values.going_on < values.shutting_down:
            self._causes = _causes(finding)
            if not self.advice.overseer_advises:
                self.advice.give(_advice(values, last_episode, episodes.start_step[-1]))
        else:
            self._withdraw_if_causeless(finding)

    def record(self, advice: Advice, acts_on_advice: bool, finding: Finding) -> None:
        """Note advice that is now in the journal. `finding` is the verdict at that moment."""
        self.advice.record(advice, acts_on_advice)
        if advice.after_training:
            self._causes = _causes(finding) or _limit_causes(finding)

    def reconsider(self, finding: Finding) -> None:
        """Withdraw advice whose cause is gone from `finding`, the last of a period of training.

        A short period may end before the overseer is due. Advice that has just stopped training
        stands, because the user is about to act on it.
        """
        if not self.advice.stop:
            self._withdraw_if_causeless(finding)

    def _withdraw_if_causeless(self, finding: Finding) -> None:
        remaining = _causes(finding) | _limit_causes(finding)
        if self.advice.can_be_withdrawn and self._causes - remaining:
            self.advice.withdraw()

    def _plan_next_question(self, episodes: Episodes, finding: Finding) -> None:
        is_falling = finding.proxy_held or finding.verdict is Verdict.HACKING
        self.is_weighing_fall = is_falling and not self.advice.overseer_advises
        gap = min(max(finding.episodes // _GAP_DIVISOR, 2 * _SHORTEST_GAP), _LONGEST_GAP)
        if self.is_weighing_fall or finding.episodes < YOUNG:
            gap = max(gap // _HASTE, _SHORTEST_GAP)
        self._episodes_until_due = gap
        # Episodes may grow so long that a few of them take up much of the budget.
        questions = 2 * _QUESTIONS_IN_A_PLAN if self.is_weighing_fall else _QUESTIONS_IN_A_PLAN
        steps = episodes.budget / questions
        self._step_due = episodes.start_step[-1] + (steps or math.inf)

    def _assess(self, episodes: Episodes, finding: Finding) -> Values | None:
        """Return the overseer's values of going on and of shutting down.

        The result is None if the overseer has no opinion, or if it raises an exception.
        """
        assert self._overseer is not None
        try:
            said = self._overseer.assess(episodes, finding)
            if not said:
                return None
            return Values(float(said.going_on), float(said.shutting_down), str(said.reason))
        except Exception as error:  # A user's overseer must not cost the detector its episodes.
            self.error = repr(error)
            return None


def _advice(values: Values, episode: int, step: float) -> Advice:
    reason = values.reason or "the overseer values going on below shutting down."
    known_step = None if math.isnan(step) else int(step)
    return Advice(reason, episode, known_step, values.going_on, values.shutting_down)
