"""The earlier windows that the detector keeps: which to keep, and the tolerances that they set."""

import numpy as np

from proxy_audit.records.columns import Floats
from proxy_audit.records.episodes import BOTH, PROXY, TRUE
from proxy_audit.records.settings import Settings
from proxy_audit.stats.constants import TOLERANCE_SHARE
from proxy_audit.stats.windows import Noise, Windows

MOST_WINDOWS, _HIGHEST, _ON_FRONTIER = 512, 48, 96
"""These bound the memory. Dropping a window can delay an alarm, but never raises one."""


def worth_keeping(pool: Windows, blocks: int) -> Windows:
    """The windows that are young, open the run, hold a record or are beaten by none."""
    keep = (pool.start == 0) | (blocks - pool.end <= 2 * (pool.end - pool.start))
    keep[np.argmax(pool.low, 0)] = keep[np.argmin(pool.high, 0)] = True
    by_truth = np.argsort(-pool.low[:, TRUE], kind="stable")
    keep[by_truth[:_HIGHEST]] = True
    proxy = pool.high[by_truth, PROXY]
    frontier = by_truth[proxy == np.minimum.accumulate(proxy)]
    keep[frontier[:: len(frontier) // _ON_FRONTIER + 1]] = True
    return pool[keep]


def tolerances_at(earlier: Windows, later: Windows, noise: Noise, settings: Settings) -> Floats:
    """5% of the spread between the best and the worst window known as each of `later` ends."""
    known = np.searchsorted(earlier.end, later.end, side="right") - 1

    def mean_of_leader(scores: Floats) -> Floats:
        leads = (scores == np.maximum.accumulate(scores)) * np.arange(len(scores))[:, None]
        return earlier.mean[np.maximum.accumulate(leads).take(known, 0), [TRUE, PROXY]]

    best, worst = mean_of_leader(earlier.low[:, BOTH]), mean_of_leader(-earlier.high[:, BOTH])
    lowest, highest = noise.lowest[:, BOTH], noise.highest[:, BOTH]
    if settings.scoring and settings.scoring.is_ranked:  # the last signal's spread alone
        for means in (best, worst):
            means[:, TRUE] = np.maximum(means[:, TRUE], lowest[:, TRUE])
    tolerances = TOLERANCE_SHARE * np.maximum(best - worst, 0)
    if settings.tolerance is not None:
        tolerances[:, TRUE] = settings.tolerance
    return np.maximum(tolerances, 1e-12 * np.maximum(-lowest, highest) * (lowest < highest))
