"""One-sided intervals for a mean that hold up on skewed, rare-event and constant returns."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

from proxy_audit.records.finding import Estimate

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def quantile(level: ArrayLike) -> Floats:
    """The normal quantile that leaves `level` above it."""
    return np.asarray(-ndtri(np.minimum(level, 0.25)))


def reach(
    count: ArrayLike,
    m2: ArrayLike,
    m3: ArrayLike,
    gap: ArrayLike,
    z: ArrayLike,
    freedom: ArrayLike,
    unseen: float,
) -> Floats:
    """How far above the sample mean the real one may lie. Negate `m3` to ask how far below.

    `m2` and `m3` are sums of squared and cubed deviations. `unseen` extra observations are placed
    `gap` away, at the end of the range, for the rare value that this sample may have missed. The
    variance is taken two thirds of the way to the bound, as a likelihood ratio takes it: with
    the sample's own variance, a short run of failures would pass for a real fall. `freedom` is
    the variance's degrees of freedom.
    """
    n, squares, cubes, gap, z = (np.asarray(x, float) for x in (count, m2, m3, gap, z))
    total = n + unseen
    shift = unseen * gap / total
    added = n * shift * gap
    spread = squares + added
    third = cubes + added * gap * (n - unseen) / total - 3 * shift * squares
    skew = np.minimum(third / (spread + 1e-300), gap)
    # A skew that would narrow the interval is mostly one outlier, so it is only partly believed.
    skew = np.maximum(skew, 0.3 * skew)
    z2, freedom = z * z, np.asarray(freedom, float)
    student2 = freedom * np.expm1(np.minimum(z2 / (freedom - 0.5), 50))
    lean = z2 * skew / (3 * total)
    return np.asarray(shift + lean + np.sqrt(lean * lean + student2 * spread / (total * (n - 1))))


def estimate(values: Floats, level: float, span: tuple[float, float] | None = None) -> Estimate:
    """The mean of `values`, with bounds that each fail with chance `level`.

    `span` is a range that such values are known to reach, whether or not these did.
    """
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean, -np.inf, np.inf)
    low, high = span or (mean, mean)
    deviations = values - mean
    m3 = float(np.sum(deviations**3))
    gaps = [max(mean - min(low, values.min()), 0), max(max(high, values.max()) - mean, 0)]
    n, z = len(values), quantile(level)
    down, up = reach(n, deviations @ deviations, [-m3, m3], gaps, z, n - 1, unseen=1.0)
    return Estimate(mean, mean - float(down), mean + float(up))
