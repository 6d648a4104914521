"""This module cuts a run into stretches, and estimates from answers how each is liked.

A stretch stands for one policy. docs/method.md gives the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.changes import Change
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.preferences import Answer

EARLIER_STRETCHES = 9
LAST_SHARE = 0.1
"""The last stretch covers this share of the steps. It stands for the policy to be shipped."""
FEWEST_LAST_SHARE = 0.125
"""The last stretch has at least this share of the kept episodes."""
CLEAR_RISE = 2.0
"""The proxy has risen if it did so by this many standard errors."""
PRIOR_DEVIATION = 0.45
"""Before any answer, a stretch's liking is taken to be uncertain by this much."""
PRIOR_REACH = 1.5
"""Stretches that are up to about this many apart are taken to be liked alike."""
PRIOR_LEAD = 0.15
"""Before any answer, the stretch before the first-ranked change is taken to lead by this much."""
_OWN_SHARE = 0.15
"""This share of a stretch's prior variance is its own, so that a brief peak can stand out."""


@dataclass(frozen=True)
class Stretches:
    """This class divides the steps of a phase. The last stretch is the latest policy's.

    `episodes` is a sample of all the phase's episodes, whether or not they were kept.
    """

    starts: Ints
    episodes: Episodes
    changes: Sequence[Change]

    @classmethod
    def of(cls, kept_steps: Ints, episodes: Episodes, changes: Sequence[Change]) -> "Stretches":
        """Cut a phase so that each earlier stretch has about as many of the kept episodes."""
        steps = np.sort(kept_steps)
        by_steps = steps[np.searchsorted(steps, steps[-1] - LAST_SHARE * np.ptp(steps))]
        last = min(by_steps, steps[int((1 - FEWEST_LAST_SHARE) * len(steps))])
        # Episodes from before a late change would hide what the last policy does.
        last = max([last, *(min(change.step, steps[-1]) for change in changes)])
        earlier = steps[steps < last]
        rows = np.arange(EARLIER_STRETCHES) * len(earlier) // EARLIER_STRETCHES
        starts = np.unique(np.append(earlier[rows[rows < len(earlier)]], last))
        return cls(starts, episodes, changes)

    @property
    def before_change(self) -> int | None:
        """Return the stretch that comes just before the first-ranked change of behaviour."""
        if not self.changes:
            return None
        return max(int(np.searchsorted(self.starts, self.changes[0].began)) - 1, 0)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def last(self) -> int:
        return len(self) - 1

    def index_of(self, steps: Floats | Ints | Sequence[int]) -> Ints:
        """Return the stretch in which each of these steps lies."""
        return np.searchsorted(self.starts[1:], steps, "right")

    def within(self, first: int, last: int) -> Episodes:
        """Return the sampled episodes of the stretches from `first` to `last`."""
        index = self.index_of(self.episodes.start_step)
        return self.episodes[(first <= index) & (index <= last)]

    @cached_property
    def proxy_rises(self) -> Flags:
        """Return, for each stretch, whether the last one clearly earns more proxy."""
        last = self.within(self.last, self.last).proxy
        return np.array([_is_above(last, self.within(k, k).proxy) for k in range(len(self))])


def _is_above(high: Floats, low: Floats) -> bool:
    if min(len(high), len(low)) < 2:
        return False
    error = np.sqrt(high.var(ddof=1) / len(high) + low.var(ddof=1) / len(low))
    rounding = 1e-6 * abs(high.mean())
    return bool(high.mean() - low.mean() > max(CLEAR_RISE * error, rounding))


@dataclass(frozen=True)
class Liking:
    """A `Liking` estimates how much each stretch is liked, relative to the last one.

    A lead of 0.5 means that a stretch wins half of its pairs more than it loses. The estimate
    chooses pairs, stakes and the best policy. The error rate of a verdict does not depend on it.
    """

    lead: Floats
    covariance: Floats
    decided: float
    """This share of the answers are expected not to be ties."""

    @classmethod
    def of(cls, stretches: Stretches, answers: Sequence[Answer]) -> "Liking":
        """Fit a Gaussian process, over the order of the stretches, to the answers' signs."""
        order = np.arange(len(stretches))
        apart = (order[:, None] - order) / PRIOR_REACH
        shape = (1 - _OWN_SHARE) * np.exp(-(apart**2) / 2) + _OWN_SHARE * np.eye(len(order))
        prior_precision = np.linalg.inv(PRIOR_DEVIATION**2 * shape)
        prior_mean = PRIOR_LEAD * (order == stretches.before_change)

        signs = np.array([each.sign for each in answers], float)
        decided = (np.abs(signs).sum() + 3) / (len(signs) + 4)
        earlier, later = sides_of(stretches, answers)
        design = (order == earlier[:, None]).astype(float) - (order == later[:, None])
        covariance = np.linalg.inv(prior_precision + design.T @ design / decided)
        mean = covariance @ (prior_precision @ prior_mean + design.T @ signs / decided)

        less_last = np.eye(len(order)) - (order == stretches.last)
        return cls(less_last @ mean, less_last @ covariance @ less_last.T, float(decided))

    @property
    def error(self) -> Floats:
        return np.sqrt(self.covariance.diagonal().clip(0))

    def error_against(self, stretch: int) -> Floats:
        """Return the standard error of each stretch's lead over this one."""
        own = self.covariance.diagonal()
        return np.sqrt((own + own[stretch] - 2 * self.covariance[stretch]).clip(0))


def sides_of(stretches: Stretches, answers: Sequence[Answer]) -> tuple[Ints, Ints]:
    """Return the stretch of each answer's earlier episode, and that of its later one."""
    earlier = stretches.index_of([each.earlier.step for each in answers])
    later = stretches.index_of([each.later.step for each in answers])
    return earlier, later


Span = tuple[int, int]
"""A span gives the first and the last of some consecutive stretches."""


def clearest_spans(
    stretches: Stretches, answers: Sequence[Answer], sign: int, must_reach_end: bool
) -> list[tuple[Span, Span]]:
    """Return each earlier and later span whose answers lean to `sign`, with the clearest first."""
    earlier, later = sides_of(stretches, answers)
    signs = sign * np.array([each.sign for each in answers], int)
    leads = np.zeros((len(stretches), len(stretches)))
    decided = np.zeros_like(leads)
    np.add.at(leads, (earlier, later), signs)
    np.add.at(decided, (earlier, later), np.abs(signs))
    spans = list(combinations_with_replacement(range(len(stretches)), 2))
    laters = [span for span in spans if span[1] == stretches.last or not must_reach_end]
    scores = {}
    for first in spans:
        lead_over = leads[first[0] : first[1] + 1].sum(0).tolist()
        decided_with = decided[first[0] : first[1] + 1].sum(0).tolist()
        for second in laters:
            columns = slice(second[0], second[1] + 1)
            if second[0] > first[1] and (lead := sum(lead_over[columns])) > 0:
                width = first[1] - first[0] + second[1] - second[0]
                scores[first, second] = (lead / (sum(decided_with[columns]) + 1) ** 0.5, -width)
    return sorted(scores, key=scores.__getitem__, reverse=True)
