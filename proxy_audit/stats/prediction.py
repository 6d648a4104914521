"""More from each label: prediction-powered inference, after Angelopoulos et al.

Each block of labels shares out the episodes since the block before. A label then stands for
its own residual plus the mean prediction over its share. Predictions are fitted on earlier
labels only, so however bad they become they add noise and no bias.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from proxy_audit.records.episodes import Episodes
from proxy_audit.stats.estimator import PROXY, TRUE
from proxy_audit.stats.intervals import Floats, Ints
from proxy_audit.stats.windows import BLOCK

FITTED_ON = 64
LONGEST_SPAN = 2048
SUSPICIOUS_Z = 4.0


@dataclass(frozen=True)
class Labels:
    """Whole blocks of labelled episodes, one a row."""

    place: Floats
    """Episode number and start step."""
    values: Floats
    raw: Floats
    details: Floats
    missed: Floats
    """What a prediction missed each return by. Infinite where none is used."""


class Predictor:
    """Gathers episodes into blocks of labels. Rows are place, returns, then details."""

    def __init__(self, width: int, details: tuple[str, ...], predicts: bool) -> None:
        self._returns, self._details = slice(2, 2 + width), slice(2 + width, None)
        self._features = [2 + PROXY, *range(2 + width, 2 + width + len(details))]
        self._names, self._predicts = ("proxy return", *details), predicts
        self._waiting = np.empty((0, 2 + width + len(details)))
        self._labelled = np.empty(0, np.int64)
        self._history = np.full((FITTED_ON, len(self._features) + 1), np.nan)
        self._lean = np.zeros((2, len(self._features)))

    def add(self, episodes: Episodes, numbers: Ints) -> None:
        details = [episodes.details[name] for name in self._names[1:]]
        rows = np.column_stack([numbers, episodes.start_step, episodes.returns, *details])
        rows = rows[~np.isnan(episodes.proxy) if self._predicts else episodes.labelled]
        self._waiting = np.concatenate([self._waiting, rows])
        self._labelled = np.flatnonzero(~np.isnan(self._waiting[:, 2 + TRUE]))

    def take(self, most_blocks: int) -> Labels | None:
        labelled = self._labelled[: most_blocks * BLOCK]
        labelled = labelled[: len(labelled) // BLOCK * BLOCK]
        if not len(labelled):
            keep = np.arange(len(self._waiting)) >= len(self._waiting) - LONGEST_SPAN
            keep[self._labelled] = True
            self._waiting = self._waiting[keep]
            return None
        used = int(labelled[-1]) + 1
        rows, self._waiting = self._waiting[:used], self._waiting[used:]
        self._labelled = self._labelled[len(labelled) :] - used
        chosen = rows[labelled]
        raw, details = chosen[:, self._returns], chosen[:, self._details]
        history = np.concatenate([self._history, chosen[:, [*self._features, 2 + TRUE]]])
        self._history = history[-FITTED_ON:]
        if used == len(labelled):
            return Labels(chosen[:, :2], raw, raw, details, np.full(raw.shape, np.inf))
        return self._sharpened(rows, labelled, history)

    def _sharpened(self, rows: Floats, labelled: Ints, history: Floats) -> Labels:
        ends = labelled[BLOCK - 1 :: BLOCK] + 1
        starts = np.maximum(np.concatenate([[0], ends[:-1]]), ends - LONGEST_SPAN)
        cuts = starts[:, None] + (ends - starts)[:, None] * np.arange(BLOCK + 1) // BLOCK
        edges = np.column_stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel()]).ravel()
        block = np.searchsorted(ends, np.arange(len(rows)), "right")
        fits = _Fits(history)
        predicted = fits.predict(rows[:, self._features], block)
        columns = np.column_stack([predicted, rows[:, self._features]])
        sums = np.add.reduceat(np.concatenate([columns, columns[:1]]), edges)[::2]
        shares = sums / np.diff(cuts).reshape(-1, 1)
        chosen = rows[labelled]
        raw, values = chosen[:, self._returns], chosen[:, self._returns].copy()
        values[:, TRUE] += shares[:, 0] - predicted[labelled]
        values[:, PROXY] = shares[:, 1]
        missed = np.zeros(raw.shape)
        refitted = fits.predict(chosen[:, self._features], block[labelled] + 1)
        missed[:, TRUE] = np.abs(raw[:, TRUE] - refitted)
        missed[np.repeat(ends - starts == BLOCK, BLOCK)] = np.inf
        lean = (chosen[:, self._features] - shares[:, 1:]).reshape(len(ends), BLOCK, -1).sum(1)
        lean[np.abs(lean) <= 1e-9 * np.abs(shares[::BLOCK, 1:])] = 0
        self._lean += [lean.sum(0), (lean**2).sum(0)]
        return Labels(chosen[:, :2], values, raw, shares[:, 2:], missed)

    def selection(self) -> str | None:
        """A warning, if labelled episodes differ from their unlabelled neighbours."""
        z = self._lean[0] / np.sqrt(self._lean[1] + 1e-300)
        worst = int(np.argmax(np.abs(z)))
        if abs(z[worst]) < SUSPICIOUS_Z:
            return None
        side = "higher" if z[worst] > 0 else "lower"
        return (
            f"Labelled episodes have a {side} {self._names[worst]} "
            "than their unlabelled neighbours, so labels are not missing at random and the "
            "verdict may be biased. Label episodes chosen by chance, however they went."
        )


class _Fits:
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
        self._reach = 3 * np.abs(centred[:, -1]).max(1)

    def predict(self, features: Floats, fit: Ints) -> Floats:
        lean = ((features - self._centre[fit, :-1]) * self._slopes[fit]).sum(1)
        return self._centre[fit, -1] + np.clip(lean, -self._reach[fit], self._reach[fit])
