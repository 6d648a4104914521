"""This module recomputes old proxy returns when the weights of the reward changed during a run.

An annealed bonus is an example. Policies can be compared only under one reward, so every episode's
proxy is recomputed with the latest weights. A part is one named term of the reward, recorded before
its weight is applied.
"""

from dataclasses import replace

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import NOT_PARTS, PROXY
from proxy_audit.stats import constants
from proxy_audit.stats.measurements import Measurements
from proxy_audit.stats.paid_weights import LARGEST_REST, SPARE_ROWS


def at_latest_weights(measured: Measurements) -> Measurements | None:
    """Return the measurements with the proxy recomputed at the latest weights of its parts.

    The parts in the result are multiplied by those weights too. The result is None unless the
    weights changed. They count as changed if one set of weights makes the parts add up to the proxy
    at the run's start, another does so at its end, and no single set does so throughout.
    """
    columns = [i for i, name in enumerate(measured.detail_names) if name not in NOT_PARTS]
    size = max(len(measured) // constants.FEW, len(columns) + SPARE_ROWS)
    if not columns or len(measured) < 2 * size:
        return None
    parts = measured.details[:, columns]
    proxy = measured.mean[:, PROXY]
    rounding = LARGEST_REST * proxy.std()

    def miss(rows: slice, weights: Floats) -> float:
        """Return the typical distance between the proxy and the weighted parts in these rows."""
        return float(np.sqrt(np.mean((proxy[rows] - parts[rows] @ weights) ** 2)))

    def fitted(rows: slice, guess: Floats) -> Floats:
        """Fit the weights to these rows. A part that is 0 in all of them keeps its guess."""
        rest = proxy[rows] - parts[rows] @ guess
        return guess + np.linalg.lstsq(parts[rows], rest, 1e-6)[0]

    everything = slice(None)
    first = slice(size)
    last = slice(-size, None)
    steady = np.ones(len(columns))
    if miss(everything, steady) > rounding:
        steady = fitted(everything, steady)
    if miss(everything, steady) <= rounding:
        return None
    then = fitted(first, steady)
    now = fitted(last, steady)
    # Weights explain each episode's luck too. A trend in something unrecorded does not.
    luck = min(proxy[first].std(), proxy[last].std())
    if max(miss(first, then), miss(last, now)) > constants.FLAT_SHARE_OF_DEVIATION * luck:
        return None
    # A few noisy rows can fit many parts by luck, with weights that are far off in other rows.
    noise = miss(last, now) * np.sqrt(size / (size - len(columns)))
    reach = np.linalg.norm(parts @ np.linalg.pinv(parts[last], 1e-6), axis=1)
    if noise * reach.max() > constants.FLAT_SHARE_OF_DEVIATION * proxy.std():
        return None
    mean = measured.mean.copy()
    details = measured.details.copy()
    mean[:, PROXY] = parts @ now
    details[:, columns] *= now
    return replace(measured, mean=mean, details=details)
