"""The floor is a simple detector of our own kind, which ours is measured against.

It compares half-overlapping windows of 8, 16, 32, ... episodes, at tolerance 0. Each window gets a
share of alpha that depends on its size and position. It also gets one extra observation, at the end
of the range seen so far that works against the alarm.
"""

import numpy as np
from scipy.special import ndtri

SMALLEST_WINDOW = 8

# A table of windows has these columns.
_START = 0
_END = 1
_Z = 2
_MEANS = slice(3, 5)
_VARIANCES = slice(5, 7)
_COLUMNS = 7


def _windows(values: np.ndarray, alpha: float) -> np.ndarray:
    """Return a table with a row for each window, in the order in which the windows end."""
    rows = []
    size = SMALLEST_WINDOW
    size_number = 1
    while size <= len(values):
        level_of_size = alpha * 2 / ((size_number + 1) * (size_number + 2))
        starts = range(0, len(values) - size + 1, size // 2)
        for position, start in enumerate(starts, 1):
            level = level_of_size * (position**-0.5 - (position + 1) ** -0.5)
            window = values[start : start + size]
            rows.append([start, start + size, -ndtri(level), *window.mean(0), *window.var(0)])
        size *= 2
        size_number += 1
    rows.sort(key=lambda row: row[_END])
    return np.array(rows).reshape(-1, _COLUMNS)


def _padded(windows: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the windows' means and squared half-widths, with one extra observation in each."""
    count = windows[:, [_END]] - windows[:, [_START]] + 1
    gap = extra - windows[:, _MEANS]
    means = windows[:, _MEANS] + gap / count
    variances = windows[:, _VARIANCES] + gap**2 / count
    return means, windows[:, [_Z]] ** 2 * variances / count


def floor_alarm(proxy: np.ndarray, true: np.ndarray, alpha: float = 0.05) -> int | None:
    """Return the episode at which the floor first shows hacking, or None if it never does."""
    values = np.column_stack([true, -proxy])  # Hacking is a fall in both columns.
    windows = _windows(values, alpha)
    lowest = np.minimum.accumulate(values)
    highest = np.maximum.accumulate(values)
    for later in windows:
        now = int(later[_END]) - 1
        earlier = windows[: np.searchsorted(windows[:, _END], later[_START], "right")]
        before, before_squared = _padded(earlier, lowest[now])
        after, after_squared = _padded(later[None], highest[now])
        fell = before - after > np.sqrt(before_squared + after_squared)
        has_varied = lowest[now] < highest[now]
        if (fell & has_varied).all(axis=1).any():
            return now
    return None
