"""How several expected returns become one value: the objectives of Skalse and Abate."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from proxy_audit.records.arrays import Floats

Kind = Literal["LexMax", "MaxMin", "MaxSat", "ConSat"]
LEXICAL_LEVELS = 10


@dataclass(frozen=True)
class Scoring:
    """An objective's formula. Signals come by priority: ConSat's constraints, then its aim."""

    kind: Kind
    names: tuple[str, ...]
    signs: tuple[float, ...]
    """-1 where less is better."""
    thresholds: tuple[float, ...] = ()
    """Of MaxSat's signals and ConSat's constraints. For LexMax, the differences that are ties."""

    @property
    def is_ranked(self) -> bool:
        """Whether the value is the last signal's, marked down for shortfalls in the others."""
        return self.kind in ("LexMax", "ConSat")

    def key(self, returns: Floats, slack: Floats) -> tuple[float, ...]:
        """The exact objective of one policy, to be compared lexicographically.

        A threshold that is missed by no more than its `slack` is met.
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
        count = len(self.thresholds)
        return np.maximum(np.multiply(self.thresholds, self.signs[:count]) - good[..., :count], 0)

    def value(self, means: Floats, lowest: Floats, highest: Floats) -> Floats:
        """One number that rises with every signal, given the range of each in single episodes."""
        good = (np.clip(means, lowest, highest) if self.is_ranked else means) * self.signs
        if self.kind == "MaxMin":
            return good.min(-1)
        if self.kind == "MaxSat":
            return np.sum(self._shortfall(good) == 0, -1).astype(float)
        width = np.where(highest > lowest, highest - lowest, 1.0)
        if self.kind == "ConSat":
            missed = (self._shortfall(good) / width[..., :-1]).sum(-1)
            violated = lowest[..., -1] - width[..., -1] * (1 + missed)
            return np.where(missed > 0, violated, good[..., -1])
        # No measured means are equal, so LexMax ranks a signal by its level below the best seen.
        ties = np.array(self.thresholds) if self.thresholds else width[..., :-1] / LEXICAL_LEVELS
        levels = np.floor((highest - good)[..., :-1] / ties)
        most = np.floor(width[..., :-1] / ties) + 1
        weights = np.cumprod(most[..., ::-1], -1)[..., ::-1] / most
        return good[..., -1] - 2 * width[..., -1] * (levels * weights).sum(-1)

    def condition(self, signal: int) -> str:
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
