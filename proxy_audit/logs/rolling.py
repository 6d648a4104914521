"""SB3's `rollout/` columns, which hold means of the last 100 episodes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from proxy_audit.records.columns import Floats
from proxy_audit.records.episodes import Episodes

EPISODES_PER_MEAN = 100
MEAN_LENGTH, TIMESTEPS = "rollout/ep_len_mean", "time/total_timesteps"


def as_rolling_means(episodes: Episodes, columns: Mapping[str, Floats]) -> Episodes:
    """The first rows are means of a few episodes, and so much noisier that they are left out."""
    rows = _rows_per_mean(episodes.true, columns)
    return replace(episodes, rows_per_mean=rows).excluding(np.arange(len(episodes)) + 1 < rows / 4)


def _rows_per_mean(true: Floats, columns: Mapping[str, Floats]) -> float:
    """For how many rows an episode stays in the mean. In doubt, the answer is too high."""
    steps = np.diff(columns.get(TIMESTEPS, ()))
    if MEAN_LENGTH in columns and (steps > 0).any():
        rows = EPISODES_PER_MEAN * columns[MEAN_LENGTH].max() / np.median(steps[steps > 0])
    else:
        rows = _rows_by_variogram(true[~np.isnan(true)])
    return float(max(min(rows, len(true)), 1))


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
