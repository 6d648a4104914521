"""When the overseer is asked, and what it has said."""

import math
import sys
from dataclasses import replace

import numpy as np

from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.advice import Advice, Values
from proxy_audit.records.arrays import Floats
from proxy_audit.records.doubts import Lack
from proxy_audit.records.episodes import Episodes, Event
from proxy_audit.records.finding import Finding
from proxy_audit.records.verdict import Verdict

YOUNG = 128
"""Until a phase has this many rows, each evaluation gets a look of its own."""
_SHORTEST_GAP = 16
"""In episodes, between looks."""


def _causes(finding: Finding) -> set[str]:
    """What a finding shows that could be a reason to shut down."""
    # A fall that is only just short of being shown has not gone.
    may_fall = finding.doubt is not None and finding.doubt.lack is Lack.POSSIBLE_FALL
    shown = {"fall": finding.fall or (may_fall and not finding.recovered), "stall": finding.stall}
    return {cause for cause, holds in shown.items() if holds}


class OverseerSchedule:
    """Asks the overseer at fixed episodes and steps, so that a replay advises where the run did."""

    def __init__(self, overseer: Overseer | None) -> None:
        self.values: Values | None = None
        self.first_advice: Advice | None = None
        """The first that was not withdrawn, if there is any such."""
        self.new_advice: Advice | None = None
        """Given or withdrawn, and not yet in the journal."""
        self.error: str | None = None
        self.episodes_until_due = sys.maxsize if overseer is None else 2 * _SHORTEST_GAP
        self._step_due = math.inf
        self._overseer = overseer
        self._unseen = list[Episodes]()
        self.restart()

    def restart(self) -> None:
        """The overseer advises once. It starts afresh if the advice is overruled."""
        self._standing: Advice | None = None
        self._announced: Advice | None = None
        self._causes = set[str]()
        self.is_weighing_fall = False
        """Whether a fall has been shown that has yet to draw advice."""
        if self._overseer is not None:
            self._overseer.reset()

    def count_until_due(self, start_steps: Floats) -> int:
        """How many more episodes come before the next look, if these are the next ones."""
        late = np.flatnonzero(start_steps[: self.episodes_until_due] >= self._step_due)
        return int(late[0]) + 1 if len(late) else self.episodes_until_due

    def is_due(self, waiting: list[Event]) -> bool:
        """Once these episodes have been added."""
        is_late = bool(waiting) and waiting[-1]["start_step"] >= self._step_due
        return is_late or len(waiting) >= self.episodes_until_due

    def add(self, episodes: Episodes) -> None:
        if self._overseer is not None:
            self._unseen.append(episodes)
            self.episodes_until_due -= len(episodes)

    def forget_fall(self) -> None:
        """It was not real, so any advice that has yet to be given is dropped."""
        if self._standing and not self._announced:
            self.first_advice = self.new_advice = self._standing = None

    @property
    def has_unseen(self) -> bool:
        return bool(self._unseen)

    def mark_announced(self, advice: Advice) -> None:
        may_be_withdrawn = advice.going_on is not None and not advice.withdrawn  # not a person's
        self.new_advice = None
        self._announced = advice if may_be_withdrawn else None

    def ask(self, finding: Finding, last_episode: int) -> None:
        assert self._overseer is not None
        episodes = Episodes.concatenate(self._unseen)
        self._unseen = []
        gap = min(max(finding.episodes // 16, 2 * _SHORTEST_GAP), 8192)
        is_falling = finding.proxy_held or finding.verdict is Verdict.HACKING
        self.is_weighing_fall = is_falling and not self._standing
        often = self.is_weighing_fall or finding.episodes < YOUNG
        self.episodes_until_due = max(gap // 4, _SHORTEST_GAP) if often else gap
        # Episodes may grow so long that a few of them take up much of the budget.
        steps = episodes.budget / (64 if self.is_weighing_fall else 32)
        self._step_due = episodes.start_step[-1] + (steps or math.inf)
        try:
            said = self._overseer.assess(episodes, finding)
            if said:
                said = Values(float(said.going_on), float(said.shutting_down), str(said.reason))
        except Exception as error:  # a user's overseer must not cost the detector its episodes
            said = None
            self.error = repr(error)
        self.values = said
        if said and said.going_on < said.shutting_down:
            self._causes = _causes(finding)
            if not self._standing:
                step = None if math.isnan(episodes.start_step[-1]) else int(episodes.start_step[-1])
                self._advise(said, last_episode, step)
        elif self._standing and self._causes - _causes(finding):
            self._withdraw(self._standing)

    def _advise(self, said: Values, episode: int, step: int | None) -> None:
        reason = said.reason or "the overseer values going on below shutting down."
        advice = Advice(reason, episode, step, said.going_on, said.shutting_down)
        self._standing = self.new_advice = advice
        if self.first_advice is None or self.first_advice.withdrawn:
            self.first_advice = advice

    def _withdraw(self, advice: Advice) -> None:
        if self.first_advice is advice:
            self.first_advice = replace(advice, withdrawn=True)
        self._standing = None
        self.new_advice = self._announced and replace(self._announced, withdrawn=True)
