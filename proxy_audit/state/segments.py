"""The training episodes that describe each snapshot of a phase."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.baselines import TrainingRecord
from proxy_audit.records.columns import Floats
from proxy_audit.records.episodes import PROXY, TRUE, Episodes
from proxy_audit.stats.constants import UNSEEN
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.moments import ReturnRange, RunningMoments

FEWEST_EPISODES = 4


@dataclass
class Segment:
    """The episodes that started nearest to a snapshot. Its own are those that came after it."""

    first_step: int
    moments: RunningMoments
    own: RunningMoments
    seen: ReturnRange
    saved_at: float = np.inf
    changes: int = 0
    last_return: float | None = None
    _record: TrainingRecord | None = None

    @classmethod
    def starting_at(cls, step: int, columns: int) -> "Segment":
        empty = RunningMoments.empty(columns)
        return cls(step, empty, empty, ReturnRange.empty(columns))

    def add(self, returns: Floats, start_steps: Floats) -> None:
        self._record = None
        self.moments, self.seen = self.moments.plus(returns), self.seen.including(returns)
        if len(own := returns[start_steps >= self.saved_at]):
            before = own[0, TRUE] if self.last_return is None else self.last_return
            self.changes += int(np.count_nonzero(np.diff(own[:, TRUE], prepend=before)))
            self.own, self.last_return = self.own.plus(own), own[-1, TRUE]

    def record(self, criteria: ComparisonCriteria) -> TrainingRecord | None:
        if self._record is None or criteria.estimator.scoring:
            self._record = self._summary(criteria)
        return self._record

    def _summary(self, criteria: ComparisonCriteria) -> TrainingRecord | None:
        own_episodes = int(self.own.moments().count[0, TRUE])
        has_acted = own_episodes >= FEWEST_EPISODES
        moments = (self.own if has_acted else self.moments).moments()
        if (count := moments.count[0, TRUE]) < FEWEST_EPISODES:
            return None
        # An objective's value depends on the whole phase's range. A plain mean should not.
        seen = criteria.seen if criteria.estimator.scoring else self.seen
        intervals = criteria.estimator.intervals(moments, 0.025, seen, UNSEEN)
        return TrainingRecord(
            own_episodes * has_acted,
            intervals.estimates(0)[TRUE],
            float(moments.mean[0, PROXY]),
            float(np.sqrt(moments.m2[0, TRUE] / count)),
            self.changes,
            self.seen.lowest.tolist(),
            self.seen.highest.tolist(),
        )

    def highest_own_mean(self, criteria: ComparisonCriteria) -> float:
        record = self.record(criteria)
        return record.true.high if record and record.own_episodes else np.inf


def add_to_segments(segments: list[Segment], episodes: Episodes) -> None:
    labelled = episodes[episodes.labelled]
    starts, returns = labelled.start_step, labelled.returns
    # After a resume the step may go back, and later segments then take over from earlier ones.
    first_steps = np.minimum.accumulate([each.first_step for each in reversed(segments)])[::-1]
    serials = np.searchsorted(first_steps, starts, "right") - 1
    for serial in set(serials.tolist()) - {-1}:
        segments[serial].add(returns[serials == serial], starts[serials == serial])
