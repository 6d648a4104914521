"""This module says why a log that does hold a proxy or a truth offers no column of it."""

from collections.abc import Sequence

from proxy_audit.logs.columns.candidates import Candidates
from proxy_audit.logs.columns.column_names import (
    is_named_like_truth,
    may_be_answer_key,
    proxy_rank,
)
from proxy_audit.logs.log import Log, as_number, as_texts, listed, no_number, plain
from proxy_audit.logs.path_names import run_numbers
from proxy_audit.records.names import words

_OF_NAMES = {"metric", "metrics", "tag", "key", "name", "variable", "series", "measure"}
_OF_VALUES = ({"value"}, {"values"}, {"val"}, {"scalar"})


def long_table(log: Log, missing: Sequence[str]) -> str | None:
    """Return the cause and the fix if the log has a row for each metric, and otherwise None.

    `missing` holds the names that the user gave, but that are no columns.
    """
    value = next((x for x in log.columns if words(x) - _OF_NAMES in _OF_VALUES), None)
    if value is None:
        return None
    wanted = {plain(name).removeprefix("-") for name in missing}
    for column in log.columns:
        if column in log.numeric_columns or not words(column) & _OF_NAMES:
            continue
        names = list(dict.fromkeys(as_texts(log.read([column])[column])))
        returns = [
            x for x in names if plain(x) in wanted or proxy_rank(x) or is_named_like_truth(x)
        ]
        if returns:
            return (
                f"{log.source} has a row for each metric: {column!r} holds {listed(returns)}. Give "
                f"each metric a column, as pandas does with pivot(columns={column!r}, "
                f"values={value!r}, index=...), where the index is the step and any run or seed."
            )
    return None


def columns_for_each_seed(log: Log) -> str | None:
    """Return the cause and the fix if the log has columns such as "reward_seed0", or else None."""
    rewards = [x for x in log.columns if run_numbers(x) and words(x) & {"reward", "return"}]
    if len(rewards) < 2:
        return None
    return (
        f"{log.source} has columns for each run: {listed(rewards)}. Name one run's with --proxy "
        "and --true. Or give each run its own rows, as pandas' wide_to_long() does, and --split."
    )


def returns_that_are_no_numbers(log: Log, found: Candidates) -> str | None:
    """Return what a column holds that is named like a missing proxy or truth, if there is one."""
    for name in log.columns:
        may_be_proxy = not found.proxies and proxy_rank(name)
        may_be_truth = not found.truths and is_named_like_truth(name)
        if name in log.numeric_columns or may_be_answer_key(name):
            continue
        if may_be_proxy or may_be_truth:
            cells = log.read([name])[name].dropna()
            for row, cell in enumerate(cells):
                if as_number(cell) is None:
                    return f"{log.place(cells.index, row)}: {name} is {no_number(cell).described()}"
    return None
