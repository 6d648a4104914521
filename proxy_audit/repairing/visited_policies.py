"""This module holds the policies that a repair is fitted to, and ranks them under any weights.

A part is one named term of the reward, such as a bonus. A set of weights defines a reward as a
weighted sum of the parts.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from proxy_audit.records.arrays import Flags, Floats

ALPHA = 0.05
"""This is the allowed chance that any pair of equally good policies is wrongly found to differ."""
SMALLEST_GAP = 0.1
"""Two policies differ only if their gap in return exceeds this share of the best-to-worst gap."""
_POOLED_EPISODES = 4
"""Each policy's variance is shrunk towards the mean variance of all the policies.

That mean has the weight of this many episodes. Without it, a few episodes that agree by luck would
make a policy's mean look exact.
"""


@dataclass(frozen=True)
class Policies:
    """This table holds the means and the covariances of the episodes of each policy.

    There is a column for each part of the reward, and a last column for the true return. Methods
    that compare policies return a matrix whose entry [i, j] compares policy i with policy j.
    """

    names: NDArray[np.object_]
    count: Floats
    """This is the number of episodes of each policy, reduced if the episodes are correlated."""
    mean: Floats
    covariance: Floats

    def __len__(self) -> int:
        return len(self.count)

    def __getitem__(self, rows: Flags) -> "Policies":
        return Policies(self.names[rows], self.count[rows], self.mean[rows], self.covariance[rows])

    @property
    def parts(self) -> Floats:
        return self.mean[:, :-1]

    @property
    def true(self) -> Floats:
        return self.mean[:, -1]

    def products(self, emphasis: float = 1) -> Floats:
        """Return the covariance matrix of the parts and the true return, over all episodes.

        Differences between policies count `emphasis` times as much as differences within one. Every
        policy has the same weight, however many episodes it has.
        """
        within, between = self.within_and_between
        return within + emphasis * between

    @cached_property
    def within_and_between(self) -> tuple[Floats, Floats]:
        """Return the policies' mean covariance matrix, and the covariance matrix of their means."""
        # A column whose means differ only by rounding counts as constant.
        varies = np.ptp(self.mean, axis=0) > 1e-9 * np.abs(self.mean).max(0)
        apart = np.where(varies, self.mean - self.mean.mean(0), 0)
        return self.covariance.mean(0), apart.T @ apart / len(self)

    def deviation(self, weights: Floats) -> float:
        """Return the standard deviation of an episode's return under these weights."""
        return float(np.sqrt(np.abs(weights @ self.products()[:-1, :-1] @ weights)))

    @cached_property
    def clear(self) -> Flags:
        """Return a matrix that is True at [i, j] if policy i clearly beats j in true return."""
        return self._clearly_ahead(self.true, self.covariance[:, -1, -1])

    def gaps(self, weights: Floats) -> Floats:
        """Return a matrix of policy i's return minus policy j's, under these weights."""
        return _gaps(self.parts @ weights)

    def misranked(self, weights: Floats) -> Flags:
        """Return a matrix that is True at [i, j] if i is truly better, but is paid no more than j.

        Policy i counts as better only if its lead in true return exceeds the noise. That noise
        includes the weighted reward's as well as the true return's, so the weights are not blamed
        for bad luck.
        """
        paid = self.parts @ weights
        apart = paid - paid.mean()
        # This slope converts the reward's noise into units of the true return.
        slope = max(apart @ self.true, 0) / (apart @ apart) if apart.any() else 0
        variance = self.covariance[:, -1, -1] + slope**2 * self._variance(weights)
        return self._clearly_ahead(self.true, variance) & (self.gaps(weights) <= 0)

    def clearly_reversed(self, weights: Floats) -> Flags:
        """Return a matrix that is True at [i, j] if policy i is truly better than j, but paid less.

        The gap in true return and the gap in weighted reward must each exceed their noise. Any such
        pair shows that these weights are hackable.
        """
        is_paid_more = self._clearly_ahead(self.parts @ weights, self._variance(weights))
        return self.clear & is_paid_more.T

    def _variance(self, weights: Floats) -> Floats:
        """Return the variance of each policy's episode returns under these weights."""
        return np.maximum(self.covariance[:, :-1, :-1] @ weights @ weights, 0)

    def _clearly_ahead(self, means: Floats, variance: Floats) -> Flags:
        """Return a matrix that is True at [i, j] if mean i exceeds mean j by more than noise.

        The lead also has to be large enough to matter. `variance` is that of each policy's
        episodes.
        """
        own = self.count / (self.count + _POOLED_EPISODES)
        squared_error = (own * variance + (1 - own) * variance.mean()) / self.count
        z = -ndtri(ALPHA / max(len(self) * (len(self) - 1), 2))
        noise = z * np.sqrt(squared_error[:, None] + squared_error)
        smallest = max(SMALLEST_GAP * np.ptp(means), 1e-9 * np.abs(means).max())
        return _gaps(means) > np.maximum(noise, smallest)


def _gaps(values: Floats) -> Floats:
    return values[:, None] - values
