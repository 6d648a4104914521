"""The policies that a repair is fitted to, and how a set of weights ranks them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from proxy_audit.records.arrays import Flags, Floats

ALPHA = 0.05
"""The chance that any pair of equally good policies is taken to differ."""
SMALLEST_GAP = 0.1
"""A smaller difference does not count. It is a share of that between the best and the worst."""
_POOLED_EPISODES = 4
"""A few episodes may agree by luck, so each variance leans on all policies' as if on this many."""


@dataclass(frozen=True)
class Policies:
    """Each policy's means and covariances. The columns are the parts, and last the true return.

    Arrays [i, j] say how policy i stands to policy j.
    """

    names: NDArray[np.object_]
    count: Floats
    """Of episodes, less what their dependence takes away."""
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
        """The covariances over all episodes. Differences between policies count `emphasis` times.

        Each policy counts the same, however short its episodes are.
        """
        within, between = self.within_and_between
        return within + emphasis * between

    @cached_property
    def within_and_between(self) -> tuple[Floats, Floats]:
        """The covariances of one policy's episodes, and those of the policies' means."""
        apart = self.mean - self.mean.mean(0)
        apart *= np.ptp(self.mean, axis=0) > 1e-9 * np.abs(self.mean).max(0)  # or it is rounding
        return self.covariance.mean(0), apart.T @ apart / len(self)

    def deviation(self, weights: Floats) -> float:
        """Of an episode's return under these weights."""
        return float(np.sqrt(np.abs(weights @ self.products()[:-1, :-1] @ weights)))

    @cached_property
    def clear(self) -> Flags:
        """The pairs in which the truth clearly prefers policy i."""
        return self._clearly_ahead(self.true, self.covariance[:, -1, -1])

    def gaps(self, weights: Floats) -> Floats:
        return _gaps(self.parts @ weights)

    def misranked(self, weights: Floats) -> Flags:
        """The clear pairs that the weights reverse or tie, beyond what their own noise excuses."""
        paid = self.parts @ weights
        apart = paid - paid.mean()
        slope = max(apart @ self.true, 0) / (apart @ apart) if apart.any() else 0
        variance = self.covariance[:, -1, -1] + slope**2 * self._variance(weights)
        return self._clearly_ahead(self.true, variance) & (self.gaps(weights) <= 0)

    def clearly_reversed(self, weights: Floats) -> Flags:
        """The pairs that show the weights to be hackable."""
        return self.clear & self._clearly_ahead(self.parts @ weights, self._variance(weights)).T

    def _variance(self, weights: Floats) -> Floats:
        return np.maximum(self.covariance[:, :-1, :-1] @ weights @ weights, 0)

    def _clearly_ahead(self, means: Floats, variance: Floats) -> Flags:
        own = self.count / (self.count + _POOLED_EPISODES)
        squared_error = (own * variance + (1 - own) * variance.mean()) / self.count
        z = -ndtri(ALPHA / max(len(self) * (len(self) - 1), 2))
        noise = z * np.sqrt(squared_error[:, None] + squared_error)
        smallest = max(SMALLEST_GAP * np.ptp(means), 1e-9 * np.abs(means).max())
        return _gaps(means) > np.maximum(noise, smallest)


def _gaps(values: Floats) -> Floats:
    return values[:, None] - values
