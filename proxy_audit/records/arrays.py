"""Tables in memory, as dataclasses whose fields are equally long arrays."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def widened(array: NDArray[Any], like: NDArray[Any]) -> NDArray[Any]:
    """With zeros for the columns that only `like` has."""
    if array.ndim < 2 or array.shape[1] == like.shape[1]:
        return array
    return np.pad(array, [(0, 0), (0, like.shape[1] - array.shape[1])])


class Columnar:
    """Selects and joins the rows of all arrays at once. Any other field is passed on as it is."""

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, rows: Any) -> Self:
        if not isinstance(rows, np.ndarray):
            return self._map(lambda name, column: column[rows])
        indices = rows.nonzero()[0] if rows.dtype == bool else rows  # `take` is the fastest
        return self._map(lambda name, column: column.take(indices, 0))

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """A later table may have more columns in an array, as when a reward part appears late."""
        return tables[-1]._map(
            lambda name, last: np.concatenate([widened(vars(t)[name], last) for t in tables])
        )

    def _map(self, change: Callable[[str, Any], Any]) -> Self:
        table = object.__new__(type(self))
        fields = vars(self).items()
        vars(table).update({k: change(k, v) if type(v) is np.ndarray else v for k, v in fields})
        return table
