"""This module defines the table of finished episodes, from training, a log or an evaluation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proxy_audit.records.arrays import Columnar, Flags, Floats, Ints
from proxy_audit.records.reading import RowKind

LARGEST_RETURN = 1e90
"""No return may be larger than this, because the statistics take cubes, which would overflow."""
MOST_PARTS = 256
"""At most this many parts of the proxy are analysed. A part is one term of the reward's sum."""
DEFAULT_PARTS = ("reward_*",)
"""By default, `info` keys and log columns that match these patterns are parts of the proxy."""
TOO_MANY_PARTS = (
    f"Only the first {MOST_PARTS} parts of the proxy are analysed. The others count as the rest of "
    "the proxy: name fewer, or add some of them up."
)

TRUE = 0
"""This column index selects the true return in `Episodes.returns`, and in statistics of it."""
PROXY = 1
"""This column index selects the proxy return in `Episodes.returns`."""
SIGNALS = slice(2, None)
"""If the truth combines several rewards, called signals, this slice selects their columns."""
BOTH = slice(TRUE, PROXY + 1)
"""This slice selects the true return and the proxy return in `Episodes.returns`."""

LENGTH = "length"
TRUNCATED = "truncated"
DURATION = "duration"
"""This key of `Episodes.details` holds a rough guess at each episode's length.

The guess helps to predict missing true returns, and is never reported.
"""
NOT_PARTS = (LENGTH, TRUNCATED, DURATION)
"""These names in `Episodes.details` are not parts of the proxy. All the others are."""

Event = dict[str, Any]
"""An event is one line of a run's journal, the file in which the audit records what happens.

journal/events.py lists the kinds of event and their fields.
"""


class CountedEpisode(dict[str, Any]):
    """The audit has summed this episode itself, so its event needs no check as it is written."""

    __slots__ = ()


def episode_id(episode: Event) -> str:
    """Return the episode's id, in a form that no spreadsheet reads as a number, date or formula."""
    return episode.get("id") or f"env{episode['env']}_step{episode['start_step']}"


@dataclass(frozen=True)
class Episodes(Columnar):
    """This table has one row for each episode.

    NaN in `true` means that the true return was not measured. A row with NaN in both `true` and
    `proxy` is left out of the analysis.
    """

    proxy: Floats
    true: Floats
    start_step: Floats
    """This is NaN where the source does not say at which step the episode started."""
    detail_values: Floats | None = None
    detail_names: tuple[str, ...] = ()
    """These name the columns of `detail_values`: the length, truncation and the proxy's parts."""
    signals: Floats | None = None
    """If the truth combines several rewards, called signals, each has a column here.

    `true` is then only a copy of the last column. It is not the signals' combined value.
    """
    group: NDArray[Any] | None = None
    count: Floats | None = None
    """Where a true return is a mean, this is the number of episodes behind it."""
    std: Floats | None = None
    """Where a true return is a mean, this is the standard deviation of the episodes behind it."""
    end_step: Floats | None = None
    env: Ints | None = None
    number: Ints | None = None
    """This is each episode's index among the episodes that the audit has taken in, from 0."""
    row_kind: RowKind = RowKind.EPISODE
    rows_per_mean: float = 0
    """If the rows are rolling means, this counts the rows whose mean includes any one episode.

    Only rows with a true return are counted. For other kinds of row, this is 0.
    """
    budget: float = 0
    """This is the planned length of training, or 0 if that is not known.

    It counts steps, or episodes if steps are not known.
    """
    last_step: float = math.inf
    """Training cannot go past this step. It is infinite if training can be extended, as in SB3."""
    task: Ints | None = None
    """If the same tasks or seeds recur from step to step, this numbers each episode's task."""
    is_paired: bool = False
    """This is true if the user declared the pairing, so that noise is measured within tasks."""
    is_proxy_filled: Flags | None = None
    """This flags the rows whose proxy was missing, and was filled in to keep their true return."""
    traits: NDArray[Any] | None = None
    """Each entry is None, or a dict of figures on the episode's behaviour, as traits.py has."""

    @property
    def batch_step(self) -> Floats:
        """Return each episode's start step, or its end step if no start steps are known.

        Episodes that share this step are taken to have been played in one batch.
        """
        if self.end_step is not None and np.isnan(self.start_step).all():
            return self.end_step  # Some logs give only the step at which an episode ended.
        return self.start_step

    @property
    def details(self) -> dict[str, Floats]:
        values = () if self.detail_values is None else self.detail_values.T
        return dict(zip(self.detail_names, values, strict=True))

    @property
    def parts(self) -> dict[str, Floats]:
        return {name: values for name, values in self.details.items() if name not in NOT_PARTS}

    @property
    def labelled(self) -> Flags:
        """Return a flag for each row that has a true return and is not left out."""
        return ~(np.isnan(self.true) | np.isnan(self.proxy))

    @property
    def has_own_proxy(self) -> Flags:
        """Return a flag for each row whose proxy was measured, and not filled in."""
        return np.ones(len(self), bool) if self.is_proxy_filled is None else ~self.is_proxy_filled

    @property
    def returns(self) -> Floats:
        """Return a matrix whose columns are the true return, the proxy return and any signals."""
        signals = [] if self.signals is None else [self.signals]
        return np.column_stack([self.true, self.proxy, *signals])

    def with_details(self, details: Mapping[str, Floats]) -> "Episodes":
        values = np.column_stack([np.empty((len(self), 0)), *details.values()])
        return replace(self, detail_values=values, detail_names=tuple(details))

    def excluding(self, rows: Flags) -> "Episodes":
        """Return a copy in which the flagged rows are left out of the analysis."""
        proxy = np.where(rows, np.nan, self.proxy)
        true = np.where(rows, np.nan, self.true)
        return replace(self, proxy=proxy, true=true)

    @classmethod
    def from_events(cls, events: Sequence[Event], template: Event | None = None) -> "Episodes":
        """Build a table from the journal's `episode` events.

        `template` is an event whose length, parts and signals decide which columns the table gets,
        so that several batches can have the same columns. By default the columns are those of the
        first event, plus every part that any event has.
        """
        if template is None:
            all_parts = {part: 0 for event in events for part in event.get("parts", ())}
            template = events[0] | {"parts": all_parts}

        def column(name: str, default: Any = None, rows: Sequence[Event] = events) -> Floats:
            return np.array([row.get(name, default) for row in rows], float)

        details = {}
        if LENGTH in template:
            details[LENGTH] = column(LENGTH, 0)
            details[TRUNCATED] = column(TRUNCATED, 0)
        for part in list(template.get("parts", ()))[:MOST_PARTS]:
            values = column(part, 0, [event.get("parts", {}) for event in events])
            name = f"{part}_part" if part in NOT_PARTS else part
            details[name] = np.nan_to_num(values)
        missing_signals = [None] * len(template.get("signals", ()))
        episodes = cls(
            column("proxy_return"),
            column("true_return"),
            column("start_step"),
            signals=column("signals", missing_signals) if missing_signals else None,
            group=np.array([event.get("group") for event in events], object),
            count=column("count"),
            std=column("std"),
            traits=np.array([event.get("traits") for event in events], object),
        )
        return episodes.with_details(details).excluding(column("excluded", 0) > 0)
