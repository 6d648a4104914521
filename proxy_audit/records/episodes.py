"""Finished episodes: one at a time as the journal holds them, and in columns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_RETURN = 1e90
"""Cubes of anything larger would overflow."""

Record = dict[str, Any]
"""One line of the journal. docs/formats.md lists the kinds."""


@dataclass(frozen=True)
class Episodes:
    """Consecutive episodes in the monitor's order. NaN in `true` marks one that is not weighed."""

    proxy: NDArray[np.float64]
    true: NDArray[np.float64]
    start_step: NDArray[np.float64]
    """NaN where the source does not say."""

    def __len__(self) -> int:
        return len(self.proxy)

    def __getitem__(self, rows: Any) -> "Episodes":
        columns = (getattr(self, field.name) for field in fields(self))
        return Episodes(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    @property
    def labelled(self) -> NDArray[np.bool_]:
        return ~(np.isnan(self.true) | np.isnan(self.proxy))

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Episodes":
        return cls(
            np.array([record["proxy_return"] for record in records], float),
            np.array([None if "aside" in r else r["true_return"] for r in records], float),
            np.array([record["start_step"] for record in records], float),
        )
