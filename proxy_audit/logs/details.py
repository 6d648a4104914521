"""This module picks the columns of a log that help to explain a verdict."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from proxy_audit.logs.columns import ReturnColumns
from proxy_audit.logs.log import Log, plain
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.schedules import is_named_like_schedule, schedules_among
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import DEFAULT_PARTS, LENGTH, TRUNCATED, Episodes
from proxy_audit.records.names import words

_LENGTH_COLUMNS = {LENGTH: LENGTH, "l": LENGTH, TRUNCATED: TRUNCATED}
"""This maps the columns of episode length and truncation to their names in `Episodes.details`."""
_DEVIATION = re.compile(r".*[_/.]std")
_SUM_TOLERANCE = 1e-3
"""Parts count as adding up to the proxy if they miss it by at most this share of its std."""

_Numbers = dict[str, Floats]
"""This maps the names of columns to their values."""


@dataclass(frozen=True)
class Context:
    """A `Context` is what else a log shows, beside its episodes. It never changes a verdict."""

    schedules: tuple[str, ...] = ()
    """These columns look like a curriculum or an annealed weight."""


class DetailColumns:
    """This class knows which of a log's columns explain a verdict, and interprets their values.

    `taken` names the columns that have another role, such as the steps.
    """

    def __init__(
        self, log: Log, returns: ReturnColumns, options: TableOptions, taken: Collection[str]
    ) -> None:
        self._log = log
        self._options = options
        self._proxy = returns.proxy
        self._true = returns.true
        parts = self._part_patterns()
        schedules = [
            x for x in log.columns if x in log.numeric_columns and is_named_like_schedule(x)
        ]
        self.names = [*_LENGTH_COLUMNS, *schedules, *parts]
        """These are the names or wildcard patterns of the columns to fetch."""
        self._schedules = [name for name in schedules if not _matches_any(name, parts)]
        self._names_with_other_roles = {
            plain(name).removeprefix("-") for name in (*taken, *self._schedules)
        }

    def _part_patterns(self) -> tuple[str, ...]:
        """Return the names or wildcard patterns of the columns that hold the proxy's parts.

        By default, a proxy named "reward" also gets "rewards/*", under which TRL logs its parts.
        """
        if self._options.parts == DEFAULT_PARTS and plain(self._proxy).endswith("reward"):
            return (*DEFAULT_PARTS, f"{self._proxy}s/*", f"{self._proxy}s.*")
        return self._options.parts

    def is_part(self, name: str) -> bool:
        """Return whether a fetched column is one of the terms that add up to the proxy."""
        if name in _LENGTH_COLUMNS or plain(name).removeprefix("-") in self._names_with_other_roles:
            return False
        return name in self._options.parts or not _DEVIATION.fullmatch(name)

    def context(self, numbers: _Numbers, episodes: Episodes) -> Context:
        """Return what the other columns show. `numbers` has a value for each of `episodes`."""
        schedules = {
            name: numbers[name]
            for name in self._schedules
            if name in numbers and name not in (self._proxy, self._true)
        }
        return Context(schedules_among(schedules))

    def details(self, numbers: _Numbers) -> _Numbers:
        """Return the episodes' lengths, their truncated flags and the proxy's parts.

        `numbers` holds each fetched column's value for each episode.
        """
        filled = {name: values for name, values in numbers.items() if not np.isnan(values).any()}
        details = {}
        for name, values in numbers.items():
            is_length = name in _LENGTH_COLUMNS and name not in self._names_with_other_roles
            if self.is_part(name):
                details[name] = np.nan_to_num(values)
            elif is_length and name in filled:
                details[_LENGTH_COLUMNS[name]] = values

        parts = {name: values for name, values in details.items() if self.is_part(name)}
        if total := _total_among(parts, numbers[self._proxy]):
            del details[total]
        # The truth is a part too, if it is named like one and the other parts need it to add up.
        truth_name = self._true.removeprefix("-")
        is_named_as_part = any(fnmatchcase(truth_name, part) for part in self._options.parts)
        other_parts = [details[name] for name in details if self.is_part(name)]
        if is_named_as_part and other_parts and self._true in filled:
            as_logged = filled[self._true]
            if self._log.is_negated(self._true):
                as_logged = -as_logged
            if _add_up_to([as_logged, *other_parts], numbers[self._proxy]):
                details[truth_name] = as_logged
        return details


def _add_up_to(parts: Sequence[Floats], proxy: Floats) -> bool:
    """Return whether these columns add up to the proxy in every row, but for rounding."""
    return np.allclose(sum(parts), proxy, atol=_SUM_TOLERANCE * proxy.std())


def _total_among(parts: _Numbers, proxy: Floats) -> str | None:
    """Return the name of a "part" that is really the sum of the others, such as reward_total."""
    for name in (name for name in parts if words(name) & {"total", "sum"}):
        others = [values for other, values in parts.items() if other != name]
        if _add_up_to(others, proxy) and np.allclose(parts[name], proxy):
            return name
    return None


def _matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(plain(name), plain(pattern)) for pattern in patterns)
