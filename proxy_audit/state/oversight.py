"""When the overseer is asked, and what it has said."""

import math
import sys

from proxy_audit.overseers import Overseer
from proxy_audit.records.advice import Advice, Values
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding, Verdict


class OverseerSchedule:
    """Asks the overseer at fixed counts of episodes, so that a replay advises where the run did."""

    def __init__(self, overseer: Overseer | None) -> None:
        self.values: Values | None = None
        self.first_advice: Advice | None = None
        self.new_advice: Advice | None = None
        """Given by the overseer, and not yet in the journal."""
        self.error: str | None = None
        self.episodes_until_due = 16 if overseer else sys.maxsize
        self._overseer, self._unseen = overseer, list[Episodes]()
        self.restart()

    def restart(self) -> None:
        """The overseer advises once. It starts afresh if the advice is overruled."""
        self._may_advise = True
        if self._overseer:
            self._overseer.reset()

    def add(self, episodes: Episodes) -> None:
        if self._overseer:
            self._unseen.append(episodes)
            self.episodes_until_due -= len(episodes)

    def mark_announced(self) -> None:
        self.new_advice = None

    def ask(self, finding: Finding, last_episode: int) -> None:
        assert self._overseer is not None
        gap = min(max(finding.episodes // 32, 32), 8192)
        is_falling = finding.proxy_held or finding.verdict is Verdict.HACKING
        often = (is_falling and self._may_advise) or finding.episodes < 128
        self.episodes_until_due = max(gap // 4, 16) if often else gap
        episodes, self._unseen = Episodes.concatenate(self._unseen), []
        try:
            said = self._overseer.assess(episodes, finding)
            if said:
                said = Values(float(said.going_on), float(said.shutting_down), str(said.reason))
        except Exception as error:  # a user's overseer must not cost the detector its episodes
            said, self.error = None, repr(error)
        self.values = said
        if self._may_advise and said and said.going_on < said.shutting_down:
            reason = said.reason or "the overseer values going on below shutting down."
            step = None if math.isnan(episodes.start_step[-1]) else int(episodes.start_step[-1])
            self.new_advice = Advice(reason, last_episode, step, said.going_on, said.shutting_down)
            self.first_advice, self._may_advise = self.first_advice or self.new_advice, False
