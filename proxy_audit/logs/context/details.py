"""This module picks the columns of a log that help to explain a verdict."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from proxy_audit.logs.columns.choice import ReturnColumns
from proxy_audit.logs.context.leads import lead_candidates
from proxy_audit.logs.context.schedules import is_named_like_schedule, schedules_among
from proxy_audit.logs.context.terms import Terms, matches_any, terms_among, trainer_terms
from proxy_audit.logs.log import Log, plain
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rolling import MEAN_LENGTH
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import DEFAULT_PARTS, LENGTH, MOST_PARTS, TRUNCATED, Episodes

_LENGTH_COLUMNS = {LENGTH: LENGTH, "l": LENGTH, TRUNCATED: TRUNCATED}
"""This maps the columns of episode length and truncation to their names in `Episodes.details`."""
_DEVIATION = re.compile(r".*[_/.]std")

_Numbers = dict[str, Floats]
"""This maps the names of columns to their values."""


@dataclass(frozen=True)
class Context:
    """A `Context` is what else a log shows, beside its episodes. It never changes a verdict."""

    schedules: tuple[str, ...] = ()
    """These columns look like a curriculum or an annealed weight."""
    terms: Terms = field(default_factory=Terms)
    series: _Numbers = field(default_factory=dict)
    """These other columns may have moved with a fall. They are sorted by their rows' steps."""
    log: Log | None = None
    """The columns come from this log, which can fetch more of them."""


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
        self._terms: Terms | None = None
        numeric = [name for name in log.columns if name in log.numeric_columns]
        self._trainer_terms = []
        if options.parts == DEFAULT_PARTS:
            self._trainer_terms = trainer_terms(log.columns, self._proxy)[: 2 * MOST_PARTS]
        self._schedules = [
            x for x in numeric if is_named_like_schedule(x) and not self._is_named_as_part(x)
        ]
        self._names_with_other_roles = {
            plain(name).removeprefix("-") for name in (*taken, *self._schedules)
        }
        self._series = lead_candidates(self._free_columns(numeric, taken), log.source)
        self.names = [
            *_LENGTH_COLUMNS,
            *self._schedules,
            *options.parts,
            *self._trainer_terms,
            *self._series,
        ]
        """These are the names or wildcard patterns of the columns to fetch."""

    def _free_columns(self, numeric: list[str], taken: Collection[str]) -> list[str]:
        """Return the columns that are neither a return, a term, nor part of the log's layout."""
        others = {plain(name).removeprefix("-") for name in (*taken, *_LENGTH_COLUMNS)}
        if MEAN_LENGTH not in (self._proxy, self._true.removeprefix("-")):
            others.discard(MEAN_LENGTH)
        # Asking for a name that two columns share is an error, which no lead is worth.
        occurrences = Counter(map(plain, self._log.columns))
        return [
            name
            for name in numeric
            if plain(name) not in others
            and occurrences[plain(name)] == 1
            and not self._is_named_as_part(name)
        ]

    def _is_named_as_part(self, name: str) -> bool:
        if name in self._options.parts:
            return True
        is_term = plain(name) in map(plain, self._trainer_terms)
        is_matched = is_term or matches_any(name, self._options.parts)
        return is_matched and not _DEVIATION.fullmatch(plain(name))

    def is_part(self, name: str) -> bool:
        """Return whether a fetched column is one of the terms that add up to the proxy."""
        if name in _LENGTH_COLUMNS or plain(name).removeprefix("-") in self._names_with_other_roles:
            return False
        return self._is_named_as_part(name)

    def context(self, numbers: _Numbers, episodes: Episodes) -> Context:
        """Return what the other columns show. `numbers` has a value for each of `episodes`."""
        schedules = {
            name: numbers[name]
            for name in self._schedules
            if name in numbers and name not in (self._proxy, self._true)
        }
        series = {name: numbers[name] for name in self._series if name in numbers}
        if series and (np.diff(episodes.start_step) < 0).any():
            order = np.argsort(episodes.start_step, kind="stable")
            series = {name: values[order] for name, values in series.items()}
        return Context(schedules_among(schedules), self._terms_in(numbers), series, self._log)

    def details(self, numbers: _Numbers) -> _Numbers:
        """Return the episodes' lengths, their truncated flags and the proxy's parts.

        `numbers` holds each fetched column's value for each episode.
        """
        lengths = {
            _LENGTH_COLUMNS[name]: values
            for name, values in numbers.items()
            if name in _LENGTH_COLUMNS
            and name not in self._names_with_other_roles
            and not np.isnan(values).any()
        }
        return lengths | self._terms_in(numbers).columns

    def _terms_in(self, numbers: _Numbers) -> Terms:
        """Return the proxy's terms, which are worked out only once."""
        if self._terms is None:
            parts = {name: values for name, values in numbers.items() if self.is_part(name)}
            are_trainers = any(name in parts for name in self._trainer_terms)
            truth = self._truth_as_term(numbers[self._true])
            proxy = numbers[self._proxy]
            returns = Episodes(proxy, numbers[self._true], np.broadcast_to(np.nan, len(proxy)))
            self._terms = terms_among(parts, truth, returns, are_trainers)
        return self._terms

    def _truth_as_term(self, true: Floats) -> _Numbers:
        """Return the truth's column as it was logged, if it is complete and named like a term."""
        name = self._true.removeprefix("-")
        if not self._is_named_as_part(name) or np.isnan(true).any():
            return {}
        return {name: -true if self._log.is_negated(self._true) else true}
