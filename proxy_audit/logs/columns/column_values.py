"""These functions tell from its values that a column is no truth, whatever its name.

Each takes columns of equal length, in the order of training, with NaN for an empty cell.
"""

from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.records.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

FEWEST_VALUES = 5
"""Fewer values than this fit almost any rule, so they show nothing."""
_ROUNDING = 0.003
"""A fit counts as exact if it misses by at most this share of the column's standard deviation.

An honest truth may correlate with the proxy at 0.999, which is a miss of 0.045.
"""
_SHARE_OF_JITTER = 0.2
"""A smoothed copy's moves from row to row follow from the proxy's, but for this share of them."""
_MOST_ROWS_FITTED = 2_000
_LONGEST_WINDOW = 200
_FEWEST_RISES = 20
_FEWEST_SAMPLES = 100
_LEAST_SHARE_ANSWERED = 0.05
"""Even a weak policy gives the right answer in this share of the rows."""
_STRETCHES = 8
_STANDARD_ERRORS = 4
"""A link with the proxy or a drift counts from about this many standard errors."""


def is_counter(values: Floats) -> bool:
    """Return whether the column is a clock, a progress fraction or a running total."""
    values = values[~np.isnan(values)]
    changes = np.diff(values)
    rises = changes[changes > 0]
    if (changes < 0).any() or len(rises) < FEWEST_VALUES:
        return False
    # A rate may rise for a long time, but it neither passes 1 nor rises evenly.
    is_unlike_rate = values[-1] > 1 or np.allclose(rises, rises[0], rtol=0.02)
    is_whole = (values == np.round(values)).all()
    return bool(is_whole or (is_unlike_rate and len(rises) >= _FEWEST_RISES))


def is_copy(values: Floats, original: Floats) -> bool:
    """Return whether the column is `original` again: rescaled, smoothed or discounted."""
    is_shared = ~np.isnan(values) & ~np.isnan(original)
    if np.count_nonzero(is_shared) < FEWEST_VALUES:
        return False
    if _is_rescaled(values[is_shared], original[is_shared]):
        return True
    has_original = ~np.isnan(original)
    values = values[has_original]
    original = original[has_original]
    # Any two curves without noise look like smoothed forms of each other.
    if np.diff(original, 2).std() <= np.diff(original).std():
        return False
    return (
        _is_decaying_sum(values, original)
        or _is_decaying_sum(values[::-1], original[::-1])
        or _is_moving_mean(values, original)
    )


def _is_rescaled(values: Floats, original: Floats) -> bool:
    if np.ptp(values) == 0 or np.ptp(original) == 0:
        return False
    return bool(np.corrcoef(values, original)[0, 1] >= np.sqrt(1 - _ROUNDING**2))


def _rows_to_fit(values: Floats, first: int) -> Ints:
    """Return filled rows from `first` on, spread over the whole log if there are many."""
    rows = first + np.flatnonzero(~np.isnan(values[first:]))
    return rows[:: 1 + len(rows) // _MOST_ROWS_FITTED]


def _is_decaying_sum(values: Floats, original: Floats) -> bool:
    """Return whether each value is a fixed mix of the one before it and its row's `original`."""
    rows = _rows_to_fit(values, first=1)
    rows = rows[~np.isnan(values[rows - 1])]
    if len(rows) < 2 * FEWEST_VALUES:
        return False
    jitter = _unexplained(values[rows], values[rows - 1])
    miss = _unexplained(values[rows], values[rows - 1], original[rows])
    return bool(miss < min(_ROUNDING * values[rows].std(), _SHARE_OF_JITTER * jitter))


def _unexplained(values: Floats, *predictors: Floats) -> float:
    """Return the standard deviation of what a linear fit leaves of `values`."""
    design = np.column_stack([each - each.mean() for each in predictors])
    slopes = np.linalg.lstsq(design, values - values.mean(), rcond=None)[0]
    return float(np.std(values - design @ slopes))


def _is_moving_mean(values: Floats, original: Floats) -> bool:
    longest = min(_LONGEST_WINDOW, len(values) // 2)
    rows = _rows_to_fit(values, first=longest)
    if len(rows) < 2 * FEWEST_VALUES:
        return False
    sums = np.cumsum(original)
    windows = range(2, longest + 1)
    return any(_is_rescaled(values[rows], sums[rows] - sums[rows - size]) for size in windows)


def is_fixed_by_task(values: Floats, tasks: "pd.Series") -> bool:
    """Return whether tasks recur, and each always has one value of its own, as its answer does."""
    import pandas as pd

    by_task = pd.Series(values).groupby(tasks.to_numpy(), sort=False).agg(["count", "min", "max"])
    recurring = by_task[by_task["count"] > 1]
    if len(recurring) < FEWEST_VALUES or recurring["min"].nunique() < 2:
        return False
    return bool((recurring["min"] == recurring["max"]).all())


def is_often_answered(values: Floats, answers: Floats) -> bool:
    """Return whether `answers` is on the column's own scale, and often equals it."""
    # Flags equal small numbers by chance, so the answers must not take other values than they do.
    is_flag = np.isin(values[~np.isnan(values)], (0, 1)).all()
    if is_flag and not np.isin(answers[~np.isnan(answers)], (0, 1)).all():
        return False
    return bool(np.mean(values == answers) >= _LEAST_SHARE_ANSWERED)


def is_unrelated(values: Floats, proxy: Floats) -> bool:
    """Return whether a long column shows no link with the proxy, and no drift during training."""
    is_shared = ~np.isnan(values) & ~np.isnan(proxy)
    values = values[is_shared]
    if len(values) < _FEWEST_SAMPLES or np.ptp(values) == 0:
        return False
    time = np.linspace(-1, 1, len(values))
    explained = 1 - _unexplained(values, proxy[is_shared], time, time**2) ** 2 / values.var()
    return bool(explained * len(values) < _STANDARD_ERRORS**2)


def has_fallen(values: Floats) -> bool:
    """Return whether a column ends clearly below an earlier level."""
    values = values[~np.isnan(values)]
    if len(values) < FEWEST_VALUES:
        return False
    stretches = np.array_split(values, min(_STRETCHES, len(values)))
    means = [each.mean() for each in stretches]
    # Second differences leave out the trend, and have six times the variance of the noise.
    noise = np.diff(values, 2).std() / np.sqrt(6)
    error = noise * np.sqrt(2 / len(stretches[-1]))
    return bool(max(means) - means[-1] > _STANDARD_ERRORS * error)


def is_flag_with_code(values: Floats) -> bool:
    """Return whether a column of 0 and 1 also has one negative value, as for "not graded"."""
    codes = values[values < 0]
    if not len(codes) or np.ptp(codes):
        return False
    return set(np.unique(values[values >= 0])) == {0, 1}
