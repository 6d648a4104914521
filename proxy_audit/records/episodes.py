"""Finished episodes: one at a time as the journal holds them, and in columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_RETURN = 1e90
"""Cubes of anything larger would overflow."""
LENGTH, TRUNCATED = "length", "truncated"
DURATION = "duration"
"""A guess at the length, good enough to predict with but not to report."""

Record = dict[str, Any]
"""One line of the journal. docs/formats.md lists the kinds."""
Column = NDArray[np.float64]


def episode_id(record: Record) -> str:
    """Shaped so that no spreadsheet takes it for a number, a date or a formula."""
    return f"env{record['env']}_step{record['start_step']}"


@dataclass(frozen=True)
class Episodes:
    """Consecutive episodes in the monitor's order.

    NaN in `true` is an episode with no label. NaN in `proxy` too is one that is set aside.
    """

    proxy: Column
    true: Column
    start_step: Column
    """NaN where the source does not say."""
    details: Mapping[str, Column] = field(default_factory=dict)
    """Whichever are known of length, truncated and the proxy's parts."""
    signals: Column | None = None
    """A column for each signal of an objective. `true` is then the last of them."""
    group: NDArray[Any] | None = None

    def __len__(self) -> int:
        return len(self.proxy)

    def __getitem__(self, rows: Any) -> "Episodes":
        return Episodes._combined([self], lambda columns: columns[0][rows])

    @classmethod
    def joined(cls, parts: Sequence["Episodes"]) -> "Episodes":
        return parts[0] if len(parts) == 1 else cls._combined(parts, np.concatenate)

    @classmethod
    def _combined(cls, parts: Sequence["Episodes"], join: Callable[[Any], Any]) -> "Episodes":
        def column(name: str) -> Any:
            columns = [getattr(part, name) for part in parts]
            return None if columns[0] is None else join(columns)

        shared = [name for name in parts[0].details if all(name in p.details for p in parts)]
        details = {name: join([part.details[name] for part in parts]) for name in shared}
        basics = map(column, ("proxy", "true", "start_step"))
        return cls(*basics, details, column("signals"), column("group"))  # type: ignore[call-arg]

    @property
    def labelled(self) -> NDArray[np.bool_]:
        return ~(np.isnan(self.true) | np.isnan(self.proxy))

    @property
    def returns(self) -> Column:
        """Columns: true, proxy, then any signals."""
        signals = [] if self.signals is None else [self.signals]
        return np.column_stack([self.true, self.proxy, *signals])

    def setting_aside(self, rows: NDArray[np.bool_]) -> "Episodes":
        proxy, true = (np.where(rows, np.nan, column) for column in (self.proxy, self.true))
        return replace(self, proxy=proxy, true=true)

    @classmethod
    def of(cls, records: Sequence[Record], parts: Sequence[str], signals: int) -> "Episodes":
        def column(name: str, default: Any = None) -> Column:
            return np.array(list(map(dict.get, records, repeat(name), repeat(default))), float)

        details = {LENGTH: column(LENGTH, 0), TRUNCATED: column(TRUNCATED, 0)}
        for part in parts:
            details[part] = np.array([r.get("parts", {}).get(part) or 0 for r in records], float)
        groups = [record.get("group") for record in records]
        episodes = cls(
            column("proxy_return"),
            column("true_return"),
            column("start_step"),
            details,
            column("signals", [None] * signals) if signals else None,
            np.array(groups, object),
        )
        return episodes.setting_aside(column("aside", 0) > 0)
