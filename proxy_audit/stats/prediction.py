"""More from each label: prediction-powered inference, after Angelopoulos et al.

Each label stands for the episodes since the label before it: for its own residual, plus their mean
prediction. Predictions are fitted on earlier labels only, so however bad they become they add noise
and no bias.
"""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.arrays import Floats, widened
from proxy_audit.records.episodes import Episodes
from proxy_audit.stats import constants
from proxy_audit.stats.groups import LONGEST_VISIT

_REFIT_EVERY = 16
"""In labels. A handful of evaluations is fewer, so those are left as they are."""
_MOST_PREDICTORS = 19
"""More would leave too few labels for each slope."""
_SUSPICIOUS_Z = 4.0


@dataclass(frozen=True)
class _Regression:
    slopes: Floats
    limit: float
    """Far outside what was fitted, a prediction is cut off here."""

    @classmethod
    def fitted(cls, features: Floats, true: Floats) -> "_Regression":
        centred = features - features.mean(0)
        target = true - true.mean()
        scale = np.linalg.norm(centred, axis=0)
        scale[scale <= 1e-9 * np.abs(features).max(0)] = np.inf  # constant, up to rounding
        slopes, _, terms, _ = np.linalg.lstsq(centred / scale, target, 1e-4)
        explained = np.sum((centred / scale @ slopes) ** 2)
        spare = len(true) - 1 - terms
        # James and Stein's shrinkage, so that predictors that explain little cost little.
        noise = (target @ target - explained) * terms / max(spare, 1)
        trust = max(1 - noise / explained, 0) if explained and spare > 0 else 0
        return cls(trust * slopes / scale, float(np.ptp(true)))

    def change(self, differences: Floats) -> Floats:
        return np.clip((differences * self.slopes).sum(1), -self.limit, self.limit)


class LabelPredictor:
    """Gives the labelled episodes, each with what is known of the unlabelled ones before it."""

    def __init__(self) -> None:
        self._names: tuple[str, ...] = ()
        self._waiting = np.zeros((0, 1))  # the features of the episodes since the last label
        self._history = np.empty((0, 0))  # the latest labels' features and true returns
        self._labels = 0
        self._bias = np.zeros((2, 0))  # the sum and the squares

    def add(self, episodes: Episodes) -> Episodes:
        features = np.column_stack([episodes.proxy, *episodes.details.values()])
        features = np.concatenate([widened(self._waiting, features), features])
        labelled = np.flatnonzero(episodes.labelled)
        ends = len(self._waiting) + labelled + 1
        self._waiting = features[ends.max(initial=0) :][-LONGEST_VISIT:]
        if not len(labelled):
            return episodes[labelled]
        if not self._names:  # the first label says what to predict from
            self._names = ("proxy return", *episodes.detail_names)[:_MOST_PREDICTORS]
            self._history = np.empty((0, len(self._names) + 1))
            self._bias = np.zeros((2, len(self._names)))
        starts = np.maximum(np.append(0, ends[:-1]), ends - LONGEST_VISIT)
        edges = np.column_stack([starts, ends]).ravel()
        shared = np.add.reduceat(np.vstack([features, features[:1]]), edges)[::2]
        shared /= (ends - starts)[:, None]
        own = features[ends - 1, : len(self._names)]
        differences = shared[:, : len(self._names)] - own
        differences[np.abs(differences) <= 1e-9 * np.abs(own)] = 0
        self._bias -= differences.sum(0), -np.sum(differences**2, 0)
        true = self._corrected(own, episodes.true[labelled], differences)
        details = shared[:, 1:] if episodes.detail_names else None
        return replace(episodes[labelled], true=true, proxy=shared[:, 0], detail_values=details)

    def _corrected(self, own: Floats, true: Floats, differences: Floats) -> Floats:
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
        """One, if labelled episodes differ from their unlabelled neighbours."""
        z = self._bias[0] / np.sqrt(self._bias[1] + 1e-300)
        if np.abs(z).max(initial=0) < _SUSPICIOUS_Z:
            return ()
        worst = int(np.argmax(np.abs(z)))
        side = "higher" if z[worst] > 0 else "lower"
        return (
            f"Labelled episodes have a {side} {self._names[worst]} "
            "than their unlabelled neighbours, so labels are not missing at random and the "
            "verdict may be biased. Label episodes chosen by chance, however they went.",
        )
