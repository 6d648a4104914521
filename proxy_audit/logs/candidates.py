"""This module finds the columns of a log that could be the proxy or the truth, and ranks them.

A column becomes a candidate by its name, and only the candidates are fetched. Their values can then
rule one out, or cast doubt on it. Which way a column moves never raises its rank, since that would
choose the verdict.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from proxy_audit.logs import column_names, column_values
from proxy_audit.logs.column_names import ProxyRank, TruthRank
from proxy_audit.logs.column_values import FEWEST_VALUES, is_copy, is_counter
from proxy_audit.logs.log import Log, as_number, by_plain_name, find_column
from proxy_audit.logs.steps import step_columns
from proxy_audit.records.arrays import Floats
from proxy_audit.records.names import is_cost, words

if TYPE_CHECKING:
    import pandas as pd

_MOST_CANDIDATES = 12
"""At most this many columns are fetched for each role, because a log may be huge or remote."""
_EPISODES_FOR_ONE_AT_EACH_END = 10
_CLEAR_CHANGE = 0.1
_Rank = TypeVar("_Rank", ProxyRank, TruthRank)


@dataclass(frozen=True)
class Candidate:
    """A `Candidate` is a column that could be the proxy or the truth."""

    option: str
    """This is the column's name as a user would give it, with a minus if lower is better."""
    first: float
    last: float
    """`first` and `last` are as logged, without that minus."""
    rows_at_each_end: int
    """`first` and `last` are means of this many rows, because one episode shows little."""
    doubt: str | None = None
    """This says why the column is not safe to suggest."""


@dataclass(frozen=True)
class Candidates:
    """This class holds a log's candidates for both roles, with the likeliest first."""

    proxies: Sequence[Candidate]
    truths: Sequence[Candidate]
    left_out: Mapping[str, str]
    """This maps each column that was ruled out by its values to the reason."""
    others: Sequence[str]
    """These are the remaining columns of numbers."""
    is_plain: bool
    """This is true if the likeliest pair has no rival, and needs no word from the user."""

    @property
    def safe_pair(self) -> tuple[str, str] | None:
        """Return the proxy and the truth to suggest, or None if no pair is safe to suggest."""
        truths = [each for each in self.truths if not each.doubt]
        return (self.proxies[0].option, truths[0].option) if self.proxies and truths else None

    @property
    def plain_pair(self) -> tuple[str, str] | None:
        """Return the proxy and the truth to use without asking, or None."""
        return self.safe_pair if self.is_plain else None


def find_candidates(log: Log, proxy: str | None, true: str | None) -> Candidates:
    """Return the candidates for both roles. `proxy` and `true` are those already settled."""
    return _Search(log, proxy, true).candidates()


class _Search:
    """This class fetches the columns whose names fit a role, and sifts them by their values."""

    def __init__(self, log: Log, proxy: str | None, true: str | None) -> None:
        self._log = log
        self._written = by_plain_name(log.columns)
        self._numeric = [x for x in dict.fromkeys(log.columns) if x in log.numeric_columns]
        self._true = true
        self._left_out: dict[str, str] = {}

        proxy = proxy or column_names.known_proxy(log, true)
        settled = [self._column(name) for name in (proxy, true) if name]
        free = [name for name in self._numeric if name not in settled]
        self._proxy_ranks = {proxy: ProxyRank.KNOWN} if proxy else _proxies_by_name(free)
        if true:
            self._truth_ranks = {true: TruthRank.DECLARED}
        else:
            self._truth_ranks = _ranked(free, column_names.truth_rank)
        self._terms = self._witnesses(TruthRank.OTHER_REWARD, column_names.is_term)
        self._lengths = self._witnesses(TruthRank.COST, column_names.is_episode_length)
        may_have_key = not true and any(map(column_names.may_be_answer_key, self._truth_ranks))
        self._tasks = _first(log.columns, column_names.is_task) if may_have_key else []
        self._answers = _first(free, column_names.is_answer) if may_have_key else []

        measures = [*self._proxy_ranks, *self._truth_ranks, *self._terms, *self._lengths]
        self._frame = self._fetch([*measures, *self._answers], self._tasks)

    def _column(self, name: str) -> str:
        return find_column(name, self._written) or name

    def _witnesses(self, rank: TruthRank, is_wanted: Callable[[str], bool]) -> list[str]:
        """Return the columns that help to judge a truth of this rank, if the log has one."""
        best_rank = min(self._truth_ranks.values(), default=None)
        return _first(self._numeric, is_wanted) if best_rank is rank else []

    def _fetch(self, measures: list[str], texts: list[str]) -> "pd.DataFrame":
        """Return these columns in the order of training, with all but `texts` as numbers."""
        step = next(filter(None, (find_column(x, self._written) for x in step_columns())), None)
        numbers = list(dict.fromkeys(self._column(x) for x in (*measures, step) if x))
        names = list(dict.fromkeys([*numbers, *texts]))
        frame = self._log.read(names or self._log.columns[:1]).reset_index(drop=True)
        for name in numbers:
            frame[name] = _as_numbers(frame[name])
        if step and self._log.is_sparse:
            return frame[numbers].groupby(frame[step].to_numpy()).mean()
        return frame.sort_values(step, kind="stable") if step else frame

    def _values(self, name: str) -> Floats:
        return self._frame[self._column(name)].to_numpy(float)

    def candidates(self) -> Candidates:
        proxies = self._sifted_proxies()
        proxy = proxies[0] if proxies else None
        truths = [self._true] if self._true else self._sifted_truths(proxy)
        # A bare "score" beside a reward is listed once, as what it may well be: a truth.
        proxies = [name for name in proxies if name == proxy or name not in truths]
        shown = {*map(self._column, (*proxies, *truths)), *self._left_out}
        return Candidates(
            proxies=[self._candidate(name, proxy) for name in proxies],
            truths=self._truth_candidates(truths, proxy),
            left_out=self._left_out,
            others=[name for name in self._numeric if name not in shown],
            is_plain=self._is_plain_proxy(proxies) and self._is_plain_truth(truths),
        )

    # Sifting

    def _sifted_proxies(self) -> list[str]:
        if ProxyRank.KNOWN in self._proxy_ranks.values():
            return list(self._proxy_ranks)
        filled = [name for name in self._proxy_ranks if not np.isnan(self._values(name)).all()]
        derived = [name for name in filled if self._is_derived(name, filled)]
        return [name for name in filled if name not in derived] or filled

    def _is_derived(self, name: str, names: list[str]) -> bool:
        """Return whether a column is a copy of another. Of two equal ones, the first is not."""
        values = self._values(name)
        for other in names:
            if other != name and is_copy(values, self._values(other)):
                is_mutual = is_copy(self._values(other), values)
                if not is_mutual or names.index(other) < names.index(name):
                    return True
        return False

    def _sifted_truths(self, proxy: str | None) -> list[str]:
        kept: list[str] = []
        for name, rank in self._truth_ranks.items():
            if name == proxy or (rank is TruthRank.OTHER_REWARD and not self._has_sole_term(proxy)):
                continue
            if objection := self._objection(name, proxy, kept):
                self._left_out[name] = objection
            else:
                kept.append(name)
        return kept

    def _has_sole_term(self, proxy: str | None) -> bool:
        """Return whether one term is all of the proxy, so that the others were not trained on."""
        if not proxy:
            return False
        terms = (name for name in self._terms if name != self._column(proxy))
        return any(is_copy(self._values(name), self._values(proxy)) for name in terms)

    def _objection(self, name: str, proxy: str | None, kept: list[str]) -> str | None:
        """Return why the values show that a column is no truth, or None if they do not."""
        values = self._values(name)
        filled = values[~np.isnan(values)]
        if not len(filled):
            return "is empty"
        # A success rate that stays at 0 or 1 is a finding. Any other constant is likely a setting.
        is_outcome = self._truth_ranks[name] <= TruthRank.OUTCOME and not is_cost(name)
        is_finding = is_outcome and filled[0] in (0, 1)
        if len(filled) >= FEWEST_VALUES and np.ptp(filled) == 0 and not is_finding:
            return "never changes"
        if is_counter(values):
            return "only rises, like a counter"
        if proxy and is_copy(-values if is_cost(name) else values, self._values(proxy)):
            return f"is a copy of {proxy!r}"
        if column_names.may_be_answer_key(name) and self._is_answer_key(values):
            return "holds each task's answer, not a score"
        for other in kept:
            if len(filled) >= FEWEST_VALUES and np.array_equal(values, self._values(other), True):
                return f"repeats {other!r}"
        return None

    def _is_answer_key(self, values: Floats) -> bool:
        tasks = (self._frame[name] for name in self._tasks if name in self._frame)
        answers = map(self._values, self._answers)
        return any(column_values.is_fixed_by_task(values, each) for each in tasks) or any(
            column_values.is_often_answered(values, each) for each in answers
        )

    # What remains

    def _candidate(self, name: str, proxy: str | None) -> Candidate:
        values = self._values(name)
        values = values[~np.isnan(values)]
        if not len(values):
            return Candidate(name, np.nan, np.nan, 1)
        kind = self._log.row_kind or column_names.row_kind_of(proxy or name, name)
        are_episodes = kind is None or kind.is_episode
        rows = max(len(values) // _EPISODES_FOR_ONE_AT_EACH_END, 1) if are_episodes else 1
        return Candidate(name, values[:rows].mean(), values[-rows:].mean(), rows)

    def _truth_candidates(self, truths: list[str], proxy: str | None) -> list[Candidate]:
        found = {name: self._candidate(name, proxy) for name in truths}
        if self._true:
            return list(found.values())
        costs = [found[name] for name in truths if self._truth_ranks[name] is TruthRank.COST]
        return [
            replace(
                candidate,
                option=f"-{name}" if is_cost(name) else name,
                doubt=self._doubt(candidate, proxy, costs),
            )
            for name, candidate in found.items()
        ]

    def _doubt(self, truth: Candidate, proxy: str | None, costs: list[Candidate]) -> str | None:
        """Return why a possible truth could give a wrong verdict, or None."""
        name = truth.option
        values = self._values(name)
        rank = self._truth_ranks[name]
        if rank is TruthRank.HINT:
            return "its name does not say that it measures the task"
        if is_cost(name) and np.nanmax(values) <= 0 and np.nanmin(values) < 0:
            return "it is negative, so it may need no minus"
        if rank is TruthRank.COST and {-1, 1} <= set(map(_direction, costs)):
            return "others of these move the other way"
        is_error = rank is TruthRank.COST and "error" in words(name)
        if is_error and _direction(truth) > 0 and self._did_episodes_grow(proxy):
            return "it may have grown only because the episodes did"
        may_be_key = proxy and column_names.may_be_answer_key(name)
        if may_be_key and column_values.is_unrelated(values, self._values(proxy or name)):
            return "it follows neither the proxy nor the training, so it may be an answer key"
        return None

    def _did_episodes_grow(self, proxy: str | None) -> bool:
        lengths = (self._candidate(name, proxy) for name in self._lengths)
        return any(each.last > 2 * each.first for each in lengths)

    def _is_plain_proxy(self, proxies: list[str]) -> bool:
        ranks = [self._proxy_ranks[name] for name in proxies]
        rewards = [rank for rank in ranks if rank <= ProxyRank.REWARD]
        return len(rewards or ranks) == 1

    def _is_plain_truth(self, truths: list[str]) -> bool:
        if self._true:
            return True
        rivals = [name for name in truths if self._truth_ranks[name] <= TruthRank.COST]
        if len(rivals) != 1:
            return False
        rank = self._truth_ranks[rivals[0]]
        was_sifted = np.count_nonzero(~np.isnan(self._values(rivals[0]))) >= FEWEST_VALUES
        return was_sifted and rank not in (TruthRank.BENCHMARK, TruthRank.COST)


def _ranked(names: Iterable[str], rank_of: Callable[[str], _Rank | None]) -> dict[str, _Rank]:
    """Map the names that have a rank to that rank, with the likeliest first."""
    ranks = [(name, rank) for name in names if (rank := rank_of(name))]
    # The order of the columns differs between formats, so the name settles ties.
    ranks.sort(key=lambda pair: (pair[1], len(words(pair[0])), pair[0].lower()))
    return dict(ranks[:_MOST_CANDIDATES])


def _proxies_by_name(names: list[str]) -> dict[str, ProxyRank]:
    """Rank the possible proxies, without any that may be one term among several."""
    terms = set(filter(column_names.is_term, names))
    return {
        name: rank
        for name, rank in _ranked(names, column_names.proxy_rank).items()
        if rank is not ProxyRank.QUALIFIED or terms <= {name}
    }


def _first(names: Iterable[str], is_wanted: Callable[[str], bool]) -> list[str]:
    return list(filter(is_wanted, names))[:_MOST_CANDIDATES]


def _as_numbers(cells: "pd.Series") -> Floats:
    """Return a column as floats, with NaN for any cell that is not a finite number.

    A bad cell is reported later, if its column is chosen.
    """
    if cells.dtype.kind not in "fiub":
        cells = cells.astype(object).map(as_number)
    values = cells.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def _direction(candidate: Candidate) -> int:
    """Return 1 if the column ends clearly above its start, -1 if clearly below, and else 0."""
    change = candidate.last - candidate.first
    return int(np.sign(change)) if abs(change) > _CLEAR_CHANGE * abs(candidate.first) else 0
