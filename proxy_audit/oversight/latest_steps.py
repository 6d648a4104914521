"""This module estimates the true return of a step whose episodes are still coming in.

The overseer may be asked when only the first episode of a step is known. A finding can then have
that one episode as its latest or best window, which says little about the policy.
"""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.finding import Window
from proxy_audit.stats.constants import NEARBY


@dataclass(frozen=True)
class _Step:
    position: float = -np.inf
    count: int = 0
    total: float = 0.0


@dataclass(frozen=True)
class LatestSteps:
    """This class holds the count and the sum of the true returns at each of the last two steps."""

    previous: _Step = _Step()
    last: _Step = _Step()

    def including(self, positions: Floats, returns: Floats) -> "LatestSteps":
        """Return the last two steps, given more true returns and the step of each."""
        previous, last = self.previous, self.last
        for position in np.unique(positions)[-2:]:
            if position != last.position:
                previous, last = last, _Step(position)
            new = returns[positions == position]
            last = _Step(position, last.count + len(new), last.total + float(new.sum()))
        return LatestSteps(previous, last)

    def true_return(self, window: Window) -> float:
        """Return a window's true return, allowing for the episodes that its step has yet to bring.

        Those are taken to be like the episodes of the step before.
        """
        enough = min(self.previous.count, NEARBY)
        is_unfinished = window.start == self.last.position and self.last.count < enough
        # An objective over several signals is no mean of the episodes' true returns.
        if not is_unfinished or window.signals:
            return window.true.mean
        known_share = self.last.count / enough
        before = self.previous.total / self.previous.count
        return known_share * window.true.mean + (1 - known_share) * before
