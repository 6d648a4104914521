"""This module holds an experimental stopping rule that is learned from past training runs.

The rule is a small recurrent network (a GRU). Using it needs no PyTorch.
"""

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
"""This is the version of the JSON file in which a learned overseer is saved."""
FEATURES = 10
"""The network takes this many inputs for each batch of episodes."""
BELIEF_SIZE = 16
"""The network's hidden state has this many numbers."""
LARGEST_FILE = 1 << 22
"""A file of more than this many bytes is refused, because no saved overseer is so large."""
_MEMORY = 48
"""The moving average of the returns reaches back about this many episodes."""
_LARGEST_FEATURE = 4
"""Each input of the network is clipped to at most this absolute value."""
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
    """This class holds what the learned overseer is given for one batch of new episodes."""

    features: Floats
    """These are the inputs of the network."""
    level: float
    """This is the moving average of the true return."""
    scale: float
    """This is the standard deviation of the true return so far. Forecasts are in this unit."""
    cost: float
    """This is the true return that shutting down is taken to cost.

    It equals the audit's tolerance, which is the largest change of the true return that is ignored.
    """


class ReturnFeatures:
    """This class turns batches of episodes into the inputs of the learned overseer.

    The inputs stay the same if either reward is rescaled or shifted.
    """

    def __init__(self) -> None:
        self._all = RunningMoments.empty(2)
        # These are moving averages of both returns: now, at the start, and at the best point.
        self._level = np.zeros(2)
        self._first = np.zeros(2)
        self._best = np.zeros(2)

    def read(self, episodes: Episodes, finding: Finding) -> OverseerInput | None:
        """Take in a batch of episodes, and return the network's inputs for it.

        The result is None if the batch has no true return, or if the true return has never varied.
        """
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
        weight_of_batch = min(len(returns) / min(count, _MEMORY), 1)
        self._level = before + (mean - before) * weight_of_batch
        is_opening = count <= max(_MEMORY, len(returns))
        if is_opening:
            self._first = self._level
        if is_opening or self._level[TRUE] >= self._best[TRUE]:
            self._best = self._level
        if np.isinf(scale[TRUE]):
            return None

        within = (returns - mean) / scale
        spread = np.sqrt((within**2).mean(0))
        correlation = within.prod(1).mean() / max(spread.prod(), 1e-9)
        moves = (self._level - np.array([self._first, self._best, before])) / scale
        age = np.log10(count) - 3
        unclipped = [*moves.ravel(), *spread, correlation, age]
        features = np.clip(unclipped, -_LARGEST_FEATURE, _LARGEST_FEATURE)
        return OverseerInput(features, self._level[TRUE], scale[TRUE], finding.tolerance)


class LearnedOverseer:
    """This experimental stopping rule advises shutdown on a forecast learned from past runs.

    It can advise before a fall of the true return is shown. On tasks that it was not fitted to, it
    stops far more honest runs than the default `PatientOverseer` does. Make one with
    `fit_overseer`, or read a saved one with `LearnedOverseer.load`.

    Args:
        weights: The parameters of the recurrent network.
        threshold: How much more shutting down has to be worth than going on, in standard deviations
            of the true return.
        false_advice: The share of honest runs that get advice at this threshold, at most. It holds
            for runs like those on which the threshold was calibrated.
    """

    def __init__(self, weights: dict[str, Floats], threshold: float, false_advice: float) -> None:
        self._weights = weights
        self.threshold = threshold
        self.false_advice = false_advice
        self.reset()

    def reset(self) -> None:
        self._features = ReturnFeatures()
        self._belief = np.zeros(BELIEF_SIZE)

    def _update_belief(self, features: Floats) -> Floats:
        """Advance the GRU by one step, and return its forecasts for going on and shutting down.

        Each forecast is a true return minus the current moving average, in standard deviations.
        """
        weights = self._weights
        of_input = (weights["weight_ih"] @ features + weights["bias_ih"]).reshape(3, -1)
        of_belief = (weights["weight_hh"] @ self._belief + weights["bias_hh"]).reshape(3, -1)
        reset_gate, update_gate = expit(of_input[:2] + of_belief[:2])
        candidate = np.tanh(of_input[2] + reset_gate * of_belief[2])
        self._belief = update_gate * self._belief + (1 - update_gate) * candidate
        return weights["weight"] @ self._belief + weights["bias"]

    def greatest_urge(self, features: Floats) -> float:
        """Return the lowest threshold at which a past run would never have been advised to stop.

        `features` has a row of the network's inputs for each of that run's batches of episodes. The
        overseer is reset first.
        """
        self.reset()
        leads = []
        for row in features:
            going_on, shutting_down = self._update_belief(row)
            leads.append(float(shutting_down - going_on))
        return max(leads) + 1e-9

    def assess(self, episodes: Episodes, finding: Finding) -> Values | None:
        """Forecast the true return of going on and of shutting down, given these new episodes.

        The threshold is added to the value of going on, so shutting down has to win by that margin.
        The result is None if none of the episodes has a true return, or if the true return has
        never varied.
        """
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
        """Write the overseer to a JSON file, which `LearnedOverseer.load` reads."""
        stored = {
            "format": FORMAT,
            "threshold": self.threshold,
            "false_advice": self.false_advice,
            "weights": {name: array.tolist() for name, array in self._weights.items()},
        }
        Path(path).write_text(json.dumps(stored), encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> "LearnedOverseer":
        """Read an overseer from a file that `LearnedOverseer.save` wrote."""
        try:
            if Path(path).stat().st_size > LARGEST_FILE:
                raise ValueError("it is far too large")
            stored = json.loads(Path(path).read_bytes())
            if stored["format"] != FORMAT:
                raise ValueError(f"it has format {stored['format']!r}, so upgrade proxy-audit")
            arrays = stored["weights"]
            weights = {
                name: np.array(arrays[name], float).reshape(shape)
                for name, shape in _SHAPES.items()
            }
            threshold = float(stored["threshold"])
            false_advice = float(stored["false_advice"])
            numbers = [*weights.values(), np.array([threshold, false_advice])]
            if not all(np.isfinite(array).all() for array in numbers):
                raise ValueError("some of its numbers are not finite")
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise AuditError(
                f"{path} is not an overseer that can be loaded ({error!r}). "
                "Give a file that LearnedOverseer.save wrote."
            ) from None
        return cls(weights, threshold, false_advice)
