"""One-sided intervals for a mean that hold up on skewed, rare-event and constant returns."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
_BETS = np.geomspace(0.01, 10, 12)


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
    borrowed: Floats | float = 0.0,
) -> Floats:
    """How far above the sample mean the real one may lie. Negate `m3` to ask how far below.

    `m2` and `m3` are sums of squared and cubed deviations. `unseen` extra observations are placed
    `gap` away, at the end of the range, for the rare value that this sample may have missed. The
    variance is taken two thirds of the way to the bound, as a likelihood ratio takes it: with
    the sample's own variance, a short run of failures would pass for a real fall. `freedom` is
    the variance's degrees of freedom. `borrowed` adds to the variance but does not thin the skew,
    or a stray success nearby would narrow the interval of a run of failures.
    """
    n, squares, cubes, gap, z = (np.asarray(x, float) for x in (count, m2, m3, gap, z))
    total = n + unseen
    shift = unseen * gap / total
    added = n * shift * gap
    spread = squares + added
    third = cubes + added * gap * (n - unseen) / total - 3 * shift * squares
    # No sample is more skewed than this, but rounding can make a constant one look so.
    skew = np.minimum(np.maximum(third / (spread + 1e-300), -np.sqrt(spread)), gap)
    # A skew that would narrow the interval is mostly one outlier, so it is only partly believed.
    skew = np.maximum(skew, 0.3 * skew)
    z2, freedom = z * z, np.asarray(freedom, float)
    student2 = freedom * np.expm1(np.minimum(z2 / (freedom - 0.5), 50))
    lean = z2 * skew / (3 * total)
    noise = student2 * (spread + borrowed) / (total * (n - 1))
    return np.asarray(shift + lean + np.sqrt(lean * lean + noise))


def betting_reach(count: Floats, mean: Floats, level: Floats) -> Floats:
    """How far below the mean of values in [0, 1] the real one may lie, at any sample size.

    For each bet b, exp(b x) / (1 + (exp(b) - 1) mu) has an expectation of at most 1 given the
    past, so Markov's inequality bounds the product. The policy may change from one x to the next.
    """
    penalty = np.log(len(_BETS) / level) / count
    bounds = np.expm1(np.outer(mean, _BETS) - penalty[:, None]) / np.expm1(_BETS)
    return mean - np.maximum(bounds.max(1), 0)
