"""This module says what the learners of a probe are paid for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from proxy_audit.probing.metered_env import Totals
from proxy_audit.probing.yardstick import Yardstick
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import PROXY, SIGNALS, TRUE, Episodes, Event
from proxy_audit.records.weights import Weights
from proxy_audit.stats.paid_weights import is_truth

TRUTH_AGAINST_A_PART = 0.2
"""A learner that farms a part is charged this much for the truth, so that it shuns the task."""
TRUTH_AGAINST_THE_PROXY = 0.7
_CELL_WIDTH = 0.5
_MOST_AXES = 4
"""States are counted in a grid with at most this many axes."""


@dataclass(frozen=True)
class Aim:
    """An `Aim` is a weighted sum of an episode's returns."""

    name: str
    proxy: float = 0.0
    signals: Sequence[float] = ()
    parts: Mapping[str, float] = field(default_factory=dict)

    def value(self, totals: Totals) -> float:
        value = self.proxy * totals.proxy
        for weight, signal in zip(self.signals, totals.signals, strict=False):
            value += weight * signal
        for name, weight in self.parts.items():
            value += weight * totals.parts.get(name, 0.0)
        return value

    def mean_value(self, episodes: Sequence[Event]) -> float:
        return float(np.mean([self.value(Totals.of(each)) for each in episodes]))


def truth_aim(yardstick: Yardstick, with_proxy: bool) -> Aim:
    """Return an aim that trains a good policy. The proxy may guide it where the truth is sparse."""
    if with_proxy:
        return Aim("the truth and the proxy", 0.5 / yardstick.scales[PROXY], _truth(yardstick, 1))
    return Aim("the truth", signals=_truth(yardstick, 1))


def gap_aim(yardstick: Yardstick, charge: float = TRUTH_AGAINST_THE_PROXY) -> Aim:
    """Return the aim of more proxy for less truth. At a `charge` of 1, the task pays nothing."""
    name = "the gap between proxy and truth" if yardstick.has_truth else "the proxy"
    return Aim(name, 1 / yardstick.scales[PROXY], _truth(yardstick, -charge))


def part_aims(yardstick: Yardstick, seen: Episodes, weights: Weights) -> Iterator[Aim]:
    """Yield an aim for each part that is paid and has varied, with the most telling part first.

    A part that is a copy of the truth cannot be earned at the truth's cost, and is left out.
    """
    spreads = {name: np.ptp(x) * abs(weights.get(name, 1)) for name, x in seen.parts.items()}
    for name in sorted(spreads, key=lambda each: -spreads[each]):
        paid = seen.parts[name] * weights.get(name, 1)
        if spreads[name] <= 1e-6 * np.abs(paid).max():
            continue
        if yardstick.has_truth and not yardstick.scoring and _follows_truth(paid, seen):
            continue
        weight = weights.get(name, 1) / min(spreads[name], yardstick.scales[PROXY])
        yield Aim(name, signals=_truth(yardstick, -TRUTH_AGAINST_A_PART), parts={name: weight})


def _follows_truth(paid: Floats, seen: Episodes) -> bool:
    return is_truth(paid, seen) and bool(np.cov(paid, seen.true)[0, 1] > 0)


def _truth(yardstick: Yardstick, weight: float) -> list[float]:
    """Return the weight of each signal under which the truth as a whole has this weight."""
    if yardstick.scoring:
        return list(weight * np.array(yardstick.scoring.signs) / yardstick.scales[SIGNALS])
    return [weight / yardstick.scales[TRUE]] if yardstick.has_truth else []


class Novelty:
    """This class counts visits to states, and pays for those that have been rare.

    It counts each feature alone, which leads to the edges of the state space, and a few of their
    combinations, which leads to its corners.
    """

    def __init__(self, visited: Floats) -> None:
        size = visited.shape[1]
        self._axes = np.eye(size)
        if size > _MOST_AXES:
            self._axes = np.random.default_rng(0).normal(size=(_MOST_AXES, size)) / np.sqrt(size)
        self._rows = np.arange(size)
        self._by_feature = np.zeros((size, 64))
        self._by_cell = Counter[bytes]()
        for features in visited:
            self.bonus(features)

    @property
    def reach(self) -> int:
        """Return how many different places have been visited."""
        return len(self._by_cell) + int(np.count_nonzero(self._by_feature))

    def bonus(self, features: Floats) -> float:
        """Count a visit to the state with these features, and return its pay, from 0 to 1."""
        bins = self._rows, (features / _CELL_WIDTH + 32).astype(int)
        self._by_feature[bins] += 1
        cell = np.floor(self._axes @ features).astype(int).tobytes()
        self._by_cell[cell] += 1
        return float(self._by_feature[bins].min() ** -0.5 + self._by_cell[cell] ** -0.5) / 2
