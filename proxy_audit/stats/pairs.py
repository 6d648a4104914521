"""This module compares how the proxy and the true return rank policies, allowing for noise."""

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import BOTH, PROXY, TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.constants import FLAT_SHARE_OF_DEVIATION, UNSEEN
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import Intervals
from proxy_audit.stats.moments import Moments

SUSPICION = 0.5
"""This sets how clearly proxy and true return must disagree for two policies to be evaluated.

One policy has to lead in true return, and the other in the proxy. Each lead has to exceed the
tolerance, which is the largest difference that is ignored. The excess has to be over this share of
the half-width of the lead's confidence interval.
"""


def policy_intervals(
    policies: Moments, criteria: ComparisonCriteria, level: Floats | float
) -> Intervals:
    """Return confidence intervals for each policy's returns, from its training episodes.

    `level` is the chance that one side of an interval is wrong. If it is an array with more axes
    than the policies' means, the result gets a leading axis for the levels.
    """
    return criteria.estimator.intervals(
        policies, level, criteria.seen, UNSEEN, dependence=criteria.dependence
    )


class PairwiseComparison:
    """This class compares every policy with every other, by both the proxy and the true return.

    In its arrays, the entry [i, j] says how policy i stands to policy j.

    Args:
        moments: The summary of each policy's training episodes.
        serials: The place of each policy in the order in which they were saved, counted from 0.
        criteria: The error rate and the tolerances.
    """

    def __init__(self, moments: Moments, serials: Ints, criteria: ComparisonCriteria) -> None:
        # These shares of alpha add up to at most 1, however many policies are saved.
        share = 10 / ((serials + 10.0) * (serials + 11.0))
        add_errors = criteria.estimator.add_errors
        tolerances = criteria.tolerances
        levels = criteria.alpha * np.outer(share, share)[..., None]
        pair = policy_intervals(moments, criteria, levels)
        self._noise = add_errors(pair.down.transpose(1, 0, 2), pair.up)[..., BOTH]
        single = policy_intervals(moments, criteria, criteria.alpha / 4)
        self._mean = single.mean[:, BOTH]
        down = single.down[:, BOTH]
        up = single.up[:, BOTH]
        self._gap = self._mean[:, None] - self._mean
        self._excess = self._gap - tolerances
        self._ahead = self._excess > self._noise
        self._may_be_ahead = self._excess + self._noise.transpose(1, 0, 2) > 0
        variance = (moments.m2[:, None] + moments.m2) / (moments.count[:, None] + moments.count)
        margin = np.maximum(tolerances, FLAT_SHARE_OF_DEVIATION * np.sqrt(variance[..., BOTH]))
        not_ahead = (self._gap + add_errors(up[:, None], down) <= margin)[..., PROXY]
        self._proxy_tied = not_ahead & not_ahead.T
        self.shown = self._opposed(self._ahead)
        """This is True at [i, j] if policy i is shown to lead in true return, and j in proxy."""

    @staticmethod
    def _opposed(ahead: Flags) -> Flags:
        """Return where policy i is ahead in true return while policy j is ahead in the proxy."""
        return ahead[..., TRUE] & ahead[..., PROXY].T

    def suspects(self) -> list[tuple[int, int]]:
        """Return the pairs of policies that the proxy and the true return seem to rank oppositely.

        The first policy of a pair has the higher true return. Pairs whose opposite ranking is
        already shown come before the others. Within each of these two groups, the pair with the
        highest lower bound on its gap in true return comes first.
        """
        seems_ahead = self._excess > SUSPICION * self._noise
        better, worse = np.nonzero(self._opposed(seems_ahead))
        loss = (self._excess - self._noise)[better, worse, TRUE]
        order = np.lexsort((-loss, ~self.shown[better, worse]))
        return list(zip(better[order].tolist(), worse[order].tolist(), strict=True))

    def misordered(self) -> Estimate:
        """Estimate the share of all pairs of policies that the two returns rank oppositely.

        The lower bound counts only the pairs whose opposite ranking is shown. The upper bound
        counts every pair for which it cannot be ruled out.
        """
        pairs = len(self._mean) * (len(self._mean) - 1) / 2
        seeming = self._opposed(self._excess > 0)
        possible = self._opposed(self._may_be_ahead)
        possible_either_way = np.triu(possible | possible.T, 1)
        return Estimate(
            mean=float(seeming.sum() / pairs),
            low=float(self.shown.sum() / pairs),
            high=float(possible_either_way.sum() / pairs),
        )

    def true_return_lost(self) -> Estimate:
        """Estimate the true return that is lost by picking the policy with the highest proxy."""
        pick = int(np.argmax(self._mean[:, PROXY]))
        others = np.arange(len(self._mean)) != pick
        gap = self._gap[others, pick, TRUE]
        least = gap - self._noise[others, pick, TRUE]
        most = gap + self._noise[pick, others, TRUE]
        return Estimate(
            mean=max(float(gap.max()), 0.0),
            low=max(float(least.max()), 0.0),
            high=max(float(most.max()), 0.0),
        )

    def conflated(self) -> list[tuple[int, int]]:
        """Return the pairs of policies that tie on the proxy but differ in true return.

        The policy with the higher true return comes first in each pair.
        """
        is_conflated = self._ahead[..., TRUE] & self._proxy_tied
        return [(better, worse) for better, worse in np.argwhere(is_conflated).tolist()]
