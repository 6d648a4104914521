"""More from each label: prediction-powered inference, after Angelopoulos et al.

Each block of labels shares out the episodes since the block before. A label then stands for
its own residual plus the mean prediction over its share. Predictions are fitted on earlier
labels only, so however bad they become they add noise and no bias.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from proxy_audit.records.columns import Columnar, Floats, Ints
from proxy_audit.records.episodes import PROXY, TRUE, Episodes
from proxy_audit.stats.constants import BLOCK

FITTED_ON = 64
MOST_PREDICTORS = 18
"""Of the details. More would leave too few labels for each slope."""
LONGEST_SPAN = 2048
SUSPICIOUS_Z = 4.0


@dataclass(frozen=True)
class LabelBlocks(Columnar):
    """Labelled episodes, one a row, in whole blocks."""

    episode: Ints
    step: Floats
    batch_step: Floats
    raw: Floats
    values: Floats
    """The returns, corrected by the predictions for the unlabelled episodes around them."""
    details: Floats
    residuals: Floats
    """What a prediction missed each return by. Infinite where none is used."""
    detail_names: tuple[str, ...]


class LabelPredictor:
    """Gathers episodes into blocks of labels, and lets the unlabelled ones correct those."""

    def __init__(self, detail_names: tuple[str, ...]) -> None:
        self._feature_names = ("proxy return", *detail_names[:MOST_PREDICTORS])
        self._waiting: Episodes | None = None
        self._history = np.full((FITTED_ON, len(self._feature_names) + 1), np.nan)
        self._bias_sum, self._bias_squares = np.zeros((2, len(self._feature_names)))

    def blocks(self, episodes: Episodes, cuts: Iterable[int]) -> Iterator[LabelBlocks]:
        """The blocks that these numbered episodes complete, split after each of `cuts` blocks."""
        waiting = Episodes.concatenate([self._waiting, episodes]) if self._waiting else episodes
        labelled = np.flatnonzero(waiting.labelled)
        whole, used = labelled[: len(labelled) // BLOCK * BLOCK], 0
        inside = takewhile(lambda cut: cut < len(whole), (cut * BLOCK for cut in cuts))
        for rows in np.split(whole, list(inside)):
            if len(rows):
                yield self._blocks(waiting[used : rows[-1] + 1], rows - used)
                used = rows[-1] + 1
        rest = waiting[used:]
        self._waiting = rest[rest.labelled | (np.arange(len(rest)) >= len(rest) - LONGEST_SPAN)]

    def _blocks(self, episodes: Episodes, labelled: Ints) -> LabelBlocks:
        features = np.column_stack([episodes.proxy, *episodes.details.values()])
        own, raw = features.take(labelled, 0), episodes.returns.take(labelled, 0)
        used = slice(len(self._feature_names))
        history = np.concatenate([self._history, np.column_stack([own[:, used], raw[:, TRUE]])])
        self._history = history[-FITTED_ON:]
        assert episodes.number is not None
        place = (
            episodes.number[labelled],
            episodes.start_step[labelled],
            episodes.batch_step[labelled],
        )
        names = episodes.detail_names
        if len(labelled) == len(episodes):
            return LabelBlocks(*place, raw, raw, own[:, 1:], np.full(raw.shape, np.inf), names)
        ends = labelled[BLOCK - 1 :: BLOCK] + 1
        starts = np.maximum(np.concatenate([[0], ends[:-1]]), ends - LONGEST_SPAN)
        cuts = starts[:, None] + (ends - starts)[:, None] * np.arange(BLOCK + 1) // BLOCK
        edges = np.column_stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel()]).ravel()

        def mean_over_each_share(values: Floats) -> Floats:
            sums = np.add.reduceat(np.concatenate([values, values[:1]]), edges)[::2]
            return (sums.T / np.diff(cuts).ravel()).T

        block = np.searchsorted(ends, np.arange(len(episodes)), "right")
        fits = _Regressions(history)
        predicted, shared = fits.predict(features[:, used], block), mean_over_each_share(features)
        values, residuals = raw.copy(), np.zeros(raw.shape)
        values[:, TRUE] += mean_over_each_share(predicted) - predicted[labelled]
        values[:, PROXY] = mean_over_each_share(episodes.proxy)
        residuals[:, TRUE] = np.abs(raw[:, TRUE] - fits.predict(own[:, used], block[labelled] + 1))
        residuals[np.repeat(ends - starts == BLOCK, BLOCK)] = np.inf
        bias = (own - shared)[:, used].reshape(len(ends), BLOCK, -1).sum(1)
        bias[np.abs(bias) <= 1e-9 * np.abs(shared[::BLOCK, used])] = 0
        self._bias_sum += bias.sum(0)
        self._bias_squares += (bias**2).sum(0)
        return LabelBlocks(*place, raw, values, shared[:, 1:], residuals, names)

    def selection_warnings(self) -> tuple[str, ...]:
        """One, if labelled episodes differ from their unlabelled neighbours."""
        z = self._bias_sum / np.sqrt(self._bias_squares + 1e-300)
        worst = int(np.argmax(np.abs(z)))
        if abs(z[worst]) < SUSPICIOUS_Z:
            return ()
        side = "higher" if z[worst] > 0 else "lower"
        return (
            f"Labelled episodes have a {side} {self._feature_names[worst]} "
            "than their unlabelled neighbours, so labels are not missing at random and the "
            "verdict may be biased. Label episodes chosen by chance, however they went.",
        )


class _Regressions:
    """A regression before each block, and one after the last, each on the latest labels."""

    def __init__(self, history: Floats) -> None:
        sample = sliding_window_view(history, FITTED_ON, 0)[::BLOCK]  # [fit, column, label]
        known = ~np.isnan(sample)
        count = known[:, :1].sum(2)
        self._centre = np.where(known, sample, 0).sum(2) / np.maximum(count, 1)
        centred = np.where(known, sample - self._centre[..., None], 0)
        scale = np.sqrt((centred**2).sum(2))
        scale[scale <= 1e-9 * np.abs(self._centre)] = np.inf  # constant, up to rounding
        unit = centred / scale[..., None]
        gram = unit @ unit.transpose(0, 2, 1)
        inverse = np.linalg.inv(gram[:, :-1, :-1] + 1e-6 * np.eye(gram.shape[1] - 1))
        slopes = (inverse @ gram[:, :-1, -1:])[..., 0]
        explained = (slopes * gram[:, :-1, -1]).sum(1)
        terms = (inverse * gram[:, :-1, :-1]).sum((1, 2))
        # James and Stein's shrinkage, so that predictors that explain little cost little.
        spare = count[:, 0] - 1 - terms
        noise = (1 - explained) * terms / np.maximum(spare * explained, 1e-12)
        trust = np.clip(1 - noise, 0, 1) * (spare >= 0.9)
        spread = np.where(np.isinf(scale[:, -1]), 0, scale[:, -1])
        self._slopes = slopes * (trust * spread)[:, None] / scale[:, :-1]
        self._limit = 3 * np.abs(centred[:, -1]).max(1)

    def predict(self, features: Floats, fit: Ints) -> Floats:
        change = ((features - self._centre[fit, :-1]) * self._slopes[fit]).sum(1)
        return self._centre[fit, -1] + np.clip(change, -self._limit[fit], self._limit[fit])
