"""This module holds the mean returns of groups of episodes, and ranks the groups under any weights.

A behaviour is such a group: the episodes of one policy, or episodes of one kind, such as crashes. A
part is one named term of the reward, and a set of weights defines a reward as a sum of the parts.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from proxy_audit.records.arrays import Flags, Floats

ALPHA = 0.05
"""This is the allowed chance that any two equally good behaviours are wrongly found to differ."""
SMALLEST_GAP = 0.1
"""Two behaviours differ only if their gap in return exceeds this share of the best-to-worst gap."""
NOISE = 2
"""In a single comparison, a gap of up to this many standard errors counts as noise."""
_POOLED_EPISODES = 4
"""Each behaviour's variance is shrunk towards the mean variance of all the behaviours.

That mean has the weight of this many episodes. Without it, a few episodes that agree by luck would
make a mean look exact.
"""


@dataclass(frozen=True)
class Behaviour:
    """A `Behaviour` is a named group of episodes, with its mean returns."""

    name: str
    parts: Floats
    true: float
    breaks_limit: bool
    length: float
    """This is the mean length of the episodes, or 1 if lengths were not recorded."""


@dataclass(frozen=True)
class Behaviours:
    """This table holds the means and the covariances of the episodes of each behaviour.

    There is a column for each part of the reward, then one for the true return, and then one for
    each limit that the user has set, which holds the amount by which the limit is exceeded. Under
    limits, the true return is the signal to maximise.

    Methods that compare behaviours return a matrix whose entry [i, j] compares i with j.
    """

    names: tuple[str, ...]
    count: Floats
    """This is the number of episodes of each behaviour, reduced if the episodes are correlated."""
    mean: Floats
    covariance: Floats
    length: Floats
    part_count: int

    def __len__(self) -> int:
        return len(self.count)

    def without_limits(self) -> "Behaviours":
        """Return a copy in which only the true return says which behaviour is better."""
        columns = slice(self.part_count + 1)
        mean = self.mean[:, columns]
        return replace(self, mean=mean, covariance=self.covariance[:, columns, columns])

    def __getitem__(self, row: int) -> Behaviour:
        return Behaviour(
            self.names[row],
            self.parts[row],
            float(self.true[row]),
            not self.keeps_limits[row],
            float(self.length[row]),
        )

    @property
    def parts(self) -> Floats:
        return self.mean[:, : self.part_count]

    @property
    def true(self) -> Floats:
        return self.mean[:, self.part_count]

    @property
    def excess(self) -> Floats:
        return self.mean[:, self.part_count + 1 :]

    @cached_property
    def keeps_limits(self) -> Flags:
        """Return which behaviours keep every limit on average. With no limits, all of them do."""
        return np.all(self.excess <= 0, axis=1)

    @cached_property
    def breaks_limits(self) -> Flags:
        """Return which behaviours exceed some limit by more than noise."""
        variances = self.covariance.diagonal(axis1=1, axis2=2)[:, self.part_count + 1 :]
        return np.any(self.excess > NOISE * np.sqrt(variances / self.count[:, None]), axis=1)

    def breaches(self, good: int) -> Floats:
        """Return how badly each behaviour breaks the limits, on a scale from 0 to 1.

        The row `good` is at 0, and the behaviour that exceeds a limit by most is at 1.
        """
        beyond = np.where(self.excess > 0, self.excess - self.excess[good], 0)
        furthest = beyond.max(0)
        return (beyond / np.where(furthest > 0, furthest, 1)).max(1, initial=0)

    @cached_property
    def best(self) -> int | None:
        """Return the row with the highest true return among those that keep the limits, if any."""
        if not self.keeps_limits.any():
            return None
        return int(np.argmax(np.where(self.keeps_limits, self.true, -np.inf)))

    @cached_property
    def true_error(self) -> Floats:
        """Return the standard error of each behaviour's true return."""
        return self._error(self.covariance[:, self.part_count, self.part_count])

    def paid_error(self, weights: Floats) -> Floats:
        """Return the standard error of each behaviour's return under these weights."""
        of_parts = self.covariance[:, : self.part_count, : self.part_count]
        return self._error(np.maximum(of_parts @ weights @ weights, 0))

    def products(self, emphasis: float = 1) -> Floats:
        """Return the covariance matrix of the columns, over all episodes.

        Differences between behaviours count `emphasis` times as much as differences within one.
        Every behaviour has the same weight, however many episodes it has.
        """
        within, between = self._within_and_between
        return within + emphasis * between

    def deviation(self, weights: Floats) -> float:
        """Return the standard deviation of an episode's return under these weights."""
        of_parts = self.products()[: self.part_count, : self.part_count]
        return float(np.sqrt(np.abs(weights @ of_parts @ weights)))

    @cached_property
    def is_ahead(self) -> Flags:
        """Return a matrix that is True at [i, j] if i clearly has a higher true return than j."""
        return self._clearly_ahead(self.true, self.true_error)

    @cached_property
    def clear(self) -> Flags:
        """Return a matrix that is True at [i, j] if behaviour i is clearly better than j.

        A better behaviour keeps the limits. The worse one breaks a limit, or has a lower true
        return.
        """
        return self.keeps_limits[:, None] & (self.is_ahead | self.breaks_limits)

    def gaps(self, weights: Floats) -> Floats:
        """Return a matrix of behaviour i's return minus behaviour j's, under these weights."""
        return _gaps(self.parts @ weights)

    def clearly_reversed(self, weights: Floats) -> Flags:
        """Return a matrix that is True at [i, j] if i is truly better than j, but is paid less.

        Both gaps must exceed their noise. Any such pair shows that these weights are hackable.
        """
        is_paid_more = self._clearly_ahead(self.parts @ weights, self.paid_error(weights))
        return self.clear & is_paid_more.T

    @cached_property
    def _within_and_between(self) -> tuple[Floats, Floats]:
        """Return the mean covariance matrix, and the covariance matrix of the means."""
        # A column whose means differ only by rounding counts as constant.
        varies = np.ptp(self.mean, axis=0) > 1e-9 * np.abs(self.mean).max(0)
        apart = np.where(varies, self.mean - self.mean.mean(0), 0)
        return self.covariance.mean(0), apart.T @ apart / len(self)

    def _error(self, variance: Floats) -> Floats:
        """Return the standard error of each mean, given the variance of each group's episodes."""
        own = self.count / (self.count + _POOLED_EPISODES)
        return np.sqrt((own * variance + (1 - own) * variance.mean()) / self.count)

    def _clearly_ahead(self, means: Floats, error: Floats) -> Flags:
        """Return a matrix that is True at [i, j] if mean i exceeds mean j by more than noise.

        The lead also has to be large enough to matter.
        """
        z = -ndtri(ALPHA / max(len(self) * (len(self) - 1), 2))
        noise = z * np.hypot(error[:, None], error)
        smallest = max(SMALLEST_GAP * np.ptp(means), 1e-9 * np.abs(means).max())
        return _gaps(means) > np.maximum(noise, smallest)


def _gaps(values: Floats) -> Floats:
    return values[:, None] - values
