"""This module describes how the values of one column are spread over a log's steps.

That tells arms and runs, which go on side by side, from tasks, which recur at each step, and from
the pieces of a training that was resumed. A cell is the rows that have one value at one step.
"""

from functools import cached_property

import numpy as np
from scipy.special import chdtr

from proxy_audit.records.arrays import Flags, Floats, Ints

_NEARLY_ALL = 0.9
_STRETCHES = 32
_RARELY = 0.001


def stretch_of(steps: Floats, count: int) -> Ints:
    """Return which of at most `count` stretches each step is in. They have equally many steps."""
    distinct, rank = np.unique(steps, return_inverse=True)
    return np.asarray(rank * min(count, len(distinct)) // len(distinct))


class Recurrence:
    """A `Recurrence` relates one column to the steps.

    `codes` numbers each row's value, and `steps` gives its step, in the order of the file. Rows in
    which either is missing, as a negative code or as NaN, are ignored.
    """

    def __init__(self, codes: Ints, steps: Floats) -> None:
        is_known = (codes >= 0) & ~np.isnan(steps)
        self._codes = codes if is_known.all() else codes[is_known]
        self._steps = steps if is_known.all() else steps[is_known]
        self.values = int(np.count_nonzero(np.bincount(self._codes)))
        """This counts the column's distinct values."""

    @cached_property
    def _cells(self) -> tuple[Ints, Ints, Ints]:
        """Return each cell's value, rank of step and count of rows, sorted by value and step."""
        import pandas as pd

        rank, distinct = pd.factorize(self._steps, sort=True)
        cells, rows = np.unique(self._codes * len(distinct) + rank, return_counts=True)
        return cells // len(distinct), cells % len(distinct), rows

    @cached_property
    def _returns_later(self) -> Flags:
        """Flag the cells, but for the last, whose value comes back at a later step."""
        value, _, _ = self._cells
        return np.asarray(value[1:] == value[:-1])

    @cached_property
    def steps(self) -> int:
        """Return the number of distinct steps."""
        return int(self._cells[1].max(initial=-1)) + 1

    @property
    def rows_per_cell(self) -> float:
        """Return the mean number of rows that one value has at one step."""
        return float(self._cells[2].mean())

    @property
    def values_per_step(self) -> float:
        """Return the mean number of distinct values that one step has."""
        return len(self._cells[0]) / max(self.steps, 1)

    @cached_property
    def _spans(self) -> tuple[Ints, Ints, Ints]:
        """Return the ranks of each value's first, middle and last step."""
        _, step, _ = self._cells
        starts = np.flatnonzero(np.append(True, ~self._returns_later))
        ends = np.append(starts[1:], len(step)) - 1
        return step[starts], step[(starts + ends) // 2], step[ends]

    @cached_property
    def is_side_by_side(self) -> bool:
        """Return whether some value's middle step comes while another value goes on."""
        if self.values < 2:
            return False
        first, middle, last = self._spans
        lasts_a_while = first < last
        begun = np.searchsorted(np.sort(first[lasts_a_while]), middle, "right")
        ended = np.searchsorted(np.sort(last[lasts_a_while]), middle, "left")
        return bool((begun - ended > lasts_a_while).any())  # A value does not count itself.

    @property
    def head_start(self) -> float:
        """Return the share of the first value's steps that come before any other value begins."""
        value, step, _ = self._cells
        first, _, _ = self._spans
        leader, follower = np.argsort(first, kind="stable")[:2]
        return float(np.mean(step[value == np.unique(value)[leader]] < first[follower]))

    @property
    def ends_together(self) -> bool:
        """Return whether all values go on to the same last step."""
        _, _, last = self._spans
        return not np.ptp(last)

    @property
    def is_laid_out(self) -> bool:
        """Return whether the values are placed more regularly than the policy's outcomes could be.

        An outcome, such as the reason why an episode ended, varies at least as much as by chance.
        """
        return self.is_in_blocks or self._has_fixed_counts or self._is_steadier_than_chance

    @property
    def _has_fixed_counts(self) -> bool:
        """Return whether values share steps, and each has as many rows at all of its steps."""
        _, _, rows = self._cells
        return self.values_per_step > 1 and not np.diff(rows)[self._returns_later].any()

    @property
    def _is_steadier_than_chance(self) -> bool:
        """Return whether the values' shares vary too little, while the same values go on."""
        value, step, rows = self._cells
        stretches = stretch_of(step.astype(float), _STRETCHES)
        counts = np.zeros((stretches.max() + 1, value.max() + 1))
        np.add.at(counts, (stretches, value), rows)
        goes_on = (counts.cumsum(axis=0) > 0) & (counts[::-1].cumsum(axis=0)[::-1] > 0)
        chi_square = 0.0
        freedom = 0
        for values in np.unique(goes_on, axis=0):
            table = counts[(goes_on == values).all(axis=1)]
            table = table[:, table.any(axis=0)]
            expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
            chi_square += ((table - expected) ** 2 / expected).sum()
            freedom += (table.shape[0] - 1) * (table.shape[1] - 1)
        return freedom > 1 and bool(chdtr(freedom, chi_square) < _RARELY)

    @property
    def is_balanced(self) -> bool:
        """Return whether nearly every step has every value, each in the same number of rows.

        An experiment's design makes such a column, and its outcomes do not.
        """
        if self.values < 2:
            return False
        most_alike = np.bincount(self._cells[2]).max()
        return bool(most_alike >= _NEARLY_ALL * self.values * self.steps)

    @property
    def share_at_next_step(self) -> float:
        """Return the share of a step's values that are at the next step too, on average."""
        _, step, _ = self._cells
        at_next_step = np.count_nonzero(self._returns_later & (np.diff(step) == 1))
        return int(at_next_step) / max(int(np.count_nonzero(step < self.steps - 1)), 1)

    @property
    def links_all_steps(self) -> bool:
        """Return whether a chain of recurring values leads from any step to any other."""
        from scipy.sparse import coo_array, csgraph  # Few logs need this slow import.

        if self.values < 2 or self.steps < 2:
            return False
        _, step, _ = self._cells
        ends = (step[:-1][self._returns_later], step[1:][self._returns_later])
        links = coo_array((np.ones(len(ends[0]), bool), ends), (self.steps, self.steps))
        return bool(csgraph.connected_components(links, directed=False)[0] == 1)

    @cached_property
    def _changes(self) -> Flags:
        """Flag each row after which the value changes."""
        return np.asarray(self._codes[1:] != self._codes[:-1])

    @property
    def is_in_blocks(self) -> bool:
        """Return whether the file never comes back to a value once it has left it."""
        return self.values > 1 and np.count_nonzero(self._changes) == self.values - 1

    @property
    def outlasts_steps(self) -> bool:
        """Return whether the value mostly stays the same where the file goes on to another step."""
        at_new_steps = self._changes[self._steps[1:] != self._steps[:-1]]
        return bool(2 * np.count_nonzero(at_new_steps) < len(at_new_steps))

    @property
    def is_sort_key(self) -> bool:
        """Return whether the steps go back only because the file is sorted by this column."""
        goes_back = self._steps[1:] < self._steps[:-1]
        return self.is_in_blocks and bool(self._changes[goes_back].all()) and self.is_side_by_side
