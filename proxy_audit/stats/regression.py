"""Least squares on a matrix of products, one column at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats

_DEPENDENT = 1e-7
"""A column is a sum of those chosen if they leave less than this share of it unexplained."""


@dataclass(frozen=True)
class Fit:
    coefficients: Floats
    """0 for the columns that are not chosen."""
    unexplained: float
    """The share of the target's sum of squares that is left."""


def forward_fits(
    products: Floats, merit: Floats | float = 1, first: int | None = None
) -> Iterator[Fit]:
    """Fits of the last column on ever more of the others, each time adding the most useful.

    What a column gains counts `merit` times. `first` is chosen before any other.
    """
    size = np.sqrt(np.maximum(products.diagonal(), 0))
    if not size[-1]:
        return
    size = np.where(size > 0, size, 1)
    scaled = products / np.outer(size, size)
    left = scaled.copy()
    chosen = list[int]()
    while (usable := left.diagonal()[:-1] > _DEPENDENT).any():
        gains = np.where(usable, left[-1, :-1] ** 2, -1) / np.where(usable, left.diagonal()[:-1], 1)
        best = int(np.argmax(merit * gains))
        chosen.append(first if first is not None and usable[first] else best)
        left = left - np.outer(left[chosen[-1]], left[chosen[-1]]) / left[chosen[-1], chosen[-1]]
        coefficients = np.zeros(len(size) - 1)
        coefficients[chosen] = np.linalg.solve(scaled[np.ix_(chosen, chosen)], scaled[chosen, -1])
        yield Fit(coefficients * size[-1] / size[:-1], max(float(left[-1, -1]), 0.0))


def rounded(values: Floats, digits: int) -> Floats:
    """To so many significant digits."""
    return np.array([float(f"{value:.{digits}g}") + 0.0 for value in values])
