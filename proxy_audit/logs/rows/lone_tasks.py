"""This module deals with the tasks that come at one step only, beside others that recur.

Each task is compared only with itself, so such a task says nothing about a change. That is right if
the set of tasks drifts. It is wrong if fresh tasks are drawn at each step, and those get worse.
"""

from dataclasses import dataclass

import numpy as np

from proxy_audit.logs.rows.pooling import Samples, fall_alone
from proxy_audit.records.arrays import Ints

_NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class LoneTasks:
    """This class describes the labelled rows whose task comes at no other step."""

    share: float
    do_worse: bool
    """This is true if most steps have such rows, and their true return falls more than the rest."""

    @classmethod
    def among(cls, samples: Samples, tasks: Ints) -> "LoneTasks":
        is_known = ~np.isnan(samples.true) & ~np.isnan(samples.steps)
        samples = samples[is_known]
        tasks = tasks[is_known]
        first = np.full(tasks.max(initial=0) + 1, np.inf)
        last = -first
        np.minimum.at(first, tasks, samples.steps)
        np.maximum.at(last, tasks, samples.steps)
        is_lone = (first == last)[tasks]
        if not is_lone.any():
            return cls(0, do_worse=False)
        are_usual = 2 * len(np.unique(samples.steps[is_lone])) > len(np.unique(samples.steps))
        return cls(float(is_lone.mean()), are_usual and fall_alone(samples, is_lone))

    def warnings(self, column: str, are_counted: bool) -> list[str]:
        rows = f"{self.share:.0%} of the rows have a value of {column!r} that never recurs"
        if are_counted:
            return [f"{rows}, and those get worse. So the verdict is on each step's plain mean."]
        if self.do_worse:
            return [f"{rows}, and those get worse. To count them, leave out --paired-by."]
        if self.share > _NOTABLE_SHARE:
            return [f"{rows}. Only the tasks that recur show whether the policy has changed."]
        return []
