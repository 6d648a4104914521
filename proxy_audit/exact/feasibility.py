"""This module finds a reward that gives policies a chosen ordering, if any reward does.

A return is the dot product of the reward with the policy's visit counts, so an ordering is a
system of linear inequalities in the reward.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from proxy_audit.records.arrays import Floats, Ints

TINY = 1e-9
"""A vector with a norm below this counts as zero. Inputs are assumed to have norms of about 1."""


def span(rows: Floats, floor: float = TINY) -> Floats:
    """Return an orthonormal basis of the space that `rows` span, with one vector in each row.

    Directions whose singular value is at most `floor` are left out.
    """
    if not rows.size:
        return np.empty((0, rows.shape[1]))
    _, singular_values, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[singular_values > floor]


def solve(positive: Floats, zero: Floats, non_negative: bool = False) -> Floats | None:
    """Return a vector x with `positive @ x >= 1` and `zero @ x == 0`, or None if there is none.

    The rows of both matrices should have norms of about 1. With `non_negative`, no entry of x may
    be negative. The method is non-negative least squares (Lawson and Hanson), which takes
    microseconds where a linear program takes milliseconds.
    """
    size = positive.shape[1]
    if not len(positive):
        return np.zeros(size)
    forbidden = span(zero)
    rows = np.concatenate([positive, np.eye(size)]) if non_negative else positive
    rows = rows - rows @ forbidden.T @ forbidden
    lengths = np.linalg.norm(rows, axis=1)
    if lengths[: len(positive)].min() <= TINY:
        return None
    kept = lengths > TINY
    rows = rows[kept] / lengths[kept, None]
    must_be_positive = np.arange(len(rows)) < len(positive)
    system = np.vstack([rows.T, must_be_positive])
    target = np.append(np.zeros(size), 1)
    row_weights, _ = nnls(system, target, maxiter=50 * max(system.shape))
    x = row_weights @ rows
    length = np.linalg.norm(x)
    margin = (positive @ x).min()
    if length <= TINY or margin <= 0:
        return None
    if non_negative:
        if x.min() < -1e-7 * length:
            return None
        x = np.maximum(x, 0)
    return np.asarray(x / margin)


def chain(points: Floats, ranks: Ints) -> tuple[Floats, Floats]:
    """Sort the points by rank, and return the differences between neighbours in two arrays.

    The first array holds the differences between neighbours of different rank. The second holds
    those between neighbours of equal rank.
    """
    order = np.argsort(ranks, kind="stable")
    steps = np.diff(points[order], axis=0)
    rises = np.diff(ranks[order]) > 0
    return steps[rises], steps[~rises]


def represent(points: Floats, ranks: Ints) -> Floats | None:
    """Return a reward that gives policies these `ranks`, or None if no reward does.

    Each row of `points` holds the visit counts of one policy.
    """
    size = float(np.abs(points).max()) or 1.0
    rises, ties = chain(points / size, ranks)
    reward = solve(rises, ties)
    return None if reward is None else reward / size


def fewest(count: int, impossible: Callable[[Ints], bool]) -> Ints:
    """Narrow `count` conflicting requirements down to a few that conflict, and return the indices.

    `impossible` takes some indices, and returns True if their requirements conflict. No single
    index can be dropped from the result, though a smaller such subset may exist.
    """
    kept = np.arange(count)
    chunk = count
    while chunk > 1:
        chunk = (chunk + 1) // 2
        start = 0
        while start < len(kept):
            rest = np.delete(kept, slice(start, start + chunk))
            if len(rest) and impossible(rest):
                kept = rest
            else:
                start += chunk
    return kept
