"""This module infers the weights with which a run's recorded parts add up to its proxy reward.

A part is one named term of the reward, such as a bonus. Parts are recorded before any weight is
applied.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.weights import Weights
from proxy_audit.stats.regression import forward_fits, rounded

LARGEST_REST = 0.02
"""The weighted sum of the parts counts as equal to the proxy if it misses by at most this much.

The miss is a root mean square, in standard deviations of the proxy. Some slack is needed, because
logs round their numbers.
"""
_FLOAT32_ERROR = 1e-5
"""Adding up rewards in single precision may leave this relative error."""
_SAME = 0.9999
"""A part is a copy of the true return if their correlation is above this."""
SPARE_ROWS = 4
"""Weights are fitted only if the data points outnumber the parts by at least this many.

With fewer, a fit may be exact by luck.
"""


def _size(values: Floats) -> float:
    """Return the root mean square of the values."""
    return float(np.sqrt(np.mean(values**2)))


def is_truth(part: Floats, episodes: Episodes) -> bool:
    """Return whether a part is a copy of the true return, even a rounded or a rescaled one."""
    part = part - part.mean()
    true = episodes.true - episodes.true.mean()
    return bool(abs(np.mean(part * true)) > _SAME * _size(part) * _size(true))


def paid_weights(episodes: Episodes, recorded: Mapping[str, float]) -> Weights | None:
    """Return the weights under which the parts add up to the proxy, or None if no weights do.

    The first guess at a part's weight is its value in `recorded`, or 1 if it has none there. Other
    weights are fitted only if the parts do not add up to the proxy under those guesses.
    """
    if not episodes.parts:
        return None
    names = list(episodes.parts)
    parts = np.column_stack(list(episodes.parts.values()))
    proxy = episodes.proxy
    expected = np.array([recorded.get(name, 1.0) for name in names])
    rounding = _FLOAT32_ERROR * _size(proxy)

    def missed(weights: Floats) -> float:
        return _size(proxy - parts @ weights)

    def candidates() -> Iterator[Floats]:
        # A pattern such as reward_* may have caught the truth, which is then not paid.
        is_other = np.array([not is_truth(part, episodes) for part in parts.T])
        each_without_one_copy = expected * (1 - np.eye(len(names))[~is_other])
        yield min([expected, *each_without_one_copy], key=missed)
        if len(proxy) >= len(names) + SPARE_ROWS:
            other_parts = np.where(is_other, parts, 0)
            other_weights = np.where(is_other, expected, 0)
            yield _fitted(other_parts, proxy, other_weights, rounding)
            yield _fitted(parts, proxy, expected, rounding)

    for weights in candidates():
        if weights.any() and missed(weights) <= LARGEST_REST * proxy.std() + rounding:
            return {**recorded} | dict(zip(names, weights.tolist(), strict=True))
    return None


def _fitted(parts: Floats, proxy: Floats, expected: Floats, rounding: float) -> Floats:
    """Fit weights under which the parts add up to the proxy, starting from the `expected` weights.

    The weights are freed for fitting one at a time, so that few of them change. This stops once the
    weighted sum misses the proxy by at most `rounding`.
    """
    rest = proxy - parts @ expected
    weights = expected
    if _size(rest) > rounding:
        table = np.column_stack([parts, rest])
        for fit in forward_fits(table.T @ table):
            weights = expected + fit.coefficients
            if np.sqrt(fit.unexplained) * _size(rest) <= rounding:
                break
    is_unpaid = parts.any(0) & (np.abs(parts * weights).max(0) <= rounding)
    return rounded(np.where(is_unpaid, 0, weights), 5)
