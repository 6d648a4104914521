"""This module sorts a log's rows by step, so that their order in the file does not matter.

The rows of one step are shuffled, in a way that depends only on what they hold. Left as they are,
rows that were sorted by task or by score would make neighbours differ from chance neighbours, which
the tests on single episodes rely on.
"""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from proxy_audit.records.arrays import Floats, Ints

_Keys = NDArray[np.uint64]
_ROWS_AT_A_TIME = 32_768
"""Sorting is several times faster on pieces that fit the processor's cache."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)
"""Multiplying by this odd number, 2**64 over the golden ratio, spreads any change to the top bits.
"""
_HALF = np.uint64(32)
_STEP_BITS = np.uint64(16)
"""A piece has fewer than 2**16 steps, since only its last step may take it past its size."""
_CLUSTER_BITS = np.uint64(28)
_ALL_BITS = np.uint64(64)


def order_by_step(steps: Floats, columns: list[Floats], clusters: list[Floats]) -> Ints | slice:
    """Return an index that sorts the rows by step, and leaves out those whose step is NaN.

    `columns` hold the rows' values. Within a step, rows that agree in the columns `clusters`, such
    as the completions of one prompt, stay together. If the rows are in order already, the result is
    a slice, so that indexing with it copies nothing.
    """
    if (steps[1:] > steps[:-1]).all() and not np.isnan(steps[:1]).any():
        return slice(None)
    if (steps[1:] >= steps[:-1]).all():
        order = np.arange(len(steps))
    else:
        order = np.argsort(steps)[: np.count_nonzero(~np.isnan(steps))]  # NaN sorts last.
        steps = steps[order]
    rng = np.random.default_rng(0)
    starts = np.unique(np.searchsorted(steps, steps[::_ROWS_AT_A_TIME]))
    for start, end in pairwise([*starts, len(steps)]):
        piece = steps[start:end]
        rank = np.append(0, np.cumsum(piece[1:] != piece[:-1])).astype(np.uint64)
        if rank[-1] == len(piece) - 1:
            continue  # No two of these rows share a step.
        rows = order[start:end]
        contents = _hashes(column[rows] for column in (*columns, *clusters))
        rows = rows[np.argsort(_joined(rank, _STEP_BITS, contents))]
        chance = rng.bit_generator.random_raw(len(rows))
        if clusters:
            cluster = _hashes(column[rows] for column in clusters) >> (_ALL_BITS - _CLUSTER_BITS)
            chance = _joined(cluster, _CLUSTER_BITS, chance)
        order[start:end] = rows[np.argsort(_joined(rank, _STEP_BITS, chance))]
    return order


def _joined(first: _Keys, bits: np.uint64, second: _Keys) -> _Keys:
    """Return keys that sort by `first`, which fits in `bits`, and then by the top of `second`."""
    return (first << (_ALL_BITS - bits)) | (second >> bits)


def _hashes(columns: Iterable[Floats]) -> _Keys:
    """Return a hash of each row's values."""
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = hashes ^ column.view(np.uint64)
        hashes = (hashes ^ (hashes >> _HALF)) * _MIXER
    return hashes
