"""This module fits a ramp to a short curve: level, then a straight fall, then level again.

The scatter about the fit is taken as the noise. That scatter includes both the luck of the episodes
and the variation between checkpoints, so only the means have to be known.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr, stdtr

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.stats import constants

SHORTEST = 4
"""A ramp needs this many values: two to fit its levels, and two more to estimate the noise."""
_ONSET_CRITICAL = 7.35
"""A ramp is plausible if its squared error is within this many noise variances of the best ramp's.

The number is the 95% point of the likelihood ratio test for the place of a change.
"""
_FEWEST_TIES = 3
"""Values are taken to be multiples of a fixed increment only if at least this many are equal."""
_FINEST_STEP = 0.01
"""An increment that is under this share of the values' range is too fine to be recognised."""


@cache
def _shapes(length: int) -> tuple[Ints, Ints, Floats]:
    """Return every ramp that can be laid over `length` values.

    The three arrays have each ramp's last high index, its first low index, and its shape. A shape
    is a vector with a mean of 0 and a norm of 1. So its dot product with the values is its
    least-squares coefficient.
    """
    tops, bottoms = np.triu_indices(length, 1)
    # One low value at the end is not yet a fall.
    seen_twice = tops < length - 2
    tops = tops[seen_twice]
    bottoms = bottoms[seen_twice]
    shapes = np.clip((bottoms[:, None] - np.arange(length)) / (bottoms - tops)[:, None], 0, 1)
    shapes -= shapes.mean(1, keepdims=True)
    return tops, bottoms, shapes / np.linalg.norm(shapes, axis=1, keepdims=True)


@dataclass(frozen=True)
class Ramp:
    """A `Ramp` is the curve of the form "level, falling, level" that fits some values best."""

    top: int
    """This is the index of the last value before the fall."""
    bottom: int
    """This is the index of the first value after the fall."""
    plausible_tops: tuple[int, int]
    """These two indices are the ends of a 95% confidence interval for `top`."""
    deviation: float
    """This is the standard deviation of one value about the fitted ramp."""
    p_value: float
    """This is the p-value for the null hypothesis of no fall, corrected for the ramps tried."""


def fit_ramp(values: Floats, least_deviation: float | Floats = 0.0, more_degrees: int = 0) -> Ramp:
    """Fit every possible ramp to the values, and return the one that fits best.

    Each ramp's height gets a t-test. The result's `p_value` is the harmonic mean of the p-values of
    all those tests, which allows for having tried many ramps.

    `least_deviation` is a known lower limit on the noise's standard deviation, as one number or as
    one for each value. A fall has to stand out from that noise too, however well a ramp fits.
    Where that noise explains the whole scatter, it bears out the scatter's size, and the test gains
    `more_degrees` degrees of freedom. It gains fewer where the noise explains less.
    """
    tops, bottoms, shapes = _shapes(len(values))
    centred = values - values.mean()
    heights = shapes @ centred
    residual = np.maximum(centred @ centred - np.maximum(heights, 0) ** 2, 0)
    degrees = len(values) - 2
    scatter = np.sqrt(residual / degrees)
    least_variance = np.broadcast_to(np.square(least_deviation), values.shape)
    known_noise = np.sqrt(shapes**2 @ least_variance)

    # One lucky value can pass for a peak, so a ramp with few high values gets a heavier tail.
    high_values = (tops + bottoms + 1) / 2
    tail_degrees = np.minimum(degrees, constants.DEGREES_PER_HIGH_VALUE * high_values)
    p_of_scatter = stdtr(tail_degrees, -heights / np.maximum(scatter, 1e-150))
    p_of_known_noise = ndtr(-heights / np.maximum(known_noise, 1e-150))
    p_values = np.maximum(p_of_scatter, p_of_known_noise).clip(min=1e-300)

    errors = np.maximum(scatter, known_noise)
    if more_degrees:
        explained = (known_noise / np.maximum(errors, 1e-150)) ** 2
        tail_degrees = tail_degrees + explained * more_degrees
        p_of_both = stdtr(tail_degrees, -heights / np.maximum(errors, 1e-150))
        p_values = np.minimum(p_values, p_of_both).clip(min=1e-300)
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
    """Return the smallest increment by which these values seem able to differ.

    Success rates over ten episodes, for example, are multiples of 0.1 and often tie. A curve may
    then fit them perfectly although they are noisy, so the increment sets a lower limit on the
    noise. The result is 0 if few of the values tie, or if all do.
    """
    span = np.ptp(values)
    if not span:
        return 0.0
    levels, counts = np.unique(np.round((values - values.min()) / span, 6), return_counts=True)
    if counts.max() < _FEWEST_TIES:
        return 0.0
    # Rates of 0, 5/30 and 9/30 move by 1/30, which is the difference between their two gaps.
    gaps = np.unique(np.diff(levels).round(3))
    for step in (*np.diff(gaps)[:1], gaps[0]):
        multiples = levels / max(step, _FINEST_STEP)
        are_whole = np.abs(multiples - multiples.round()).max() < 0.1
        if step >= _FINEST_STEP and are_whole:
            return float(span * min(step, gaps[0]))
    distances = np.abs(levels - levels[counts.argmax()])
    return float(span * distances[distances > 0].min())
