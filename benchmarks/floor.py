"""The baseline detector: half-overlapping windows of 8, 16, 32, ... episodes, at tolerance 0.

Each window gets one extra observation at the end of the range seen so far that works against the
alarm, and a share of alpha that depends on its size and position.
"""

import numpy as np
from scipy.special import ndtri


def floor_alarm(proxy: np.ndarray, true: np.ndarray, alpha: float = 0.05) -> int | None:
    """The episode at which the baseline first shows hacking."""
    values = np.column_stack([true, -proxy])  # hacking is a fall in both columns
    rows = []
    for k in range(1, int(np.log2(max(len(values), 8))) - 1):
        size = 4 << k
        for j, start in enumerate(range(0, len(values) - size + 1, size // 2), 1):
            window = values[start : start + size]
            level = alpha * 2 / ((k + 1) * (k + 2)) * (j**-0.5 - (j + 1) ** -0.5)
            rows.append([start, start + size, -ndtri(level), *window.mean(0), *window.var(0)])
    table = np.array(sorted(rows, key=lambda row: row[1])).reshape(-1, 7)
    lowest = np.minimum.accumulate(values)
    highest = np.maximum.accumulate(values)

    def padded(windows: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n = windows[:, 1:2] - windows[:, :1]
        gap = extra - windows[:, 3:5]
        variance = windows[:, 5:] + gap**2 / (n + 1)
        return windows[:, 3:5] + gap / (n + 1), windows[:, 2:3] ** 2 * variance / (n + 1)

    for later in table:
        now = int(later[1]) - 1
        a, va = padded(table[: np.searchsorted(table[:, 1], later[0], "right")], lowest[now])
        b, vb = padded(later[None], highest[now])
        if ((a - b > np.sqrt(va + vb)) & (lowest[now] < highest[now])).all(1).any():
            return now
    return None
