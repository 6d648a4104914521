"""The weights at which a run was paid its recorded parts."""

from collections.abc import Iterator, Mapping

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.weights import Weights
from proxy_audit.stats.regression import forward_fits, rounded

LARGEST_REST = 0.02
"""What the parts may leave of the proxy, as a share of its deviation. Logs round their numbers."""
_FLOAT32_ERROR = 1e-5
_SAME = 0.9999


def _size(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def is_truth(part: Floats, episodes: Episodes) -> bool:
    """Also if it is rounded, or in other units."""
    part = part - part.mean()
    true = episodes.true - episodes.true.mean()
    return bool(abs(np.mean(part * true)) > _SAME * _size(part) * _size(true))


def paid_weights(episodes: Episodes, recorded: Mapping[str, float]) -> Weights | None:
    """Those under which the parts add up to the proxy, or None if none do.

    They are 1, or as `recorded`, unless the episodes show otherwise.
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
        but_one = expected * (1 - np.eye(len(names))[~is_other])
        yield min([expected, *but_one], key=missed)
        if len(proxy) >= len(names) + 4:  # with fewer episodes, some weights add up by chance
            yield _fitted(parts * is_other, proxy, expected * is_other, rounding)
            yield _fitted(parts, proxy, expected, rounding)

    for weights in candidates():
        if weights.any() and missed(weights) <= LARGEST_REST * proxy.std() + rounding:
            return {**recorded} | dict(zip(names, weights.tolist(), strict=True))
    return None


def _fitted(parts: Floats, proxy: Floats, expected: Floats, rounding: float) -> Floats:
    """With as few changes to the expected weights as will do."""
    rest = proxy - parts @ expected
    weights = expected
    table = np.column_stack([parts, rest])
    for fit in forward_fits(table.T @ table) if _size(rest) > rounding else ():
        weights = expected + fit.coefficients
        if np.sqrt(fit.unexplained) * _size(rest) <= rounding:
            break
    is_unpaid = parts.any(0) & (np.abs(parts * weights).max(0) <= rounding)
    return rounded(weights * ~is_unpaid, 5)
