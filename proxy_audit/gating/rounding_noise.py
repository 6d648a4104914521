"""This module keeps the noise of floating-point arithmetic out of the gate's comparisons."""

import numpy as np
from numpy.typing import ArrayLike

_SHARE_OF_SIZE = 1e-12
"""Rounding can explain a difference of up to this share of the largest return."""


def without_noise(difference: float, returns: ArrayLike) -> float:
    """Return a difference between such `returns`, or 0 if rounding alone can explain it."""
    noise = _SHARE_OF_SIZE * np.abs(returns).max()
    return 0.0 if abs(difference) <= noise else float(difference)
