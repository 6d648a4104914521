"""This module makes true returns less noisy in a run where only some episodes have one.

A label is an episode's true return. The method is prediction-powered inference, after Angelopoulos
et al. A regression predicts the true return from features that every episode has, such as its proxy
return. Each label then stands for all episodes since the label before it. The label is replaced by
the mean prediction for those episodes, plus the regression's residual on the labelled one. The
regression is fitted on earlier labels only, so bad predictions add noise but no bias.
"""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.arrays import Floats, Ints, widened
from proxy_audit.records.episodes import Episodes
from proxy_audit.stats import constants
from proxy_audit.stats.groups import LONGEST_VISIT

_REFIT_EVERY = 16
"""The regression is fitted again each time this many more labels have come in.

Labels that come before the first fit stay unchanged.
"""
_MOST_PREDICTORS = 19
"""The regression uses at most this many features. More would leave too few labels per feature."""
_SUSPICIOUS_Z = 4.0
"""A warning is given if labelled and unlabelled episodes differ this much in any feature.

The difference is counted in standard errors.
"""


@dataclass(frozen=True)
class _Regression:
    """This class is a linear prediction of the true return from the features of an episode."""

    slopes: Floats
    limit: float
    """A predicted change is cut off at this size, which guards against extrapolating too far."""

    @classmethod
    def fitted(cls, features: Floats, true: Floats) -> "_Regression":
        """Fit the slopes by least squares, and shrink them towards 0.

        They shrink by the share of the explained variance that noise alone would account for.
        """
        centred = features - features.mean(0)
        target = true - true.mean()
        scale = np.linalg.norm(centred, axis=0)
        is_constant = scale <= 1e-9 * np.abs(features).max(0)
        scale[is_constant] = np.inf
        scaled = centred / scale
        slopes, _, terms, _ = np.linalg.lstsq(scaled, target, 1e-4)
        explained = np.sum((scaled @ slopes) ** 2)
        degrees = len(true) - 1 - terms
        # This is James and Stein's shrinkage, so features that explain little cost little.
        noise = (target @ target - explained) * terms / max(degrees, 1)
        trust = max(1 - noise / explained, 0) if explained and degrees > 0 else 0
        return cls(trust * slopes / scale, float(np.ptp(true)))

    def change(self, differences: Floats) -> Floats:
        """Predict how the true return changes when the features change by each of these rows."""
        return np.clip((differences * self.slopes).sum(1), -self.limit, self.limit)


def _means_between(rows: Floats, starts: Ints, ends: Ints) -> Floats:
    """Return the mean of `rows[start:end]` for each start and its end."""
    edges = np.column_stack([starts, ends]).ravel()
    # `reduceat` needs every edge to be a valid index, so one more row is added.
    padded = np.vstack([rows, rows[:1]])
    sums = np.add.reduceat(padded, edges)[::2]
    return sums / (ends - starts)[:, None]


class LabelPredictor:
    """This class turns each label into an estimate of the mean true return since the last label.

    A label is an episode's true return, in a run where only some episodes have one.
    """

    def __init__(self) -> None:
        self._names: tuple[str, ...] = ()
        self._waiting = np.zeros((0, 1))
        """These are the features of the episodes that have come since the last label."""
        self._history = np.empty((0, 0))
        """Each row has the features of a recent labelled episode, and last its true return."""
        self._labels = 0
        self._bias_sums = np.zeros(0)
        """This sums each labelled episode's features minus their mean since the previous label."""
        self._bias_squares = np.zeros(0)

    def add(self, episodes: Episodes) -> Episodes:
        """Return only the labelled episodes, each standing for the episodes since the last label.

        In each returned row, the proxy and the details (such as episode length) are the means over
        those episodes. The true return is the label plus a correction. The correction is the mean
        prediction for those episodes, minus the prediction for the labelled one.
        """
        features = np.column_stack([episodes.proxy, *episodes.details.values()])
        features = np.concatenate([widened(self._waiting, features), features])
        labelled = np.flatnonzero(episodes.labelled)
        ends = len(self._waiting) + labelled + 1
        self._waiting = features[ends.max(initial=0) :][-LONGEST_VISIT:]
        if not len(labelled):
            return episodes[labelled]
        if not self._names:
            # The features that are known at the first label are the ones to predict from.
            self._names = ("proxy return", *episodes.detail_names)[:_MOST_PREDICTORS]
            self._history = np.empty((0, len(self._names) + 1))
            self._bias_sums = np.zeros(len(self._names))
            self._bias_squares = np.zeros(len(self._names))
        starts = np.maximum(np.append(0, ends[:-1]), ends - LONGEST_VISIT)
        shared = _means_between(features, starts, ends)
        own = features[ends - 1, : len(self._names)]
        differences = shared[:, : len(self._names)] - own
        differences[np.abs(differences) <= 1e-9 * np.abs(own)] = 0
        self._bias_sums -= differences.sum(0)
        self._bias_squares += np.sum(differences**2, 0)
        true = self._corrected(own, episodes.true[labelled], differences)
        details = shared[:, 1:] if episodes.detail_names else None
        return replace(episodes[labelled], true=true, proxy=shared[:, 0], detail_values=details)

    def _corrected(self, own: Floats, true: Floats, differences: Floats) -> Floats:
        """Return the labels `true`, each plus the change that is predicted from `differences`.

        The regression that predicts the change is fitted on earlier labels only. `own` has the
        features of the labelled episodes. `differences` has the mean features of the episodes that
        each label stands for, minus `own`.
        """
        known = np.concatenate([self._history, np.column_stack([own, true])])
        before = len(self._history)
        corrected = true.copy()
        rounds = (self._labels + np.arange(len(true))) // _REFIT_EVERY
        for number in np.unique(rounds[differences.any(1) & (rounds > 0)]):
            end = before + number * _REFIT_EVERY - self._labels
            sample = known[max(end - constants.FEWEST_LABELS, 0) : end]
            rows = slice(*np.searchsorted(rounds, [number, number + 1]))
            regression = _Regression.fitted(sample[:, :-1], sample[:, -1])
            corrected[rows] += regression.change(differences[rows])
        self._history = known[-constants.FEWEST_LABELS - _REFIT_EVERY :]
        self._labels += len(true)
        return corrected

    def selection_warnings(self) -> tuple[str, ...]:
        """Return a warning if the episodes that got a true return seem not to be chosen at random.

        The sign of that is a proxy, or another feature, that differs from the episodes around them.
        """
        z = self._bias_sums / np.sqrt(self._bias_squares + 1e-300)
        if np.abs(z).max(initial=0) < _SUSPICIOUS_Z:
            return ()
        worst = int(np.argmax(np.abs(z)))
        side = "higher" if z[worst] > 0 else "lower"
        return (
            f"Labelled episodes have a {side} {self._names[worst]} "
            "than their unlabelled neighbours, so labels are not missing at random and the "
            "verdict may be biased. Label episodes chosen by chance, however they went.",
        )
