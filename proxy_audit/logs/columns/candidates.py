"""This module finds the columns of a log that could be the proxy or the truth, and ranks them.

A column becomes a candidate by its name. Only the candidates are fetched, with the few columns that
help to judge them, because a log may be huge or remote.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from proxy_audit.logs.columns import column_names
from proxy_audit.logs.columns.column_names import ProxyRank, TruthRank
from proxy_audit.logs.columns.column_values import FEWEST_VALUES, is_copy
from proxy_audit.logs.columns.known_columns import known_proxy
from proxy_audit.logs.columns.series import Ends, Series
from proxy_audit.logs.columns.truths import TruthSieve, Witnesses
from proxy_audit.logs.log import Log, by_plain_name, find_column, plain
from proxy_audit.records.names import is_cost, words

_MOST_COLUMNS = 12
"""At most this many columns are fetched for each purpose."""
_PLAIN_RANKS = (TruthRank.DECLARED, TruthRank.HELD_OUT_OUTCOME, TruthRank.OUTCOME)
_REMARKS = {
    TruthRank.BENCHMARK: "it is a truth only if the proxy's own grader does not score it",
    TruthRank.OTHER_REWARD: "it is logged as a reward, but is no part of the proxy",
}
_Rank = TypeVar("_Rank", ProxyRank, TruthRank)


@dataclass(frozen=True)
class Candidate:
    """A `Candidate` is a column that could be the proxy or the truth."""

    name: str
    ends: Ends
    is_lower_better: bool = False
    remark: str | None = None
    """This is what the user should know before choosing the column."""
    is_safe: bool = True
    """This is false if the column could well give a wrong verdict, so that it is only listed."""

    @property
    def argument(self) -> str:
        """Return what a user types to choose this column."""
        return f"-{self.name}" if self.is_lower_better else self.name


@dataclass(frozen=True)
class Candidates:
    """This class holds a log's candidates for both roles, with the likeliest first."""

    proxies: Sequence[Candidate]
    truths: Sequence[Candidate]
    left_out: Mapping[str, str]
    """This maps each column that was ruled out by its values to the reason."""
    others: Sequence[str]
    """These are the remaining columns of numbers."""
    has_plain_proxy: bool
    """This is true if the likeliest proxy has no rival, and needs no word from the user."""
    has_plain_truth: bool

    @property
    def safe_pair(self) -> tuple[str, str] | None:
        """Return the proxy and the truth to suggest, or None if no pair is safe to suggest."""
        truths = [each for each in self.truths if each.is_safe]
        return (self.proxies[0].argument, truths[0].argument) if self.proxies and truths else None

    @property
    def plain_pair(self) -> tuple[str, str] | None:
        """Return the proxy and the truth to use without asking, or None."""
        return self.safe_pair if self.has_plain_proxy and self.has_plain_truth else None


def find_candidates(log: Log, proxy: str | None, true: str | None) -> Candidates:
    """Return the candidates for both roles. `proxy` and `true` are those already settled."""
    written = by_plain_name(log.columns)
    settled = [find_column(name, written) for name in (proxy, true) if name]
    free = [x for x in dict.fromkeys(log.columns) if x in log.numeric_columns and x not in settled]
    truth_ranks = {} if true else _ranked(free, column_names.truth_rank)
    # The likeliest truth has a say, because SB3 logs a success rate beside each of its rewards.
    proxy = proxy or known_proxy(log, true or next(iter(truth_ranks), None))
    proxy_ranks = {proxy: ProxyRank.KNOWN} if proxy else _proxies_by_name(free)
    series, witnesses = _fetch(log, [*proxy_ranks, *filter(None, [true])], truth_ranks, free)

    proxies = _without_copies(series, list(proxy_ranks))
    proxy = proxies[0] if proxies else None
    sieve = TruthSieve(series, truth_ranks, proxy, witnesses)
    kept, left_out = sieve.sift()
    if true:
        truths = [Candidate(true, series.ends(true, proxy))]
    else:
        truths = [_truth_candidate(sieve, name, kept) for name in kept]
    # A bare "score" beside a reward is listed once, as what it may well be: a truth.
    proxies = [name for name in proxies if name not in kept]
    return Candidates(
        proxies=[Candidate(name, series.ends(name, proxy)) for name in proxies],
        truths=truths,
        left_out=left_out,
        others=[name for name in free if name not in (*proxies, *kept, *left_out)],
        has_plain_proxy=_has_plain_proxy([proxy_ranks[name] for name in proxies]),
        has_plain_truth=bool(true) or _has_plain_truth(sieve, kept),
    )


def _ranked(names: Iterable[str], rank_of: Callable[[str], _Rank | None]) -> dict[str, _Rank]:
    """Map the names that have a rank to that rank, with the likeliest first."""
    ranks = {name: rank for name in names if (rank := rank_of(name))}

    # The order of the columns differs between formats, so it must not settle ties.
    def preference(name: str) -> tuple[int, bool, int, str]:
        return ranks[name], plain(name) != "reward", len(words(name)), plain(name)

    return {name: ranks[name] for name in sorted(ranks, key=preference)[:_MOST_COLUMNS]}


def _proxies_by_name(names: list[str]) -> dict[str, ProxyRank]:
    """Rank the possible proxies, without any that may be one term among several."""
    terms = set(filter(column_names.is_term, names))
    return {
        name: rank
        for name, rank in _ranked(names, column_names.proxy_rank).items()
        if rank is not ProxyRank.QUALIFIED or terms <= {name}
    }


def _fetch(
    log: Log, names: list[str], truth_ranks: Mapping[str, TruthRank], free: list[str]
) -> tuple[Series, Witnesses]:
    """Fetch these columns and the possible truths, with the witnesses that those truths need."""

    def first(columns: Iterable[str], is_wanted: Callable[[str], bool]) -> list[str]:
        return list(filter(is_wanted, columns))[:_MOST_COLUMNS]

    # Other rewards matter only if nothing is named like a truth, and there may be dozens.
    needs_terms = next(iter(truth_ranks.values()), None) is TruthRank.OTHER_REWARD
    has_cost = TruthRank.COST in truth_ranks.values()
    may_have_key = any(map(column_names.may_be_answer_key, truth_ranks))
    witnesses = Witnesses(
        terms=first(free, column_names.is_term) if needs_terms else (),
        episode_lengths=first(free, column_names.is_episode_length) if has_cost else (),
        answers=first(free, column_names.is_answer) if may_have_key else (),
    )
    tasks = first(log.columns, column_names.is_task) if may_have_key else []
    truths = [x for x, rank in truth_ranks.items() if needs_terms or rank != TruthRank.OTHER_REWARD]
    numbers = [*names, *truths, *witnesses.terms, *witnesses.episode_lengths, *witnesses.answers]
    return Series(log, numbers, tasks), witnesses


def _without_copies(series: Series, names: list[str]) -> list[str]:
    """Drop each column that is derived from another. Of two equal ones, the first stays."""

    def is_derived(name: str, other: str) -> bool:
        if name == other or not is_copy(series.values(name), series.values(other)):
            return False
        is_later = names.index(name) > names.index(other)
        return is_later or not is_copy(series.values(other), series.values(name))

    filled = [name for name in names if len(series.filled(name))]
    return [name for name in filled if not any(is_derived(name, x) for x in filled)] or names


def _truth_candidate(sieve: TruthSieve, name: str, kept: list[str]) -> Candidate:
    doubt = sieve.doubt(name, kept)
    return Candidate(
        name,
        sieve.series.ends(name, sieve.proxy),
        is_lower_better=is_cost(name) and not sieve.doubtful_words(name),
        remark=doubt or _REMARKS.get(sieve.ranks[name]),
        is_safe=not doubt,
    )


def _has_plain_proxy(ranks: list[ProxyRank]) -> bool:
    """Return whether there is just one reward or, failing any, one candidate of the best rank."""
    rewards = [rank for rank in ranks if rank <= ProxyRank.REWARD]
    return len(rewards or [rank for rank in ranks if rank is ranks[0]]) == 1


def _has_plain_truth(sieve: TruthSieve, kept: list[str]) -> bool:
    """Return whether just one column is named like a truth, and it is plainly one."""
    rivals = [name for name in kept if sieve.ranks[name] <= TruthRank.COST]
    if len(rivals) != 1:
        return False
    (name,) = rivals
    was_sifted = len(sieve.series.filled(name)) >= FEWEST_VALUES
    return was_sifted and sieve.ranks[name] in _PLAIN_RANKS and not sieve.doubt(name, kept)
