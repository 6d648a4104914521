"""This module has the array types, and a base for dataclasses whose fields are table columns."""

from collections.abc import Callable, Sequence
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
        if not isinstance(rows, np.ndarray):
            return self._map(lambda name, column: column[rows])
        # `take` is faster than indexing with an array.
        indices = rows.nonzero()[0] if rows.dtype == bool else rows
        return self._map(lambda name, column: column.take(indices, 0))

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """Stack the tables' rows into one table.

        A 2-D field may have more columns in later tables, as when a reward part appears late. The
        earlier tables get zeros in those columns. Fields that are not arrays come from the last
        table.
        """

        def joined(name: str, widest: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([widened(vars(table)[name], widest) for table in tables])

        return tables[-1]._map(joined)

    def _map(self, change: Callable[[str, Any], Any]) -> Self:
        """Return a copy in which `change(name, array)` takes the place of each array."""
        table = object.__new__(type(self))  # This is faster than a frozen dataclass's `__init__`.
        fields = vars(table)
        for name, value in vars(self).items():
            fields[name] = change(name, value) if type(value) is np.ndarray else value
        return table
