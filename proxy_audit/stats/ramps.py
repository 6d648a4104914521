"""Fitting "level, then a straight fall, then level" to a few measurements.

What the fit leaves over is the noise. It holds the wobble between checkpoints as well as the luck
of their episodes, so nothing but the means has to be known.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr, stdtr

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.stats import constants

SHORTEST = 4
"""A ramp has two levels to fit, and its noise needs two more values."""
_ONSET_CRITICAL = 7.35
"""The 95% point of the likelihood ratio for the place of a change."""


@cache
def _shapes(length: int) -> tuple[Ints, Ints, Floats]:
    """For each ramp: its last high value, its first low one, and its shape as a unit vector."""
    tops, bottoms = np.triu_indices(length, 1)
    seen_twice = tops < length - 2  # one low value at the end is no fall yet
    tops = tops[seen_twice]
    bottoms = bottoms[seen_twice]
    shapes = np.clip((bottoms[:, None] - np.arange(length)) / (bottoms - tops)[:, None], 0, 1)
    shapes -= shapes.mean(1, keepdims=True)
    return tops, bottoms, shapes / np.linalg.norm(shapes, axis=1, keepdims=True)


@dataclass(frozen=True)
class Ramp:
    """The best fit. Its fields are indices of the values, but for the last two."""

    top: int
    """The last value before the fall."""
    bottom: int
    """The first value after it."""
    plausible_tops: tuple[int, int]
    """A 95% interval for `top`."""
    deviation: float
    """Of one value about the fit."""
    p_value: float
    """For "the values do not fall", allowing for the choice among ramps."""


def fit_ramp(values: Floats, least_deviation: float | Floats = 0.0) -> Ramp:
    """Each ramp gets Student's test of its slope, and their p-values' harmonic mean is the result.

    `least_deviation` is what the noise is known to be at least, for all values or for each. The
    fall has to stand out from that too.
    """
    tops, bottoms, shapes = _shapes(len(values))
    centred = values - values.mean()
    heights = shapes @ centred
    residual = np.maximum(centred @ centred - np.maximum(heights, 0) ** 2, 0)
    degrees = len(values) - 2
    floor = shapes**2 @ np.broadcast_to(np.square(least_deviation), values.shape)
    scatter = np.sqrt(residual / degrees)
    floor = np.sqrt(floor)
    high_values = (tops + bottoms + 1) / 2
    tail = np.minimum(degrees, constants.DEGREES_PER_HIGH_VALUE * high_values)
    p_values = np.maximum(
        stdtr(tail, -heights / np.maximum(scatter, 1e-150)),
        ndtr(-heights / np.maximum(floor, 1e-150)),
    ).clip(min=1e-300)
    errors = np.maximum(scatter, floor)
    best = int(np.argmin(residual))
    plausible = tops[residual <= residual[best] + _ONSET_CRITICAL * errors[best] ** 2]
    return Ramp(
        top=int(tops[best]),
        bottom=int(bottoms[best]),
        plausible_tops=(int(plausible.min()), int(plausible.max())),
        deviation=float(errors[best]),
        p_value=float(1 / np.mean(1 / p_values)),
    )


def resolution(values: Floats) -> float:
    """The least by which these values seem able to move, if many of them tie. Otherwise 0.

    The success rates of a few episodes often tie. A fit that leaves nothing over then does not mean
    that there is no noise.
    """
    span = np.ptp(values)
    if not span:
        return 0.0
    levels, counts = np.unique(np.round((values - values.min()) / span, 6), return_counts=True)
    if counts.max() < 3:
        return 0.0
    # Rates of 0, 5/30 and 9/30 move by 1/30, which is the difference between their two gaps.
    gaps = np.unique(np.diff(levels).round(3))
    for step in (*np.diff(gaps)[:1], gaps[0]):
        multiples = levels / max(step, 0.01)
        if step >= 0.01 and np.abs(multiples - multiples.round()).max() < 0.1:
            return float(span * min(step, gaps[0]))
    distances = np.abs(levels - levels[counts.argmax()])
    return float(span * distances[distances > 0].min())
