"""This module makes a `Log` of rows that a reader has already loaded into memory."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from proxy_audit.logs.log import Log, as_number
from proxy_audit.logs.size_limits import require_rows

Point = tuple[str, int, float]
"""A point is a metric's name, a step, and the metric's value at that step."""


def log_of_frame(source: Path | str, format: str, frame: pd.DataFrame) -> Log:
    """Return a DataFrame as a log. Error messages name a row by its label in the index."""
    require_rows(source, len(frame))
    columns = [str(name) for name in frame.columns]
    places = frame.index.to_flat_index().rename(frame.index.name or "row")
    frame = frame.set_axis(columns, axis="columns").set_axis(places)
    numeric_columns = [name for name, cells in frame.items() if _holds_numbers(cells)]
    return Log(source, format, columns, numeric_columns, lambda names: frame[names])


def _holds_numbers(cells: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(cells):
        return True
    return all(as_number(cell) is not None for cell in cells.dropna().tail(1))


def log_of_dicts(
    source: Path | str, format: str, rows: Sequence[Mapping[str, Any]], places: pd.Index
) -> Log:
    """Return a log with one row for each dict. The dicts need not have the same keys.

    `places` says where each row is in the source, such as its line, for error messages. Only the
    columns that are asked for become a DataFrame. With all of them, a log of thousands of metrics
    at different steps would fill the memory with empty cells.
    """
    require_rows(source, len(rows))
    last_values: dict[str, Any] = {}
    for row in rows:
        last_values.update(row)
    # An empty cell does not show what its column holds, so the last one that is filled decides.
    undecided = {name for name, cell in last_values.items() if _is_empty(cell)}
    for row in takewhile(lambda _: undecided, reversed(rows)):
        filled = {
            name: row[name] for name in undecided.intersection(row) if not _is_empty(row[name])
        }
        last_values.update(filled)
        undecided.difference_update(filled)
    numeric_columns = {name for name, cell in last_values.items() if is_number(cell)}

    def fetch(names: list[str]) -> pd.DataFrame:
        return pd.DataFrame(rows, index=places, columns=names, dtype=object)

    return Log(source, format, list(last_values), numeric_columns, fetch)


def is_number(cell: Any) -> bool:
    """Return whether a cell holds a number, and so is neither empty nor text."""
    number = as_number(cell)
    return number is not None and not math.isnan(number)


def _is_empty(cell: Any) -> bool:
    number = as_number(cell)
    return number is not None and math.isnan(number)


def log_of_points(source: Path | str, format: str, points: Iterable[Point]) -> Log:
    """Return a log of (metric, step, value) points, with a column for each metric and for "step".

    The points must be in the order in which they were logged. Consecutive points of one step share
    a row, unless a metric comes twice.
    """
    rows: list[dict[str, float]] = []
    for name, step, value in points:
        is_same_step = bool(rows) and rows[-1]["step"] == step
        if not is_same_step or (name in rows[-1] and name != "step"):
            rows.append({})
            require_rows(source, len(rows))
        rows[-1][name] = value
        rows[-1]["step"] = step
    steps = pd.Index([row["step"] for row in rows], name="step")
    return replace(log_of_dicts(source, format, rows, steps), is_sparse=True)
