"""This module has the array types, and a base for dataclasses whose fields are table columns."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def widened(array: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
    """Return `array` with columns of zeros added, so that it is as wide as `like`."""
    if array.ndim < 2 or array.shape[1] == like.shape[1]:
        return array
    return np.pad(array, [(0, 0), (0, like.shape[1] - array.shape[1])])


class Columnar:
    """This base class selects and joins the rows of all of a table's arrays at once.

    A field that is not an array is passed on as it is.
    """

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        """Return a table of these rows. It may share its arrays with this one."""
        if not isinstance(rows, np.ndarray):
            return self._with({name: column[rows] for name, column in self._columns()})
        # `take` is faster than indexing with an array.
        indices = rows.nonzero()[0] if rows.dtype == bool else rows
        if rows.dtype == bool and len(indices) == len(self):
            return self
        return self._with({name: column.take(indices, 0) for name, column in self._columns()})

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Stack the tables' rows into one table.

        A 2-D field may have more columns in later tables, as when a reward part appears late. The
        earlier tables get zeros in those columns. Fields that are not arrays come from the last
        table.
        """
        if len(tables) == 1:
            return tables[0]
        joined = {
            name: np.concatenate([widened(vars(table)[name], widest) for table in tables])
            for name, widest in tables[-1]._columns()
        }
        return tables[-1]._with(joined)

    def _columns(self) -> list[tuple[str, NDArray[Any]]]:
        return [field for field in vars(self).items() if type(field[1]) is np.ndarray]

    def _with(self, columns: dict[str, NDArray[Any]]) -> Self:
        table = object.__new__(type(self))  # This is faster than a frozen dataclass's `__init__`.
        vars(table).update(vars(self), **columns)
        return table
