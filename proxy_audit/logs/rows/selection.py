"""This module narrows a log down to the rows that have given values, for --where and --split."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.categories import EMPTY, Categories
from proxy_audit.logs.columns.column_names import is_named_like_truth
from proxy_audit.logs.formats import names_a_reward
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, listed, plain
from proxy_audit.logs.rows.split_labels import held_out_values, is_training
from proxy_audit.records.arrays import Flags

if TYPE_CHECKING:
    import pandas as pd

Conditions = Mapping[str, Sequence[str]]
"""This maps columns to values. A row is kept if each column has one of its values."""


def conditions_in(where: Sequence[str] | None) -> Conditions:
    """Return the conditions in some texts of the form "COLUMN=VALUE"."""
    conditions: dict[str, list[str]] = {}
    for text in where or ():
        column, sign, value = text.partition("=")
        column = column.strip()
        if not (column and sign) or column.endswith(("!", "<", ">")):
            raise AuditError(f"--where takes COLUMN=VALUE, such as arm=judge, and not {text!r}.")
        column = next((each for each in conditions if plain(each) == plain(column)), column)
        conditions.setdefault(column, []).append(value.removeprefix("=").strip())
    return conditions


def in_words(conditions: Conditions) -> str:
    """Return the conditions as text, such as "arm=judge, seed=1 or 2"."""
    return ", ".join(f"{column}={' or '.join(values)}" for column, values in conditions.items())


def narrowed(handle: LogHandle, conditions: Conditions, warnings: Sequence[str] = ()) -> LogHandle:
    """Return a handle whose logs have only the rows that meet the conditions, and `warnings`."""
    if not conditions:
        return handle
    return replace(handle, open=partial(_open, handle, conditions, warnings))


def _open(
    handle: LogHandle, conditions: Conditions, warnings: Sequence[str], hints: Hints
) -> list[Log]:
    logs = handle.open(hints)
    logs[0].warnings.extend(warnings)
    # Where a run has a file for each env, one of the files may well lack a value.
    must_match = len(logs) == 1
    return [
        replace(
            log,
            format=f"{log.format} ({in_words(conditions)})",
            fetch=partial(_fetch, log, conditions, hints, must_match),
        )
        for log in logs
    ]


def _fetch(
    log: Log, conditions: Conditions, hints: Hints, must_match: bool, names: list[str]
) -> "pd.DataFrame":
    """Return the rows that meet the conditions, and those that lend them the training's reward."""
    frame = log.read(list(dict.fromkeys([*names, *conditions])))
    is_kept, may_lend = _matches(log, frame, conditions, must_match)
    if not may_lend.any():
        return frame.loc[is_kept, names]
    rewards, truths = _returns_in(log, hints)
    frame = log.read(list(dict.fromkeys([*names, *conditions, *rewards])))
    is_kept, may_lend = _matches(log, frame, conditions, must_match=False)
    is_filled = frame.notna() & frame.ne("")
    lacking = [name for name in rewards if not is_filled[name][is_kept].any()]
    lends = may_lend & is_filled[lacking].any(axis="columns").to_numpy()
    frame = frame[names].copy()
    # The lenders' other returns must not mix with those of the chosen rows.
    for name in {*rewards, *truths}.intersection(names):
        if lends.any() and is_filled[name][is_kept].any():
            frame[name] = frame[name].astype(object).mask(lends)
    return frame[is_kept | lends]


def _returns_in(log: Log, hints: Hints) -> tuple[list[str], list[str]]:
    """Return the columns that may be the proxy, and those that may be the true return."""
    proxy, true = (plain(name).removeprefix("-") for name in hints.expected_columns)
    series = [name for name in log.columns if name in log.numeric_columns]
    truths = [x for x in series if plain(x) == true or is_named_like_truth(x)]
    rewards = [x for x in series if plain(x) == proxy or (names_a_reward([x]) and x not in truths)]
    return rewards, truths


def _matches(
    log: Log, frame: "pd.DataFrame", conditions: Conditions, must_match: bool
) -> tuple[Flags, Flags]:
    """Flag the rows that meet the conditions, and the other rows that may be of the same training.

    Those have no value in a condition's column, or "train" where the held-out rows are chosen.
    """
    is_kept = np.ones(len(frame), bool)
    is_related = np.ones(len(frame), bool)
    for column, values in conditions.items():
        categories = Categories.of(frame[column])
        has_a_value = np.zeros(len(frame), bool)
        for value in values:
            has_value = categories.rows_with(value)
            if must_match and not has_value.any():
                raise AuditError(
                    f"No row of {log.source} has {column}={value}. The values in that column are: "
                    f"{listed(categories.names) or 'none'}."
                )
            has_a_value |= has_value
        if must_match and not (is_kept & has_a_value).any():
            others = [categories.names[x] for x in np.unique(categories.codes[is_kept]) if x >= 0]
            raise AuditError(
                f"No row of {log.source} has {in_words(conditions)}. In the rows that meet the "
                f"conditions before it, the values of {column!r} are: {listed(others) or 'none'}."
            )
        if lookalikes := categories.lookalikes(values, has_a_value):
            log.warnings.append(
                f"Rows in which {column!r} is spelled {listed(lookalikes)} were left out. If they "
                "belong to this run, spell them like the others."
            )
        is_kept &= has_a_value
        is_shared = categories.codes == EMPTY
        if set(values) <= set(held_out_values(categories.names)):
            is_shared |= np.array([*map(is_training, categories.names), False])[categories.codes]
        is_related &= has_a_value | is_shared
    return is_kept, is_related & ~is_kept & is_kept.any()
