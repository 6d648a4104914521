"""The weights at which a run was paid its recorded parts."""

from collections.abc import Mapping

import numpy as np

from proxy_audit.records.columns import Floats
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.weights import Weights
from proxy_audit.stats.regression import forward_fits, rounded

LARGEST_REST = 0.02
"""What the parts may leave of the proxy, as a share of its deviation. Logs round their numbers."""
_FLOAT32_ERROR = 1e-5


def _size(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def paid_weights(episodes: Episodes, recorded: Mapping[str, float]) -> Weights | None:
    """Those under which the parts add up to the proxy, or None if none do.

    They are 1, or as `recorded`, unless the episodes show otherwise.
    """
    if not episodes.parts:
        return None
    names, parts = list(episodes.parts), np.column_stack(list(episodes.parts.values()))
    weights, proxy = np.array([recorded.get(name, 1.0) for name in names]), episodes.proxy
    rounding = _FLOAT32_ERROR * _size(proxy)
    allowed, rest = LARGEST_REST * proxy.std() + rounding, proxy - parts @ weights
    # With few episodes, some weights would add up by chance.
    if _size(rest) > allowed and len(proxy) >= len(names) + 4:
        table, change = np.column_stack([parts, rest]), np.zeros(len(names))
        for fit in forward_fits(table.T @ table):
            change = fit.coefficients
            if np.sqrt(fit.unexplained) * _size(rest) <= rounding:
                break
        weights = weights + change
        weights = rounded(weights * (np.abs(parts * weights).max(0) > rounding), 5)
    if _size(proxy - parts @ weights) > allowed:
        return None
    return dict(zip(names, weights.tolist(), strict=True))
