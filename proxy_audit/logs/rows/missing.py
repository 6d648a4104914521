"""This module deals with the rows of a log that have a true return but no proxy.

Such a row is one of two things. It may be an episode whose proxy is missing, as when a judge gave
no score. Or the log may keep its series in rows of their own, which then have to be joined.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints

_LEAST_SHARE_REACHED = 0.25
"""This decides when to warn that the two returns may have been logged on different step scales.

True returns that were logged in rows of their own are joined to the proxy's nearest rows. The
warning comes if the rows that then have a true return are fewer than this share of the most
possible, which is the count of those true returns or of the proxy's rows, whichever is less.
"""

Numbers = dict[str, Floats]
"""This maps the names of columns to their values."""


@dataclass(frozen=True)
class Rows:
    """This class holds some of a log's rows, in the order in which they are to be analysed."""

    index: Ints | slice
    """This picks the rows out of the log. A slice takes them all, and copies nothing."""
    numbers: Numbers
    is_proxy_filled: Flags | None = None
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProxyFiller:
    """This class gives a proxy to each row that has a true return."""

    proxy: str
    true: str
    never_filled: Collection[str]
    """These columns describe the true return or the row itself, so no other row can stand in."""

    def filled(self, rows: Rows, steps: Floats, lacks_proxy: Flags) -> Rows:
        """Fill in the proxy, and what is logged with it, in the rows that `lacks_proxy` flags."""
        if not lacks_proxy.any():
            return rows
        has_proxy = ~np.isnan(rows.numbers[self.proxy])
        numbers = dict(rows.numbers)
        for name in numbers.keys() - {self.true, *self.never_filled}:
            numbers[name] = _filled_in(numbers[name], steps, has_proxy, lacks_proxy)
        warning = (
            f"Rows with a true return but no {self.proxy!r} were given the mean proxy of the "
            f"nearest step: {np.count_nonzero(lacks_proxy):,}."
        )
        return Rows(rows.index, numbers, lacks_proxy, (warning,))

    def joined(self, rows: Rows, steps: Floats, tasks: Ints | None) -> Rows:
        """Return rows that all have a proxy, given rows that are sorted by step and then by task.

        An episode whose proxy is missing is kept. A value that was logged in a row of its own is
        moved to the nearest row with a proxy. If tasks recur, a true return moves only to a row of
        its own task and step.
        """
        has_proxy = ~np.isnan(rows.numbers[self.proxy])
        has_true = ~np.isnan(rows.numbers[self.true])
        is_apart = has_true & ~has_proxy
        places = steps
        if share_their_rows(has_proxy, has_true):
            lacks_proxy = is_apart
        elif tasks is None:
            lacks_proxy = np.zeros(len(steps), bool)
        else:
            is_new_cell = (steps[1:] != steps[:-1]) | (tasks[1:] != tasks[:-1])
            cells = np.append(0, np.cumsum(is_new_cell))
            lacks_proxy = is_apart & (np.bincount(cells, has_proxy)[cells] == 0)
            places = cells.astype(float)
        rows = self.filled(rows, steps, lacks_proxy)
        is_kept = has_proxy | lacks_proxy
        if is_kept.all():
            return rows

        numbers = {name: _joined_to_proxy(x, places, is_kept) for name, x in rows.numbers.items()}
        warnings = list(rows.warnings)
        if logged_apart := np.count_nonzero(is_apart & ~lacks_proxy):
            warnings.append(
                f"Values of {self.true!r} that were logged apart from the proxy were joined to "
                f"its nearest step: {logged_apart:,}."
            )
        labelled = np.isfinite(numbers[self.true]).sum()
        if labelled < _LEAST_SHARE_REACHED * min(logged_apart, has_proxy.sum()):
            warnings.append(
                f"They reach only {labelled:,} of the proxy's rows. Check that both series count "
                "the same kind of step."
            )
        index = np.flatnonzero(is_kept) if isinstance(rows.index, slice) else rows.index[is_kept]
        is_filled = lacks_proxy[is_kept] if lacks_proxy.any() else None
        return Rows(index, numbers, is_filled, tuple(warnings))


def share_their_rows(has_proxy: Flags, has_true: Flags) -> bool:
    """Return whether a log writes both returns in one row, and not each in a row of its own."""
    of_rarer = min(np.count_nonzero(has_proxy), np.count_nonzero(has_true))
    return bool(2 * np.count_nonzero(has_proxy & has_true) > of_rarer)


def _filled_in(values: Floats, steps: Floats, has_proxy: Flags, lacks_proxy: Flags) -> Floats:
    """Return a column whose empty cells in the rows that lack a proxy hold their step's mean.

    The mean is over the rows with a proxy, at the nearest step that has any. So it changes no
    step's mean. Dropping the rows would bias the true return, because a judge seldom fails at
    random.
    """
    import pandas as pd

    is_empty = np.isnan(values)
    is_wanted = lacks_proxy & is_empty
    is_known = has_proxy & ~is_empty
    if not (is_wanted.any() and is_known.any()):
        return values
    place, known_steps = pd.factorize(steps[is_known], sort=True)
    means = np.bincount(place, values[is_known]) / np.bincount(place)
    values = values.copy()
    values[is_wanted] = means[_nearest(known_steps, steps[is_wanted])]
    return values


def _joined_to_proxy(values: Floats, steps: Floats, has_proxy: Flags) -> Floats:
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
