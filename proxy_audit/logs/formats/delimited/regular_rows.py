"""This module parses a stretch of regular CSV with Arrow, which is far faster than Python's `csv`.

A stretch is regular if it holds only empty lines and whole rows of data, all of one width, with
quotes only around cells. Arrow cannot skip a comment, and it does not tell on which line a row
began. So the checks and the line numbers come from the positions of line breaks and quotes.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from proxy_audit.logs.formats.delimited.layout import Layout, split
from proxy_audit.records.arrays import Flags, Ints


@dataclass(frozen=True)
class RegularRows:
    begins_row: Flags
    """This flags each line of the stretch on which a row begins."""
    columns: list[pa.StringArray]


def regular_rows(text: str, layout: Layout, positions: Sequence[int]) -> RegularRows | None:
    """Return the columns at `positions` as text, or None if the stretch is not regular."""
    data = f"\n{text}".encode()  # Every line now follows a line break.
    quotes = _places_of('"', data)
    if not text.endswith("\n") or not _quotes_are_regular(quotes, data, layout.delimiter):
        return None
    breaks = _places_of("\n", data)
    if _is_outside_quotes(_lines_of_no_data(data, breaks, layout), quotes).any():
        return None

    begins_row = _is_outside_quotes(breaks[:-1], quotes) & (np.diff(breaks) > 1)
    if not begins_row.any():
        return None
    first_line = begins_row.argmax()
    first_row = data[breaks[first_line] + 1 : breaks[first_line + 1]].decode()
    width = max(len(layout.names), len(split(first_row, layout.delimiter)))
    # Some writers end every row with a delimiter. Such cells have no name, and must be empty.
    unnamed = range(len(layout.names), width)
    try:
        columns = _text_columns(data, layout.delimiter, width, [*positions, *unnamed])
    except pa.ArrowInvalid:  # A row has too few cells, or too many.
        return None
    if any(cells.null_count < len(cells) for cells in columns[len(positions) :]):
        return None
    return RegularRows(begins_row, columns[: len(positions)])


def _places_of(character: str, data: bytes) -> Ints:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord(character))


def _quotes_are_regular(quotes: Ints, data: bytes, delimiter: str) -> bool:
    """Return whether the quotes come in pairs, of which each begins a cell or follows a pair.

    A pair follows another where a quote in the text is doubled, as in "a ""b"" c".
    """
    before_pairs = np.frombuffer(data, np.uint8)[quotes[::2] - 1]
    allowed = [ord(delimiter), ord("\n"), ord('"')]
    return len(quotes) % 2 == 0 and bool(np.isin(before_pairs, allowed).all())


def _is_outside_quotes(places: Ints, quotes: Ints) -> Flags:
    return np.searchsorted(quotes, places) & 1 == 0


def _lines_of_no_data(data: bytes, breaks: Ints, layout: Layout) -> Ints:
    """Return the line breaks before what may be a comment, the header or only empty cells."""
    padding_characters = f' \t"{layout.delimiter}'
    first_name = next(name for name in layout.names if name)
    # Searching is slow, and the lines' first characters rule it out in most files.
    first_bytes = np.frombuffer(data, np.uint8)[breaks[:-1] + 1]
    if not np.isin(first_bytes, list(f"{padding_characters}#{first_name[0]}".encode())).any():
        return np.empty(0, np.int64)
    padding = f"[{padding_characters}]"
    comment_or_header = rf"{padding}*+(?:#|{re.escape(first_name)}(?={padding}|\n))"
    empty_cells = rf"{padding}++(?=\n)"
    matches = re.finditer(rf"\n(?:{comment_or_header}|{empty_cells})".encode(), data)
    return np.array([match.start() for match in matches], np.int64)


def _text_columns(
    data: bytes, delimiter: str, width: int, positions: Sequence[int]
) -> list[pa.StringArray]:
    # Arrow wants a different name for every column, so they go by their positions.
    labels = [str(position) for position in range(width)]
    wanted = [labels[position] for position in positions]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=labels, block_size=len(data), use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=b'"' in data),
        pyarrow.csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    (rows,) = table.combine_chunks().to_batches()
    return rows.columns
