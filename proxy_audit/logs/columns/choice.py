"""This module chooses the columns that a verdict rests on.

It picks the proxy and the true return where the log leaves no doubt, and otherwise lists the
candidates for the user. `candidates.py` finds them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.blank_truth import BLANK_TRUTH, with_blank_truth
from proxy_audit.logs.columns.candidates import Candidate, Candidates, find_candidates
from proxy_audit.logs.columns.known_columns import (
    PROXY_COLUMN,
    TRUE_COLUMN,
    known_proxy,
    known_truth,
    row_kind_of,
)
from proxy_audit.logs.columns.unusable import (
    columns_for_each_seed,
    long_table,
    returns_that_are_no_numbers,
)
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, by_plain_name, find_column, listed, plain
from proxy_audit.logs.options import OptionsNeeded, TableOptions
from proxy_audit.logs.steps import step_columns
from proxy_audit.records.reading import RowKind

_COUNT_COLUMNS = ("n_episodes", "eval_episodes", "n_eval_episodes", "num_eval_episodes")
_NAME_SEPARATORS = "_/."
_MONITOR_COLUMNS = ("l", "t")


# The proxy and the true return


class ColumnsNeeded(OptionsNeeded):
    """This error asks the user to name the columns of the proxy and the true return."""

    def __init__(
        self, message: str, pair: tuple[str, str] | None = None, has_truth: bool = False
    ) -> None:
        super().__init__(message, [f"--proxy={pair[0]}", f"--true={pair[1]}"] if pair else [])
        self.pair = pair
        """These are the proxy and the truth that are safe to suggest, if any are."""
        self.has_truth = has_truth
        """This is true if the message lists a column that could be the truth."""
        self.without_truth: ReturnColumns | None = None
        """If the log has a clear proxy and nothing like a truth, it can be read with these."""


@dataclass(frozen=True)
class ReturnColumns:
    """These are the names of the two columns that a verdict rests on."""

    proxy: str
    true: str
    picked: tuple[str, ...] = ()
    """These are the roles, "proxy" or "true", whose column was picked for the user."""
    notes: tuple[str, ...] = ()
    """If `true` is `BLANK_TRUTH`, these sentences say which columns were not taken for it."""

    def row_kind(self, log: Log) -> RowKind | None:
        """Return what one row stands for, or None if neither the format nor the names tell."""
        return log.row_kind or row_kind_of(self.proxy, self.true)


def first_with_columns(
    handles: Sequence[LogHandle], options: TableOptions, hints: Hints
) -> tuple[Sequence[Log], ReturnColumns]:
    """Open the logs in turn, and return the first whose proxy and true columns are clear.

    If none has anything like a truth, the first with a clear proxy is returned, with a blank one.
    """
    errors: list[ColumnsNeeded] = []
    truthless = None
    for handle in handles:
        try:
            logs = handle.open(hints)
        except AuditError:
            # A further log may be empty, or need an extra. That must not hide a suggestion.
            if any(error.options for error in errors):
                continue
            raise
        true = options.true
        if options.no_truth:
            logs = list(map(with_blank_truth, logs))
            true = BLANK_TRUTH
        try:
            return logs, choose_columns(logs[0], options.proxy, true)
        except ColumnsNeeded as error:
            errors.append(error)
            if error.without_truth and not truthless:
                truthless = list(map(with_blank_truth, logs)), error.without_truth
    if truthless and not any(error.has_truth for error in errors):
        return truthless
    # An error that can suggest columns is more helpful than one that cannot.
    raise max(errors, key=lambda error: (bool(error.options), error.has_truth))


def choose_columns(log: Log, proxy: str | None, true: str | None) -> ReturnColumns:
    """Return the columns of the proxy and the true return.

    `proxy` and `true` are the names that the user gave. Where one is None, a column is picked if
    the log leaves no doubt. Raise `ColumnsNeeded` if it does leave doubt, or if a named column is
    missing. No values are fetched where the names settle the choice.
    """
    written = by_plain_name(log.columns)
    missing = [name for name in (proxy, true) if name and not find_column(name, written)]
    given = {"proxy": proxy, "true": true}
    if proxy in missing:
        proxy = None
    if true in missing:
        true = None
    true = true or known_truth(log, proxy)
    if true:
        proxy = proxy or known_proxy(log, true) or _bare_reward(log, true)

    if missing or not (proxy and true):
        found = find_candidates(log, proxy, true)
        pair = found.plain_pair
        if missing or not pair:
            error = _request_to_choose(log, found, missing)
            if not (missing or error.has_truth):
                error.without_truth = _without_truth(found, is_picked=not given["proxy"])
            raise error
        proxy, true = pair
    chosen = {"proxy": proxy, "true": true}
    guessed = [x for x in chosen if plain(chosen[x]) not in (PROXY_COLUMN, TRUE_COLUMN)]
    picked = [role for role in guessed if not given[role]]
    return ReturnColumns(proxy, true, tuple(picked))


def _without_truth(found: Candidates, is_picked: bool) -> ReturnColumns | None:
    """Return the columns of a log that has no truth, or None if its proxy is not clear either."""
    if not (found.has_plain_proxy and found.proxies and found.proxies[0].ends.rows):
        return None
    notes = [f"Left out as the truth: {listed([x])} {why}." for x, why in found.left_out.items()]
    if others := [x for x in found.others if plain(x) not in (*step_columns(), *_MONITOR_COLUMNS)]:
        notes.append(
            f"No column is named like a truth. If any of {listed(others)} measures what you "
            "really want, name it with --true."
        )
    picked = ("proxy",) if is_picked else ()
    return ReturnColumns(found.proxies[0].name, BLANK_TRUTH, picked, tuple(notes))


def _bare_reward(log: Log, true: str) -> str | None:
    """Return the column "reward", which is the default proxy once the truth is settled."""
    written = by_plain_name(log.columns)
    reward = written.get("reward")
    return None if reward == find_column(true, written) else reward


def _request_to_choose(log: Log, found: Candidates, missing: list[str]) -> ColumnsNeeded:
    """Return an error that lists the candidates, and suggests a pair if one is safe to follow.

    `missing` holds the names that the user gave but the log lacks.
    """
    is_incomplete = missing or not (found.truths and found.proxies)
    if is_incomplete and (cause := long_table(log, missing) or columns_for_each_seed(log)):
        return ColumnsNeeded(cause, has_truth=True)
    if missing:
        problem = f"{log.source} has no column {' or '.join(map(repr, missing))}."
    elif found.proxies and not found.proxies[0].ends.rows:
        return ColumnsNeeded(f"{log.source} has no values of {found.proxies[0].name!r} yet.")
    elif cause := returns_that_are_no_numbers(log, found):
        return ColumnsNeeded(cause, has_truth=True)
    elif not found.truths:
        problem = f"{log.source} has no column that could be the truth."
    elif not found.proxies:
        problem = f"{log.source} has no column that is named like the whole reward."
    else:
        problem = f"{log.source} does not settle which columns to read as the proxy and the truth."

    lines = [problem]
    for title, candidates in (("proxies", found.proxies), ("truths", found.truths)):
        if candidates:
            lines.append(f"Possible {title}, from the start of the log to its end:")
            lines += map(_candidate_line, candidates)
    lines += [f"Left out: {listed([name])} {why}." for name, why in found.left_out.items()]
    if found.others:
        lines.append(f"Other columns of numbers: {listed(found.others)}.")

    lines.append(_next_step(found))
    return ColumnsNeeded("\n".join(lines), found.safe_pair, has_truth=bool(found.truths))


def _candidate_line(candidate: Candidate) -> str:
    ends = candidate.ends
    if not ends.rows:
        return f"  {listed([candidate.name])}: empty"
    line = f"  {listed([candidate.name])}: {ends.first:.4g} to {ends.last:.4g}"
    if ends.rows > 1:
        line += f" (means of {ends.rows:,} rows)"
    if candidate.is_lower_better:
        line += ", and lower is better"
    return f"{line}; {candidate.remark}" if candidate.remark else line


def _next_step(found: Candidates) -> str:
    if not found.truths:
        return (
            "The truth is a measure of what you really want, apart from the reward. If a column "
            "holds one, name it with --true. Otherwise name the reward that was trained on with "
            "--proxy, to see when behaviour changed."
        )
    if not found.proxies:
        return (
            "If a column holds all of the reward that was trained on, name it with --proxy. If "
            "the log has only the reward's terms, add a column with their weighted sum."
        )
    return (
        "Name the right ones with --proxy and --true, with a minus first if lower is better. If "
        "no column is a truth, add --no-truth."
    )


# The episodes behind a mean


def precision_sources(
    columns: Collection[str], true: str, options: TableOptions
) -> dict[str, str | float]:
    """Return where to find the count and standard deviation of the episodes behind each mean.

    `true` is the column of those means. The keys are "count" and "std", and a key is missing if no
    source is known. Each value is a column's name or one number. The user's `options` come first,
    and otherwise the column is recognised by its name.
    """
    written = by_plain_name(columns)
    name = plain(true).removeprefix("-")
    std_names = _companions(name, "std")
    if "mean" in name:
        std_names.append(name.replace("mean", "std"))
    std_names.append("std")
    count_names = [*_companions(name, "count"), *_COUNT_COLUMNS]
    # A plain "count" may count anything, unless a deviation stands beside it.
    if options.std or written.keys() & std_names:
        count_names.append("count")

    sources: dict[str, str | float] = {}
    searches = (("count", options.count, count_names), ("std", options.std, std_names))
    for key, given, names in searches:
        logged = [written[each] for each in names if each in written]
        if given:
            sources[key] = _number_or_column(given)
        elif logged:
            sources[key] = logged[0]
    return sources


def _companions(name: str, statistic: str) -> list[str]:
    """Return the names that a column's statistic may have, such as "gold/std" for "gold/mean"."""
    stems = [name, *(name.removesuffix(f"{mark}mean") for mark in _NAME_SEPARATORS)]
    return [f"{stem}{mark}{statistic}" for stem in stems for mark in _NAME_SEPARATORS]


def _number_or_column(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text
