"""Old episodes at today's weights, where the weights of the proxy's parts follow a schedule."""

from dataclasses import replace

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import NOT_PARTS, PROXY
from proxy_audit.stats import constants
from proxy_audit.stats.measurements import Measurements
from proxy_audit.stats.paid_weights import LARGEST_REST


def at_latest_weights(measured: Measurements) -> Measurements | None:
    """None unless the parts add up to the proxy at every time, but under weights that change."""
    columns = [i for i, name in enumerate(measured.detail_names) if name not in NOT_PARTS]
    size = max(len(measured) // constants.FEW, len(columns) + 4)
    if not columns or len(measured) < 2 * size:
        return None
    parts = measured.details[:, columns]
    proxy = measured.mean[:, PROXY]
    rounding = LARGEST_REST * proxy.std()

    def miss(rows: slice, weights: Floats) -> float:
        return float(np.sqrt(np.mean((proxy[rows] - parts[rows] @ weights) ** 2)))

    def fitted(rows: slice, guess: Floats) -> Floats:
        """A part that is not earned in these rows keeps the weight that was guessed."""
        return guess + np.linalg.lstsq(parts[rows], proxy[rows] - parts[rows] @ guess, 1e-6)[0]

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
    mean = measured.mean.copy()
    details = measured.details.copy()
    mean[:, PROXY] = parts @ now
    details[:, columns] *= now
    return replace(measured, mean=mean, details=details)
