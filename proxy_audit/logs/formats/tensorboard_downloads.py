"""This module reads the CSV file that TensorBoard offers under a chart.

It holds one series in the columns "Wall time", "Step" and "Value". Only the file's name says which
series that is, and a browser has put an underscore there for each slash. A user who renames
the files may instead sort them into a folder for each series.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.column_names import proxy_rank, truth_rank
from proxy_audit.logs.formats.delimited import read_csv
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, by_plain_name, find_column
from proxy_audit.logs.path_names import downloaded_tag, tokens
from proxy_audit.logs.size_limits import require_size
from proxy_audit.logs.trainers import TRAINERS
from proxy_audit.records.reading import RowKind

_HEADER = ("wall_time", "step", "value")


def handles(path: Path, hints: Hints) -> list[LogHandle]:
    """Return a handle if the file is such a download, and otherwise none."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return []
    try:
        header = _table(path, hints).columns
    except AuditError:  # The CSV format will report this when the run is read.
        return []
    written = by_plain_name(header)
    if any(find_column(name, written) for name in hints.expected_columns):
        return []  # The user has named one of its columns, so this is read as a plain table.
    # Under any other name, a file with more columns may hold several series.
    has_only_one = len(header) == len(_HEADER) or downloaded_tag(path) != path.stem
    is_download = has_only_one and written.keys() >= set(_HEADER)
    if not is_download:
        return []
    if _is_filed_by_series(path, hints):
        tag = path.absolute().parent.name
        return [LogHandle([path], partial(_open, path, tag), is_filed_by_series=True)]
    return [LogHandle([path], partial(_open, path, downloaded_tag(path)))]


def _is_filed_by_series(path: Path, hints: Hints) -> bool:
    """Return whether the file is named after its run, and lies in a folder for its series."""

    def names_a_return(name: str) -> bool:
        is_known = any(tokens(name) == tokens(each) for each in _known_series(hints))
        return is_known or bool(proxy_rank(name) or truth_rank(name))

    if downloaded_tag(path) != path.stem or names_a_return(path.stem):
        return False
    # The folder of another series, such as the loss, is known by the folders beside it.
    folders = path.absolute().parent.parent.glob("*/")
    return any(names_a_return(each.name) and (each / path.name).is_file() for each in folders)


def _table(path: Path, hints: Hints) -> Log:
    require_size(path, path.stat().st_size)
    return read_csv(path, replace(hints, expected_columns=_HEADER))


def _open(path: Path, tag: str, hints: Hints) -> list[Log]:
    table = _table(path, hints)
    written = by_plain_name(table.columns)
    name = _series_name(tag, hints)
    column_of = {"step": written["step"], name: written["value"]}

    def fetch(names: list[str]) -> pd.DataFrame:
        columns = [column_of[each] for each in names]
        return table.fetch(columns)[columns].set_axis(names, axis="columns")

    # Without its slash, the name no longer shows that SB3's means overlap.
    is_rolling = tokens(tag)[:1] == ["rollout"]
    log = replace(
        table,
        format="a download from TensorBoard",
        columns=list(column_of),
        numeric_columns=list(column_of),
        fetch=fetch,
        row_kind=RowKind.ROLLING_MEAN if is_rolling else None,
    )
    return [log]


def _series_name(tag: str, hints: Hints) -> str:
    """Return the tag as the user or a trainer spells it, or else as the file's name does."""
    return next((name for name in _known_series(hints) if tokens(name) == tokens(tag)), tag)


def _known_series(hints: Hints) -> list[str]:
    known = [name.removeprefix("-") for name in hints.expected_columns]
    for trainer in TRAINERS:
        known += [*trainer.rewards, *trainer.success_flags.values()]
    return known
