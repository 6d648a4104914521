"""Finished episodes. Trainers, log files and fresh episodes all end up in this one form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from proxy_audit.records.arrays import Columnar, Flags, Floats, Ints
from proxy_audit.records.reading import RowKind

LARGEST_RETURN = 1e90
"""Cubes of anything larger would overflow."""
MOST_PARTS = 256
DEFAULT_PARTS = ("reward_*",)
TOO_MANY_PARTS = (
    f"Only the first {MOST_PARTS} parts of the proxy are analysed. The others count as the rest of "
    "the proxy: name fewer, or add some of them up."
)
TRUE = 0
PROXY = 1
SIGNALS = slice(2, None)
"""The columns of `Episodes.returns`, and of every statistic of them."""
BOTH = slice(TRUE, PROXY + 1)
LENGTH, TRUNCATED, DURATION = NOT_PARTS = "length", "truncated", "duration"
"""The duration is a guess at the length, good enough to predict with but not to report."""

Event = dict[str, Any]
"""One line of the journal. storage/events.py lists the kinds and their fields."""
Trainer = Literal["vector env", "TRL"]
"""In a journal's header, the adapter that fed it. SB3's and a plain loop's headers have none."""


def episode_id(episode: Event) -> str:
    """Shaped so that no spreadsheet takes it for a number, a date or a formula."""
    return episode.get("id") or f"env{episode['env']}_step{episode['start_step']}"


@dataclass(frozen=True)
class Episodes(Columnar):
    """One episode a row. NaN in `true` is no label; NaN in `proxy` too marks a row as excluded."""

    proxy: Floats
    true: Floats
    start_step: Floats
    """NaN where the source does not say."""
    detail_values: Floats | None = None
    detail_names: tuple[str, ...] = ()
    """Whichever are known of the length, the truncated flag and the proxy's parts."""
    signals: Floats | None = None
    """A column for each signal of an objective. `true` is then the last of them."""
    group: NDArray[Any] | None = None
    count: Floats | None = None
    std: Floats | None = None
    """Where a true return is a mean: how many episodes lie behind it, and their deviation."""
    end_step: Floats | None = None
    env: Ints | None = None
    number: Ints | None = None
    """Each episode's place in the audit, counted from 0."""
    row_kind: RowKind = RowKind.EPISODE
    rows_per_mean: float = 0
    """If rows are known to be rolling means, how many of them share an episode. Otherwise 0."""
    budget: float = 0
    """The steps that training was given, or without steps the episodes. 0 if it is not known."""
    last_step: float = math.inf
    """Where training ends for good, if that is known. SB3's may go on in another `learn()`."""

    @property
    def batch_step(self) -> Floats:
        """Equal for episodes that were played together. A log may give only their last step."""
        known = self.end_step is None or not np.isnan(self.start_step).all()
        return self.start_step if known else self.end_step  # type: ignore[return-value]

    @property
    def details(self) -> dict[str, Floats]:
        values = () if self.detail_values is None else self.detail_values.T
        return dict(zip(self.detail_names, values, strict=True))

    @property
    def parts(self) -> dict[str, Floats]:
        return {name: values for name, values in self.details.items() if name not in NOT_PARTS}

    @property
    def labelled(self) -> Flags:
        return ~(np.isnan(self.true) | np.isnan(self.proxy))

    @property
    def returns(self) -> Floats:
        signals = [] if self.signals is None else [self.signals]
        return np.column_stack([self.true, self.proxy, *signals])

    def with_details(self, details: Mapping[str, Floats]) -> "Episodes":
        values = np.column_stack([np.empty((len(self), 0)), *details.values()])
        return replace(self, detail_values=values, detail_names=tuple(details))

    def excluding(self, rows: Flags) -> "Episodes":
        proxy, true = (np.where(rows, np.nan, column) for column in (self.proxy, self.true))
        return replace(self, proxy=proxy, true=true)

    @classmethod
    def from_events(cls, events: Sequence[Event], template: Event | None = None) -> "Episodes":
        """With the details and signals that the `template` event has, so that batches match.

        By default those are the first event's, and every part that any event has.
        """
        if template is None:
            template = events[0] | {"parts": {k: 0 for e in events for k in e.get("parts", ())}}

        def column(name: str, default: Any = None, rows: Sequence[Event] = events) -> Floats:
            return np.array(list(map(dict.get, rows, repeat(name), repeat(default))), float)

        details = {name: column(name, 0) for name in (LENGTH, TRUNCATED) if LENGTH in template}
        for part in list(template.get("parts", ()))[:MOST_PARTS]:
            values = column(part, 0, [event.get("parts", {}) for event in events])
            details[f"{part}_part" if part in NOT_PARTS else part] = np.nan_to_num(values)
        signals = [None] * len(template.get("signals", ()))
        episodes = cls(
            column("proxy_return"),
            column("true_return"),
            column("start_step"),
            signals=column("signals", signals) if signals else None,
            group=np.array([event.get("group") for event in events], object),
            count=column("count"),
            std=column("std"),
        )
        return episodes.with_details(details).excluding(column("excluded", 0) > 0)
