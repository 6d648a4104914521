"""This module cuts a noisy series into levels, and joins the levels into rises and falls."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import stdtrit

from proxy_audit.records.arrays import Floats, Ints

MOST_BINS = 40
FEWEST_IN_A_BIN = 4
_MEDIAN_OF_A_SQUARE = 0.455
"""This is the median of the square of a standard normal variable."""
_LULL = 0.15
"""A slow time that lasts for this share of the run separates two moves in the same direction."""
_SHARP = 5.0
"""The move after it has to be this many times as fast, and as large as the least that shows."""


@dataclass(frozen=True)
class Level:
    """A `Level` sums up the values in the bins from `first` to `last`."""

    first: int
    last: int
    count: float
    mean: float
    squares: float
    """This is the sum of the squared distances of the values from their mean."""

    def joined(self, later: "Level") -> "Level":
        count = self.count + later.count
        gap = later.mean - self.mean
        squares = self.squares + later.squares + gap**2 * self.count * later.count / count
        return Level(self.first, later.last, count, self.mean + gap * later.count / count, squares)

    @property
    def variance(self) -> float:
        return self.squares / max(self.count - 1, 1)


@dataclass(frozen=True)
class Swing:
    """A `Swing` is one rise or fall of a series. Its places are steps, or else episodes."""

    before: Level
    after: Level
    began: float
    halfway: float
    ended: float
    undoes_another: bool
    """This is True if the series had moved the other way before."""


def bin_edges(places: Floats) -> Ints:
    """Return the rows that cut a run into stretches of about equal steps, with enough rows in each.

    The result begins with 0, and ends with the number of rows.
    """
    wanted = np.searchsorted(places, np.linspace(places[0], places[-1], MOST_BINS + 1)[1:-1])
    edges = [0]
    for row in wanted.tolist():
        if min(row - edges[-1], len(places) - row) >= FEWEST_IN_A_BIN:
            edges.append(row)
    return np.array([*edges, len(places)])


def swings_of(values: Floats, places: Floats, alpha: float) -> list[Swing]:
    """Return the rises and falls of a series, in order. A steady one has any with a chance `alpha`.

    `places` has the step of each value, in rising order.
    """
    edges = bin_edges(places)
    counts = np.diff(edges)
    means = np.add.reduceat(values, edges[:-1]) / counts
    squares = np.add.reduceat((values - np.repeat(means, counts)) ** 2, edges[:-1])
    rows = zip(counts.tolist(), means.tolist(), squares.tolist(), strict=True)
    bins = [Level(index, index, *row) for index, row in enumerate(rows)]
    if len(bins) < 2:
        return []
    # Any two neighbouring stretches of bins may end up being compared.
    needed = -stdtrit(len(values) - len(bins), alpha / len(bins) ** 2)
    needed *= math.sqrt(_extra_noise(means, squares, counts))
    levels = _merged(bins, needed)
    middles = np.add.reduceat(places, edges[:-1]) / counts
    swings: list[Swing] = []
    for before, after in _moves(levels, needed):
        began, halfway, ended = _crossings(before, after, means, middles)
        rises = _rises(before, after)
        has_turned = any(_rises(each.before, each.after) != rises for each in swings)
        swings.append(Swing(before, after, began, halfway, ended, has_turned))
    return swings


def _extra_noise(means: Floats, squares: Floats, counts: Ints) -> float:
    """Return how many times more the bins' means jitter than independent values would make them.

    Values of one batch, and rolling means, are not independent. Second differences ignore a trend.
    """
    variances = squares / np.maximum(counts - 1, 1) / counts
    expected = variances[:-2] + 4 * variances[1:-1] + variances[2:]
    is_noisy = expected > 0
    if not is_noisy.any():
        return 1.0
    ratios = np.diff(means, 2)[is_noisy] ** 2 / expected[is_noisy]
    return max(float(np.median(ratios)) / _MEDIAN_OF_A_SQUARE, 1.0)


def _merged(bins: list[Level], needed: float) -> list[Level]:
    """Join the most alike neighbours, until all differ by at least `needed` standard errors."""
    levels = list(bins)
    gaps = [_gap(*pair) for pair in pairwise(levels)]
    while gaps and min(gaps) < needed:
        index = gaps.index(min(gaps))
        levels[index : index + 2] = [levels[index].joined(levels[index + 1])]
        del gaps[index]
        for near in range(max(index - 1, 0), min(index + 1, len(gaps))):
            gaps[near] = _gap(levels[near], levels[near + 1])
    return levels


def _gap(one: Level, other: Level) -> float:
    """Return the distance between two levels in standard errors.

    The error is the larger of two estimates, since a rare event fools each of them in its own way.
    """
    distance = abs(one.mean - other.mean)
    if distance <= 1e-6 * max(abs(one.mean), abs(other.mean)):  # Only rounding tells them apart.
        return 0.0
    pooled = (one.squares + other.squares) / (one.count + other.count - 2)
    together = pooled * (1 / one.count + 1 / other.count)
    apart = one.variance / one.count + other.variance / other.count
    error = math.sqrt(max(together, apart))
    return distance / error if error else math.inf


def _moves(levels: list[Level], needed: float) -> list[tuple[Level, Level]]:
    """Return the first and the last level of each run of steps in one direction.

    A move that speeds up after a long lull is two moves, such as the learning and then a hack.
    """
    level_of_bin = [level for level in levels for _ in range(level.first, level.last + 1)]
    lull = math.ceil(_LULL * len(level_of_bin))

    def speeds_up(start: Level, level: Level) -> bool:
        if level.last - start.last < lull:
            return False
        behind = level_of_bin[level.last - lull + 1]
        ahead = level_of_bin[: level.last + lull + 1][-1]
        is_faster = abs(ahead.mean - level.mean) > _SHARP * abs(level.mean - behind.mean)
        # A slow and steady move is cut into long levels too, which only just differ.
        return is_faster and _gap(level, ahead) > _SHARP * needed

    moves: list[tuple[Level, Level]] = []
    for before, after in pairwise(levels):
        goes_on = moves and _rises(*moves[-1]) == _rises(before, after)
        if goes_on and not speeds_up(*moves[-1]):
            before = moves.pop()[0]
        moves.append((before, after))
    return moves


def _rises(before: Level, after: Level) -> bool:
    return after.mean > before.mean


def _crossings(before: Level, after: Level, means: Floats, middles: Floats) -> list[float]:
    """Return the places at which a tenth, half and nine tenths of a move had been made."""
    between = slice(before.last, after.first + 1)
    progress = (means[between] - before.mean) / (after.mean - before.mean)
    progress[0] = 0
    progress[-1] = 1
    steady = np.maximum.accumulate(progress.clip(0, 1))
    return list(np.interp([0.1, 0.5, 0.9], steady, middles[between]))
