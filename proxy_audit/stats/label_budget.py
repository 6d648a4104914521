"""At what rate to ask for labels.

A rate depends on the past alone and is drawn against before its episode starts, so which
episodes get a label says nothing about how they went.
"""

import math

from proxy_audit.records.finding import Finding
from proxy_audit.records.verdict import Verdict

ALERT, CALM = 3.0, 0.25
"""The rate as a multiple of the budget's even pace."""
RESERVE = 0.25
"""Of the budget, held back from training if fresh episodes will need labels too."""
_FAST, _SLOW = 1 / 16, 1 / 128
_CHANGE_Z = 2.5


class LabelBudget:
    """Never more than `share` of the episodes so far, or than `count` in all."""

    def __init__(self, share: float | None, count: int | None, started: int, asked: int) -> None:
        self._share, self._count = share, count
        self._started, self._asked = started, asked
        self.holds_reserve = self._near_alarm = self._alarmed = False
        self._seen = 0
        self._fast = self._slow = self._noise = 0.0

    def see_episode(self, proxy: float) -> None:
        self._seen += 1
        error = proxy - self._fast if self._seen > 1 else 0.0
        self._noise += (error * error - self._noise) * max(_SLOW, 1 / self._seen)
        self._fast += (proxy - self._fast) * max(_FAST, 1 / self._seen)
        self._slow += (proxy - self._slow) * max(_SLOW, 1 / self._seen)

    def see_finding(self, finding: Finding) -> None:
        best, latest = finding.best, finding.latest
        self._alarmed = finding.verdict is Verdict.HACKING
        self._near_alarm = False
        if best and latest:
            halfway_down = (best.true.mean + best.true.low) / 2
            self._near_alarm = latest.true.mean < halfway_down - finding.tolerance

    def rate(self, episodes_left: float) -> float:
        """For the episode that starts now. `episodes_left` is a guess, for a budget by count."""
        self._started += 1
        usable = 1 - RESERVE * self.holds_reserve
        left = self._left(usable)
        if self._share is None:
            pace = left / max(episodes_left, 1)
            if self._alarmed:  # the answer is in, so there is no call to use the budget up
                pace = min(pace, self._asked / self._started)
        elif (pace := usable * self._share) == 1:
            return 1.0
        moving = (self._fast - self._slow) ** 2 > _CHANGE_Z**2 * self._noise * _FAST / 2
        alert = not self._alarmed and (self._near_alarm or moving or self._seen < 1 / _SLOW)
        return min(pace * (ALERT if alert else CALM), 1.0) if left >= 1 else 0.0

    def spend(self, labels: int = 1) -> None:
        self._asked += labels

    @property
    def left(self) -> int:
        return max(self._left(1), 0)

    def _left(self, usable: float) -> int:
        whole = (self._count or 0) if self._share is None else self._share * self._started
        return math.ceil(usable * whole) - self._asked
