"""Whether some linear reward yields a given ordering, and the fewest policies that forbid it."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from proxy_audit.records.arrays import Floats, Ints

TINY = 1e-9


def span(rows: Floats, floor: float = TINY) -> Floats:
    """An orthonormal basis of the rows' span, one vector a row."""
    if not rows.size:
        return np.empty((0, rows.shape[1]))
    _, sizes, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[sizes > floor]


def solve(positive: Floats, zero: Floats, non_negative: bool = False) -> Floats | None:
    """An x with `positive` x >= 1 and `zero` x = 0, for rows whose size is about 1.

    The shortest such x comes from one non-negative least squares problem (Lawson and Hanson),
    which takes microseconds where a linear program takes milliseconds.
    """
    size = positive.shape[1]
    if not len(positive):
        return np.zeros(size)
    tied = span(zero)
    rows = np.concatenate([positive, np.eye(size)]) if non_negative else positive
    rows = rows - rows @ tied.T @ tied
    lengths = np.linalg.norm(rows, axis=1)
    if lengths[: len(positive)].min() <= TINY:
        return None
    rows = rows[lengths > TINY] / lengths[lengths > TINY, None]
    system = np.vstack([rows.T, np.arange(len(rows)) < len(positive)])
    target = np.append(np.zeros(size), 1)
    x = nnls(system, target, maxiter=50 * max(system.shape))[0] @ rows
    length = np.linalg.norm(x)
    if length <= TINY or (margin := (positive @ x).min()) <= 0:
        return None
    if non_negative and x.min() < -1e-7 * length:
        return None
    return np.asarray((np.maximum(x, 0) if non_negative else x) / margin)


def chain(points: Floats, ranks: Ints) -> tuple[Floats, Floats]:
    """The differences that an ordering needs to be positive, and to be zero."""
    order = np.argsort(ranks, kind="stable")
    steps = np.diff(points[order], axis=0)
    rises = np.diff(ranks[order]) > 0
    return steps[rises], steps[~rises]


def represent(points: Floats, ranks: Ints) -> Floats | None:
    """A reward whose dot product with each point orders them as `ranks` does."""
    size = float(np.abs(points).max()) or 1.0
    reward = solve(*chain(points / size, ranks))
    return None if reward is None else reward / size


def fewest(count: int, impossible: Callable[[Ints], bool]) -> Ints:
    """A subset of range(count) that is `impossible`, and that no single removal leaves so."""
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
