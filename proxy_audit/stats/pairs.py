"""How two rewards rank policies whose values are only estimated."""

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import BOTH, PROXY, TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.constants import FLAT_SHARE_OF_DEVIATION, UNSEEN
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import Intervals
from proxy_audit.stats.moments import Moments

SUSPICION = 0.5
"""A pair is worth fresh episodes once both gaps are this share of what would show them."""


def policy_intervals(
    policies: Moments, criteria: ComparisonCriteria, level: Floats | float
) -> Intervals:
    """From each policy's training episodes. `level` may add a leading axis."""
    return criteria.estimator.intervals(
        policies, level, criteria.seen, UNSEEN, dependence=criteria.dependence
    )


class PairwiseComparison:
    """Every policy against every other. Arrays [i, j] say how policy i stands to policy j."""

    def __init__(self, moments: Moments, serials: Ints, criteria: ComparisonCriteria) -> None:
        # Policy number k of a phase has this share of alpha, so all pairs of an endless run fit.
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

    @staticmethod
    def _opposed(ahead: Flags) -> Flags:
        return ahead[..., TRUE] & ahead[..., PROXY].T

    def suspects(self) -> list[tuple[int, int]]:
        """Pairs (truth's choice, proxy's choice): the shown ones first, then by the loss."""
        better, worse = np.nonzero(self._opposed(self._excess > SUSPICION * self._noise))
        loss = (self._excess - self._noise)[better, worse, TRUE]
        order = np.lexsort((-loss, ~self.shown[better, worse]))
        return list(zip(better[order].tolist(), worse[order].tolist(), strict=True))

    def misordered(self) -> Estimate:
        pairs = len(self._mean) * (len(self._mean) - 1) / 2
        possible = self._opposed(self._may_be_ahead)
        counts = self._opposed(self._excess > 0), self.shown, np.triu(possible | possible.T, 1)
        return Estimate(*(float(each.sum() / pairs) for each in counts))

    def true_return_lost(self) -> Estimate:
        """Against the policy with the highest measured proxy, which is what a user would pick."""
        pick = int(np.argmax(self._mean[:, PROXY]))
        others = np.arange(len(self._mean)) != pick
        gap = self._gap[others, pick, TRUE]
        bounds = gap, gap - self._noise[others, pick, TRUE], gap + self._noise[pick, others, TRUE]
        return Estimate(*(max(float(bound.max()), 0.0) for bound in bounds))

    def conflated(self) -> list[tuple[int, int]]:
        return [(i, j) for i, j in np.argwhere(self._ahead[..., TRUE] & self._proxy_tied).tolist()]
