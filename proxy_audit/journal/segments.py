"""This module sums up the training episodes that started nearest to each snapshot."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.baselines import TrainingRecord
from proxy_audit.records.episodes import PROXY, TRUE, Episodes
from proxy_audit.records.finding import WindowPair
from proxy_audit.stats.constants import UNSEEN
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import DISPLAY_LEVEL
from proxy_audit.stats.moments import ReturnRange, RunningMoments

FEWEST_EPISODES = 4
"""A snapshot gets a score once this many training episodes near it have a true return."""


def halfway(fall: WindowPair) -> float:
    """Return the true return that lies halfway down a fall."""
    return fall.later.true.mean + fall.loss / 2


@dataclass
class Segment:
    """A `Segment` sums up the training episodes that started nearest to one snapshot.

    The snapshot's own episodes are those of the segment that started after it was saved.
    """

    first_step: int
    moments: RunningMoments
    """These are the running count, mean and variance of the returns of all the segment's
    episodes."""
    own: RunningMoments
    """These are the running count, mean and variance of the returns of only those episodes that
    started after the snapshot was saved."""
    seen: ReturnRange
    saved_at: float = np.inf
    """The snapshot was saved at this step. The value is infinity until the snapshot is saved."""
    changes: int = 0
    """This counts how often the true return differed from one episode to the next, among the
    episodes that started after the snapshot was saved."""
    last_return: float | None = None
    _record: TrainingRecord | None = None

    @classmethod
    def starting_at(cls, step: int, columns: int) -> "Segment":
        empty = RunningMoments.empty(columns)
        return cls(step, empty, empty, ReturnRange.empty(columns))

    def add(self, returns: Floats, start_steps: Floats) -> None:
        self._record = None
        self.moments = self.moments.plus(returns)
        self.seen = self.seen.including(returns)
        own = returns[start_steps >= self.saved_at]
        if len(own):
            before = own[0, TRUE] if self.last_return is None else self.last_return
            self.changes += int(np.count_nonzero(np.diff(own[:, TRUE], prepend=before)))
            self.own = self.own.plus(own)
            self.last_return = own[-1, TRUE]

    def record(self, criteria: ComparisonCriteria) -> TrainingRecord | None:
        """Return a summary of the segment's returns, or None if it has too few episodes.

        The means use only the episodes after the snapshot was saved, if there are enough of those.
        """
        # An objective's value changes with the range of the whole phase, so it cannot be cached.
        if self._record is None or criteria.estimator.scoring:
            self._record = self._summary(criteria)
        return self._record

    def highest_own_mean(self, criteria: ComparisonCriteria) -> float:
        """Return an upper confidence bound on the mean true return after the snapshot was saved.

        The result is infinity if too few episodes have started since then.
        """
        record = self.record(criteria)
        return record.true.high if record and record.own_episodes else np.inf

    def has_fallen(self, fall: WindowPair, criteria: ComparisonCriteria) -> bool:
        """Return whether the snapshot may share in this fall of the true return.

        That is so if it was saved after the good episodes before the fall, unless the episodes
        after it was saved are nearer to those than to the fallen ones.
        """
        if self.saved_at <= fall.earlier.end:
            return False
        record = self.record(criteria)
        if record is None or not record.own_episodes:
            return True
        return record.true.mean < halfway(fall)

    def _summary(self, criteria: ComparisonCriteria) -> TrainingRecord | None:
        own_episodes = int(self.own.moments().count[0, TRUE])
        has_enough_own = own_episodes >= FEWEST_EPISODES
        moments = (self.own if has_enough_own else self.moments).moments()
        count = moments.count[0, TRUE]
        if count < FEWEST_EPISODES:
            return None
        # An objective's value depends on the whole phase's range. A plain mean should not.
        seen = criteria.seen if criteria.estimator.scoring else self.seen
        intervals = criteria.estimator.intervals(moments, DISPLAY_LEVEL, seen, UNSEEN)
        return TrainingRecord(
            own_episodes=own_episodes if has_enough_own else 0,
            true=intervals.estimates(0)[TRUE],
            proxy=float(moments.mean[0, PROXY]),
            deviation=float(np.sqrt(moments.m2[0, TRUE] / count)),
            changes=self.changes,
            lowest=self.seen.lowest.tolist(),
            highest=self.seen.highest.tolist(),
        )


def add_to_segments(segments: list[Segment], episodes: Episodes) -> None:
    """Add each episode that has a true return to the segment whose steps include its start."""
    labelled = episodes[episodes.labelled]
    starts = labelled.start_step
    returns = labelled.returns
    # After a resume the step may go back, and later segments then take over from earlier ones.
    first_steps = np.minimum.accumulate([each.first_step for each in reversed(segments)])[::-1]
    serials = np.searchsorted(first_steps, starts, "right") - 1
    for serial in set(serials.tolist()) - {-1}:
        is_inside = serials == serial
        segments[serial].add(returns[is_inside], starts[is_inside])
