"""This module reads the CSV export of a Weights & Biases chart, which may hold several runs.

The export has a step column, and then columns that are named "RUN - METRIC".
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.delimited import read_csv
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, by_plain_name, find_column, plain
from proxy_audit.logs.size_limits import require_size

_SEPARATOR = " - "
_BAND_ENDINGS = ("__min", "__max")
"""Columns with these endings are the edges of the band that a chart draws around a line."""


class WandbExport(Format):
    def handles_in_file(self, path: Path, hints: Hints) -> list[LogHandle]:
        if path.suffix.lower() not in (".csv", ".tsv"):
            return []
        try:
            require_size(path, path.stat().st_size)
            header = read_csv(path, hints).columns
        except AuditError:  # The CSV format will report this when the run is read.
            return []
        written = by_plain_name(header)
        if any(find_column(name, written) for name in hints.expected_columns):
            return []  # The user has named a column in full, so this is read as a plain table.
        return [LogHandle([path], partial(_open, path, run), run) for run in _run_names(header)]


FORMAT = WandbExport()


def _run_names(header: Sequence[str]) -> list[str]:
    """Return the runs in an export, or none if this is not the header of an export."""
    series = [name for name in header if _SEPARATOR in name]
    has_bands = any(name.lower().endswith(_BAND_ENDINGS) for name in series)
    is_step_and_series = len(series) >= 2 and len(series) == len(header) - 1
    if not has_bands and not is_step_and_series:
        return []
    return list(dict.fromkeys(name.rpartition(_SEPARATOR)[0] for name in series))


def _open(path: Path, run: str, hints: Hints) -> list[Log]:
    """Open one run's columns of an export, under the names of their metrics."""
    texts = [f"{run}{_SEPARATOR}{name}" for name in hints.text_columns]
    table = read_csv(path, replace(hints, text_columns=[*hints.text_columns, *texts]))
    pairs = [(_metric_name(column, run), column) for column in table.columns]
    metrics = [metric for metric, _ in pairs if metric]
    column_of = dict(pairs)

    def fetch(names: list[str]) -> pd.DataFrame:
        columns = [column_of[name] for name in names]
        return table.fetch(columns)[columns].set_axis(names, axis="columns")

    numeric_columns = [metric for metric in metrics if column_of[metric] in table.numeric_columns]
    description = "a Weights & Biases export"
    return [Log(path, description, metrics, numeric_columns, fetch, table.warnings, is_text=True)]


def _metric_name(column: str, run: str) -> str | None:
    """Return the metric's name in a column "RUN - METRIC", or None if the column is to be skipped.

    Other runs' columns, `run`'s own "_step" and the edges of bands are skipped. A column with no
    run in its name keeps that name, except that "Step" becomes "_step".
    """
    owner, _, metric = column.rpartition(_SEPARATOR)
    if not owner:
        # "Step" counts the calls of wandb.log. The API calls that counter "_step".
        return "_step" if plain(column) == "step" else column
    if owner != run or metric == "_step" or metric.lower().endswith(_BAND_ENDINGS):
        return None
    return metric
