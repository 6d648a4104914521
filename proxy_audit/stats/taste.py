"""This module learns from answers what a rater likes in an episode, so that a reward can be fitted.

The model is Bradley and Terry's: each episode has a score, and the gap between two scores gives the
log-odds that the first is preferred. The score is a weighted sum of an episode's details, which are
its length, whether it was truncated, and the parts of its reward.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from proxy_audit.records.arrays import Floats
from proxy_audit.records.preferences import Answer, KeptEpisode

SLIPS = 0.1
"""This share of the answers are taken to be wrong, however clear the pair was."""
PRIOR_DEVIATION = 5.0
"""Before any answer, one standard deviation of a detail is taken to be worth about this much."""
ALIKE = 1.0
"""Two pairs differ in the same way if no detail's gaps are this many standard deviations apart."""
FEWEST_TIES = 2
SURE = 0.7
"""A pair would surely tie if this share of those like it did, and at least `FEWEST_TIES`."""
_FOLDS = 5


@dataclass(frozen=True)
class Taste:
    """A `Taste` gives any episode a score, which is higher if the rater would prefer it."""

    names: tuple[str, ...]
    scales: Floats
    """These are the standard deviations of the details with those names."""
    weights: Floats
    """These multiply the details, once they are divided by `scales`."""
    covariance: Floats

    @classmethod
    def of(cls, answers: Sequence[Answer], episodes: Sequence[KeptEpisode]) -> "Taste":
        """Fit the answers. `episodes` say which details there are, and how much each varies."""
        names, scales = _names_and_scales(episodes)
        gaps = _gaps([(each.earlier, each.later) for each in answers], names) / scales
        won = (np.array([each.sign for each in answers]) + 1) / 2

        def loss_and_slope(weights: Floats) -> tuple[float, Floats]:
            clear = expit(gaps @ weights)
            chance = SLIPS + (1 - 2 * SLIPS) * clear
            loss = -(won @ np.log(chance) + (1 - won) @ np.log1p(-chance))
            slope = (chance - won) / (chance * (1 - chance)) * (1 - 2 * SLIPS) * clear * (1 - clear)
            penalty = weights / PRIOR_DEVIATION**2
            return loss + penalty @ weights / 2, gaps.T @ slope + penalty

        from scipy.optimize import minimize  # Only comparisons need this slow import.

        weights = minimize(loss_and_slope, np.zeros(len(names)), jac=True, method="L-BFGS-B").x
        curvature = gaps.T @ (_sharpness(gaps @ weights)[:, None] * gaps)
        covariance = np.linalg.inv(curvature + np.eye(len(names)) / PRIOR_DEVIATION**2)
        return cls(names, scales, weights, covariance.astype(float))

    def scores(self, details: Mapping[str, Floats]) -> Floats:
        """Return the score of each episode, given a column for each of their details."""
        weights = dict(zip(self.names, self.weights / self.scales, strict=True))
        return np.sum([weights.get(name, 0) * values for name, values in details.items()], axis=0)

    def leads(self, pairs: Sequence[Sequence[KeptEpisode]]) -> Floats:
        """Return by how much the first episode of each pair outscores the second."""
        return _gaps(pairs, self.names) / self.scales @ self.weights

    def information(self, pairs: Sequence[Sequence[KeptEpisode]]) -> Floats:
        """Return how much an answer to each pair would narrow the weights down."""
        gaps = _gaps(pairs, self.names) / self.scales
        variance = np.sum(gaps @ self.covariance * gaps, axis=1)
        # A lead that is itself uncertain may well be smaller than it seems.
        lead = gaps @ self.weights / np.sqrt(1 + np.pi * variance / 8)
        return _sharpness(lead) * variance


class TieForecast:
    """This class foretells a tie, where pairs that differed in the same way have nearly all tied.

    It treats both episodes of a pair alike, so passing over such pairs favours neither side.
    """

    def __init__(self, answers: Sequence[Answer], episodes: Sequence[KeptEpisode]) -> None:
        self._tied = np.array([each.sign == 0 for each in answers], bool)
        if self._tied.any():
            self._names, self._scales = _names_and_scales(episodes)
            pairs = [(each.earlier, each.later) for each in answers]
            self._gaps = np.abs(_gaps(pairs, self._names)) / self._scales

    def is_sure(self, one: KeptEpisode, other: KeptEpisode) -> bool:
        if not self._tied.any():
            return False
        gap = np.abs(_gaps([(one, other)], self._names)) / self._scales
        tied = self._tied[np.abs(self._gaps - gap).max(1) < ALIKE]
        return bool(tied.sum() >= FEWEST_TIES and tied.mean() >= SURE)


def held_out_hits(answers: Sequence[Answer], episodes: Sequence[KeptEpisode]) -> tuple[int, int]:
    """Return how many answers a taste foretells that was fitted without them, and out of how many.

    Ties are left out of the count.
    """
    hits = 0
    for fold in range(_FOLDS):
        others = [each for index, each in enumerate(answers) if index % _FOLDS != fold]
        held = answers[fold::_FOLDS]
        leads = Taste.of(others, episodes).leads([(each.earlier, each.later) for each in held])
        hits += int(np.sum(leads * [each.sign for each in held] > 0))
    return hits, sum(each.sign != 0 for each in answers)


def _sharpness(leads: Floats) -> Floats:
    """Return the Fisher information that an answer has about the lead of a pair."""
    clear = expit(leads)
    chance = SLIPS + (1 - 2 * SLIPS) * clear
    return ((1 - 2 * SLIPS) * clear * (1 - clear)) ** 2 / (chance * (1 - chance))


def _names_and_scales(episodes: Sequence[KeptEpisode]) -> tuple[tuple[str, ...], Floats]:
    """Return the names of the details, and their standard deviations. A constant's is infinite."""
    names = tuple(dict.fromkeys(name for each in episodes for name in each.details))
    table = _table(episodes, names)
    varies = np.ptp(table, axis=0) > 1e-6 * np.abs(table).max(0)
    return names, np.where(varies, table.std(0), np.inf)


def _table(episodes: Sequence[KeptEpisode], names: Sequence[str]) -> Floats:
    rows = [[each.details.get(name, 0.0) for name in names] for each in episodes]
    return np.array(rows, float).reshape(len(episodes), len(names))


def _gaps(pairs: Sequence[Sequence[KeptEpisode]], names: Sequence[str]) -> Floats:
    return _table([pair[0] for pair in pairs], names) - _table([pair[1] for pair in pairs], names)
