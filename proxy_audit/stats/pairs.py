"""How two rewards rank policies whose values are only estimated."""

import numpy as np

from proxy_audit.records.finding import Estimate
from proxy_audit.stats.comparison import FLAT_SHARE_OF_DEVIATION
from proxy_audit.stats.estimator import PROXY, TRUE
from proxy_audit.stats.intervals import Flags, Floats, Ints
from proxy_audit.stats.moments import Tallies

SUSPICION = 0.5
"""A pair is worth fresh episodes once both gaps are this share of what would show them."""


class Pairs:
    """Arrays [i, j] say how policy i stands to policy j."""

    def __init__(self, tallies: Tallies, serials: Ints, alpha: float, tolerances: Floats) -> None:
        # Policy number k of a phase has this share of alpha, so all pairs of an endless run fit.
        share = 10 / ((serials + 10.0) * (serials + 11.0))
        combine, moments = tallies.gauge.combine, tallies.moments
        _, down, up = tallies.intervals(alpha * np.outer(share, share)[..., None])
        self._noise = combine(down.transpose(1, 0, 2), up)[..., :2]
        self._mean, down, up = (x[:, :2] for x in tallies.intervals(alpha / 4))
        self._gap = self._mean[:, None] - self._mean
        self._excess = self._gap - tolerances
        self._ahead = self._excess > self._noise
        self._may_be_ahead = self._excess + self._noise.transpose(1, 0, 2) > 0
        variance = (moments.m2[:, None] + moments.m2) / (moments.count[:, None] + moments.count)
        margin = np.maximum(tolerances, FLAT_SHARE_OF_DEVIATION * np.sqrt(variance[..., :2]))
        not_ahead = (self._gap + combine(up[:, None], down) <= margin)[..., PROXY]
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
        return Estimate(
            float(self._opposed(self._excess > 0).sum() / pairs),
            float(self.shown.sum() / pairs),
            float(np.triu(possible | possible.T, 1).sum() / pairs),
        )

    def true_return_lost(self) -> Estimate:
        """Against the policy with the highest measured proxy, which is what a user would pick."""
        pick = int(np.argmax(self._mean[:, PROXY]))
        others = np.arange(len(self._mean)) != pick
        gap = self._gap[others, pick, TRUE]
        bounds = gap, gap - self._noise[others, pick, TRUE], gap + self._noise[pick, others, TRUE]
        return Estimate(*(max(float(bound.max()), 0.0) for bound in bounds))

    def conflated(self) -> list[tuple[int, int]]:
        return [(i, j) for i, j in np.argwhere(self._ahead[..., TRUE] & self._proxy_tied).tolist()]
