"""This module deals with the rows of a log that have a true return but no proxy.

Such a row is one of two things. It may be an episode whose proxy is missing, as when a judge gave
no score. Or the log may keep its series in rows of their own, which then have to be joined.
"""

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints


def have_series_in_one_row(has_proxy: Flags, has_true: Flags) -> bool:
    """Return whether a log writes both returns in one row, and not each in a row of its own."""
    of_rarer = min(np.count_nonzero(has_proxy), np.count_nonzero(has_true))
    return bool(2 * np.count_nonzero(has_proxy & has_true) > of_rarer)


def filled_in(values: Floats, steps: Floats, has_proxy: Flags, lacks_proxy: Flags) -> Floats:
    """Return a column whose empty cells in the rows that lack a proxy hold their step's mean.

    The mean is over the rows with a proxy, at the nearest step that has any. So it changes no
    step's mean. Dropping the rows would bias the true return, because a judge seldom fails at
    random.
    """
    is_empty = np.isnan(values)
    is_wanted = lacks_proxy & is_empty
    is_known = has_proxy & ~is_empty
    if not (is_wanted.any() and is_known.any()):
        return values
    known_steps, place = np.unique(steps[is_known], return_inverse=True)
    means = np.bincount(place, values[is_known]) / np.bincount(place)
    values = values.copy()
    values[is_wanted] = means[_nearest(known_steps, steps[is_wanted])]
    return values


def joined_to_proxy(values: Floats, steps: Floats, has_proxy: Flags) -> Floats:
    """Return a column's value for each row that has a proxy. The rows must be sorted by step.

    A value in a row with no proxy goes to the nearest row that has one, unless that is far away. A
    row that receives several values gets their mean. A row that has a value of its own keeps it.
    """
    own = values[has_proxy]
    is_apart = ~has_proxy & ~np.isnan(values)
    if not is_apart.any():
        return own
    proxy_steps = steps[has_proxy]
    values = values[is_apart]
    steps = steps[is_apart]
    nearest_steps = proxy_steps[_nearest(proxy_steps, steps)]

    # Several values of one step are shared out in turn among the proxy's rows at the nearest step.
    first = np.searchsorted(proxy_steps, nearest_steps, "left")
    end = np.searchsorted(proxy_steps, nearest_steps, "right")
    turns = np.arange(len(steps)) - np.searchsorted(steps, steps)
    targets = first + turns % (end - first)

    widest_gap = np.diff(proxy_steps).max(initial=0)
    is_near = np.abs(nearest_steps - steps) <= widest_gap
    sums = np.bincount(targets[is_near], values[is_near], len(own))
    counts = np.bincount(targets[is_near], minlength=len(own))
    means = sums / np.where(counts, counts, np.nan)
    return np.where(np.isnan(own), means, own)


def _nearest(known: Floats, steps: Floats) -> Ints:
    """Return the index in the sorted array `known` of the value nearest to each of `steps`."""
    after = np.searchsorted(known, steps).clip(max=len(known) - 1)
    before = (after - 1).clip(min=0)
    return np.where(steps - known[before] <= known[after] - steps, before, after)
