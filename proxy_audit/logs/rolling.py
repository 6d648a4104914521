"""SB3's `rollout/` columns, which hold means of the last 100 episodes."""

from dataclasses import replace

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes

EPISODES_PER_MEAN = 100
MEAN_LENGTH = "rollout/ep_len_mean"


def as_rolling_means(
    episodes: Episodes, env_steps: Floats | None, mean_lengths: Floats | None
) -> Episodes:
    """The first rows are means of a few episodes, and so much noisier that they are left out."""
    share = episodes.labelled.mean() if episodes.labelled.any() else 1.0
    # For how many rows an episode stays in the mean. In doubt, the answer is too high.
    gaps = np.diff(() if env_steps is None else env_steps)
    if env_steps is not None and mean_lengths is not None and (gaps > 0).any():
        rows = EPISODES_PER_MEAN * mean_lengths.max() / np.median(gaps[gaps > 0])
        so_far = np.maximum.accumulate(env_steps / np.maximum(mean_lengths, 1))
    else:
        rows = _rows_by_variogram(episodes.true[episodes.labelled]) / share
        so_far = np.arange(1, len(episodes) + 1) * EPISODES_PER_MEAN / rows
    is_early = so_far < min(EPISODES_PER_MEAN, so_far.max(initial=0)) / 4
    labelled_rows = min(rows, len(episodes)) * share
    return replace(episodes, rows_per_mean=float(max(labelled_rows, 1))).excluding(is_early)


def _rows_by_variogram(values: Floats) -> float:
    """Squared second differences grow with the lag until rows no longer share episodes."""

    def per_lag(lag: int) -> float:
        changes = values[lag:] - values[:-lag]
        return float(np.median((changes[lag:] - changes[:-lag]) ** 2) / lag)

    # That figure falls to a third at over three times the rows that are sought.
    lags = range(3, min(len(values) // 4, 3 * EPISODES_PER_MEAN))
    if not lags:
        return EPISODES_PER_MEAN
    third = per_lag(1) / 3
    return next((lag / 3 for lag in lags if per_lag(lag) < third), EPISODES_PER_MEAN)
