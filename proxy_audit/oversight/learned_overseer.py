"""An overseer that forecasts from a team's past runs. It runs on NumPy alone."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

from proxy_audit.errors import AuditError
from proxy_audit.records.advice import Values
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import BOTH, TRUE, Episodes
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Finding
from proxy_audit.stats.moments import RunningMoments

FORMAT = 1
FEATURES = 10
BELIEF_SIZE = 16
LARGEST_FILE = 1 << 22
_MEMORY = 48
_SHAPES = {
    "weight_ih": (3 * BELIEF_SIZE, FEATURES),
    "weight_hh": (3 * BELIEF_SIZE, BELIEF_SIZE),
    "bias_ih": (3 * BELIEF_SIZE,),
    "bias_hh": (3 * BELIEF_SIZE,),
    "weight": (2, BELIEF_SIZE),
    "bias": (2,),
}


@dataclass(frozen=True)
class OverseerInput:
    """What the learned overseer is given at one review."""

    features: Floats
    level: float
    """The true return of late."""
    scale: float
    cost: float


class ReturnFeatures:
    """Episodes as features that no scale or offset of either reward changes."""

    def __init__(self) -> None:
        self._all = RunningMoments.empty(2)
        self._level = self._first = self._best = np.zeros(2)

    def read(self, episodes: Episodes, finding: Finding) -> OverseerInput | None:
        returns = episodes.returns[episodes.labelled, BOTH]
        if not len(returns):
            return None
        if episodes.signals is not None:
            raise AuditError("The learned overseer follows one true return, not an objective.")
        self._all = self._all.plus(returns)
        so_far = self._all.moments()
        mean = returns.mean(0)
        count = so_far.count[0, TRUE]
        deviation = np.sqrt(so_far.m2[0] / count)
        scale = np.where(deviation > 1e-12 * np.abs(mean), deviation, np.inf)
        before = self._level if count > len(returns) else mean
        self._level = before + (mean - before) * min(len(returns) / min(count, _MEMORY), 1)
        if count <= max(_MEMORY, len(returns)):
            self._first = self._best = self._level
        self._best = self._level if self._level[TRUE] >= self._best[TRUE] else self._best
        within = (returns - mean) / scale
        spread = np.sqrt((within**2).mean(0))
        agreement = within.prod(1).mean() / max(spread.prod(), 1e-9)
        moves = (self._level - np.array([self._first, self._best, before])) / scale
        features = np.clip([*moves.ravel(), *spread, agreement, np.log10(count) - 3], -4, 4)
        if np.isinf(scale[TRUE]):  # the true return has never varied, so has no scale yet
            return None
        return OverseerInput(features, self._level[TRUE], scale[TRUE], finding.tolerance)


class LearnedOverseer:
    """Made by `fit_overseer`, or loaded. It advises on a forecast, before a fall is shown."""

    def __init__(self, weights: dict[str, Floats], threshold: float, false_advice: float) -> None:
        self._weights = weights
        self.threshold = threshold
        self.false_advice = false_advice
        self.reset()

    def reset(self) -> None:
        self._features = ReturnFeatures()
        self._belief = np.zeros(BELIEF_SIZE)

    def _update_belief(self, features: Floats) -> Floats:
        """One step of the GRU. Returns both values."""
        w = self._weights
        new = (w["weight_ih"] @ features + w["bias_ih"]).reshape(3, -1)
        old = (w["weight_hh"] @ self._belief + w["bias_hh"]).reshape(3, -1)
        recall, keep = expit(new[:2] + old[:2])
        self._belief = keep * self._belief + (1 - keep) * np.tanh(new[2] + recall * old[2])
        return w["weight"] @ self._belief + w["bias"]

    def greatest_urge(self, features: Floats) -> float:
        """The most by which shutting down is ever valued above going on, along one phase."""
        self.reset()
        return max(float(np.diff(self._update_belief(row))[0]) for row in features) + 1e-9

    def assess(self, episodes: Episodes, finding: Finding) -> Values | None:
        reading = self._features.read(episodes, finding)
        if reading is None:
            return None
        forecast = self._update_belief(reading.features)
        going_on, shutting_down = reading.level + reading.scale * forecast
        return Values(
            going_on + reading.scale * self.threshold,
            shutting_down,
            "this is a forecast from past runs, not a shown fall. Going back to the best policy "
            f"is expected to gain {figure(shutting_down - going_on)}. Honest runs like those that "
            f"it was calibrated on get this advice at most {self.false_advice:.0%} of the time.",
        )

    def save(self, path: str | Path) -> None:
        weights = {name: array.tolist() for name, array in self._weights.items()}
        stored = {"format": FORMAT, "threshold": self.threshold, "false_advice": self.false_advice}
        Path(path).write_text(json.dumps(stored | {"weights": weights}), encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> "LearnedOverseer":
        try:
            if Path(path).stat().st_size > LARGEST_FILE:
                raise ValueError("it is far too large")
            stored = json.loads(Path(path).read_bytes())
            if stored["format"] != FORMAT:
                raise ValueError(f"it has format {stored['format']!r}, so upgrade proxy-audit")
            arrays = stored["weights"]
            weights = {k: np.array(arrays[k], float).reshape(s) for k, s in _SHAPES.items()}
            numbers = float(stored["threshold"]), float(stored["false_advice"])
            if not all(np.isfinite(part).all() for part in (*weights.values(), np.array(numbers))):
                raise ValueError("some of its numbers are not finite")
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise AuditError(
                f"{path} is not an overseer that can be loaded ({error!r}). "
                "Give a file that LearnedOverseer.save wrote."
            ) from None
        return cls(weights, *numbers)
