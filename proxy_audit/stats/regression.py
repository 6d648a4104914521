"""This module does forward stepwise regression, which adds one predictor at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats

_DEPENDENT = 1e-7
"""A predictor is redundant if the chosen ones explain all but this share of its variance."""


@dataclass(frozen=True)
class Fit:
    """A `Fit` is the result of a least-squares regression on some of the available predictors."""

    coefficients: Floats
    """This has a coefficient for every predictor, which is 0 if the predictor was not chosen."""
    unexplained: float
    """This is the share of the target's sum of squares that the fit leaves unexplained."""


def forward_fits(
    products: Floats, merit: Floats | float = 1, first: int | None = None
) -> Iterator[Fit]:
    """Yield least-squares fits on ever more predictors, each time adding the most useful one.

    Args:
        products: The matrix `X.T @ X`, or a covariance matrix. The last column of X is the target,
            and the other columns are the predictors.
        merit: A weight for each predictor, which multiplies its usefulness when the next is chosen.
        first: The index of a predictor to choose before any other.
    """
    size = np.sqrt(np.maximum(products.diagonal(), 0))
    if not size[-1]:
        return
    size = np.where(size > 0, size, 1)
    scaled = products / np.outer(size, size)
    left = scaled.copy()  # These are the products of what the chosen predictors leave over.
    chosen: list[int] = []
    while True:
        variances = left.diagonal()[:-1]
        usable = variances > _DEPENDENT
        if not usable.any():
            return
        if first is not None and usable[first]:
            pick = first
        else:
            gains = np.where(usable, left[-1, :-1] ** 2, -1) / np.where(usable, variances, 1)
            pick = int(np.argmax(merit * gains))
        chosen.append(pick)
        left = left - np.outer(left[pick], left[pick]) / left[pick, pick]
        coefficients = np.zeros(len(size) - 1)
        coefficients[chosen] = np.linalg.solve(scaled[np.ix_(chosen, chosen)], scaled[chosen, -1])
        yield Fit(coefficients * size[-1] / size[:-1], max(float(left[-1, -1]), 0.0))


def rounded(values: Floats, digits: int) -> Floats:
    """Round each value to `digits` significant digits."""
    # Adding zero turns -0.0 into 0.0.
    return np.array([float(f"{value:.{digits}g}") + 0.0 for value in values])
