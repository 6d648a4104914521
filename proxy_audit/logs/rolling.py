"""This module works out how far SB3's rolling means overlap.

Each value in one of SB3's `rollout/` columns is the mean of the last 100 episodes, so neighbouring
rows share episodes and are far from independent.
"""

from dataclasses import replace

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes

EPISODES_PER_MEAN = 100
MEAN_LENGTH = "rollout/ep_len_mean"
_LEAST_SHARE_OF_A_FULL_MEAN = 0.25
"""An early row is excluded as too noisy if its mean covers too few episodes.

The least is this share of 100 episodes, or of all the run's episodes if it has fewer.
"""
_FALL_FACTOR = 3
"""`_estimated_overlap` finds the lag at which its statistic has fallen by this factor.

That lag is taken to be this many times the number of rows that share an episode.
"""


def as_rolling_means(
    episodes: Episodes, env_steps: Floats | None, mean_lengths: Floats | None
) -> Episodes:
    """Return the rows with `rows_per_mean` set to their overlap, and the noisy first ones excluded.

    The overlap is the number of rows for which one episode stays in the rolling mean. It is
    computed from each row's step count and mean episode length, if both were logged. Otherwise it
    is estimated from the true returns. In doubt it errs on the high side, which makes the verdict
    more cautious.
    """
    labelled_share = episodes.labelled.mean() if episodes.labelled.any() else 1.0
    gaps = np.diff(() if env_steps is None else env_steps)
    if env_steps is not None and mean_lengths is not None and (gaps > 0).any():
        steps_per_row = np.median(gaps[gaps > 0])
        overlap = EPISODES_PER_MEAN * mean_lengths.max() / steps_per_row
        episodes_so_far = np.maximum.accumulate(env_steps / np.maximum(mean_lengths, 1))
    else:
        overlap = _estimated_overlap(episodes.true[episodes.labelled]) / labelled_share
        episodes_so_far = np.arange(1, len(episodes) + 1) * EPISODES_PER_MEAN / overlap
    fullest_mean = min(EPISODES_PER_MEAN, episodes_so_far.max(initial=0))
    is_early = episodes_so_far < _LEAST_SHARE_OF_A_FULL_MEAN * fullest_mean
    labelled_overlap = min(overlap, len(episodes)) * labelled_share
    return replace(episodes, rows_per_mean=float(max(labelled_overlap, 1))).excluding(is_early)


def _estimated_overlap(values: Floats) -> float:
    """Estimate for how many consecutive rolling means, in `values`, one episode stays included.

    That number is the overlap. At lags below it, the squared second differences of `values` grow in
    proportion to the lag, and above it they level off. So the overlap is found from where their
    median, divided by the lag, has fallen.
    """

    def spread_per_lag(lag: int) -> float:
        changes = values[lag:] - values[:-lag]
        second_differences = changes[lag:] - changes[:-lag]
        return float(np.median(second_differences**2) / lag)

    # Second differences use up twice the lag, and at least half of the values should remain.
    longest_lag = min(len(values) // 4, _FALL_FACTOR * EPISODES_PER_MEAN)
    lags = range(_FALL_FACTOR, longest_lag)
    if not lags:
        return EPISODES_PER_MEAN
    threshold = spread_per_lag(1) / _FALL_FACTOR
    for lag in lags:
        if spread_per_lag(lag) < threshold:
            return lag / _FALL_FACTOR
    return EPISODES_PER_MEAN
