"""This module combines several expected returns into one value.

It implements Skalse and Abate's multi-objective criteria: LexMax, MaxMin, MaxSat and ConSat.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from proxy_audit.records.arrays import Floats

Kind = Literal["LexMax", "MaxMin", "MaxSat", "ConSat"]
LEXICAL_LEVELS = 10
"""By default, LexMax cuts a signal's range into this many bands. Means in one band tie."""


@dataclass(frozen=True)
class Scoring:
    """A `Scoring` is an objective's formula, over rewards that are called its signals.

    The signals come in order of priority, so in ConSat the constrained signals come first, and the
    signal to maximise comes last.
    """

    kind: Kind
    names: tuple[str, ...]
    signs: tuple[float, ...]
    """A signal's sign is -1 if less is better, and otherwise 1."""
    thresholds: tuple[float, ...] = ()
    """These are the limits of MaxSat and ConSat, or the widths of LexMax's bands."""

    @property
    def is_ranked(self) -> bool:
        """Return whether the signals have an order of priority, as in LexMax and ConSat.

        The objective's value then equals the last signal's mean, as long as no earlier signal falls
        short. If one does, the value is lower.
        """
        return self.kind in ("LexMax", "ConSat")

    def key(self, returns: Floats, slack: Floats) -> tuple[float, ...]:
        """Return a tuple that ranks one policy by the objective. A larger tuple is better.

        `returns` has each signal's expected return. A signal that misses its threshold by no more
        than its `slack` counts as meeting it.
        """
        good = returns * self.signs
        if self.kind == "LexMax":
            return tuple(good)
        if self.kind == "MaxMin":
            return (good.min(),)
        shortfall = self._shortfall(good)
        shortfall = np.where(shortfall > slack, shortfall, 0)
        if self.kind == "MaxSat":
            return (float(np.sum(shortfall == 0)),)
        return -shortfall.sum(), 0.0 if shortfall.any() else good[-1]

    def _shortfall(self, good: Floats) -> Floats:
        """Return how far each signal that has a threshold misses it, or 0 where it is met.

        `good` holds the signals' returns times their `signs`, so that higher is always better.
        """
        count = len(self.thresholds)
        needed = np.multiply(self.thresholds, self.signs[:count])
        return np.maximum(needed - good[..., :count], 0)

    def value(self, means: Floats, lowest: Floats, highest: Floats) -> Floats:
        """Return the objective's value, given the mean return of each signal in `means`.

        The value never falls when a signal improves. `lowest` and `highest` give the range of each
        signal's return in single episodes.
        """
        if self.is_ranked:
            means = np.clip(means, lowest, highest)
        good = means * self.signs
        if self.kind == "MaxMin":
            return good.min(-1)
        if self.kind == "MaxSat":
            return np.sum(self._shortfall(good) == 0, -1).astype(float)
        width = np.where(highest > lowest, highest - lowest, 1.0)
        if self.kind == "ConSat":
            missed = (self._shortfall(good) / width[..., :-1]).sum(-1)
            violated = lowest[..., -1] - width[..., -1] * (1 + missed)
            return np.where(missed > 0, violated, good[..., -1])
        # No measured means are equal, so LexMax ranks a signal by its band below the best seen.
        ties = np.array(self.thresholds) if self.thresholds else width[..., :-1] / LEXICAL_LEVELS
        bands_below_best = np.floor((highest - good)[..., :-1] / ties)
        band_counts = np.floor(width[..., :-1] / ties) + 1
        # As with the digits of a number, one band outweighs all those of the later signals.
        place_values = np.cumprod(band_counts[..., ::-1], -1)[..., ::-1] / band_counts
        rank = (bands_below_best * place_values).sum(-1)
        return good[..., -1] - 2 * width[..., -1] * rank

    def condition(self, signal: int) -> str:
        """Put the limit on one signal into words, such as "cost is at most 1"."""
        side = "least" if self.signs[signal] > 0 else "most"
        return f"{self.names[signal]} is at {side} {self.thresholds[signal]:g}"

    def __str__(self) -> str:
        limits = list(map(self.condition, range(len(self.thresholds))))
        return {
            "LexMax": f"LexMax: {', then '.join(self.names)}",
            "MaxMin": f"MaxMin: the lowest of {', '.join(self.names)}",
            "MaxSat": f"MaxSat: how many of these hold: {', '.join(limits)}",
            "ConSat": f"ConSat: {self.names[-1]}, as long as {' and '.join(limits)}",
        }[self.kind]
