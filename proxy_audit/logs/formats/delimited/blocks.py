"""This module cuts the lines under a CSV file's header into rows of cells, a block at a time.

Arrow parses a block whose lines are all rows of data, or empty. It is far faster than Python's
`csv`, but it cannot skip a comment, fill up a short row or tell on which line a row began. So any
other block is parsed row by row with `csv`. Both ways give the same cells.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.delimited.layout import Layout, open_text, split, trimmed
from proxy_audit.logs.size_limits import MIB, require_lines, require_rows

_CHARACTERS_PER_BLOCK = MIB
_COMMENT = re.compile(r"#(?!\d|N/A|[A-Z/0]+[!?])")  # "#12" and "#DIV/0!" are cells.
_UNFINISHED_CELL = re.compile(r"[-+]|[-+]?[\d.]+[eE][-+]?|T|Tru?|F|Fa|Fals?|n")
"""This matches a number, True, False or nan that was cut off partway, such as "1e-" or "Tru"."""


@dataclass(frozen=True)
class Block:
    """A `Block` holds the wanted cells of some consecutive rows of data."""

    lines: pd.Index
    """This has the number of the line on which each row begins."""
    columns: list[pa.StringArray]
    """Each cell is text, which may have spaces around it. An empty cell may be null."""
    is_cut_off: bool = False
    """This is true if the file ends here with an unfinished row, which is left out."""


def read_blocks(path: Path, layout: Layout, names: Sequence[str]) -> Iterator[Block]:
    """Yield the named columns, without empty rows, comments and repeated headers."""
    require_lines(path, layout.header_line)
    rows = 0
    with open_text(path) as file:
        for block in _BlockReader(path, file, layout, names):
            rows += len(block.lines)
            require_rows(path, rows)
            yield block


class _CutOff(Exception):
    """This error says that the file ends in the middle of a row."""


class _BlockReader:
    """This class goes through an open file once, and counts its lines on the way."""

    def __init__(self, path: Path, file: TextIO, layout: Layout, names: Sequence[str]) -> None:
        self._path = path
        self._file = file
        self._names = layout.names
        self._delimiter = layout.delimiter
        self._positions = [layout.names.index(name) for name in names]
        self._lines_read = len(list(itertools.islice(file, layout.header_line)))

        padding = rf'[ \t"{layout.delimiter}]'
        first_name = re.escape(next(name for name in layout.names if name))
        comment_or_header = rf"{padding}*+(?:#|{first_name}(?:{padding}|\n))"
        empty_cells = rf"{padding}++\n"
        self._line_of_no_data = re.compile(rf"\n(?:{comment_or_header}|{empty_cells})")
        # Arrow takes such a quote for a part of the cell.
        self._quote_after_space = re.compile(rf'[\n{layout.delimiter}] +"')

    def __iter__(self) -> Iterator[Block]:
        while text := self._file.read(_CHARACTERS_PER_BLOCK) + self._file.readline():
            yield self._with_arrow(text) or self._row_by_row(text)

    def _with_arrow(self, text: str) -> Block | None:
        """Return the rows in `text`, or None unless each line is either empty or one full row."""
        if not self._suits_arrow(text):
            return None
        data = text.encode()
        try:
            table = self._arrow_table(data)
        except pa.ArrowInvalid:  # A row has too few cells, or too many.
            return None
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        is_filled = np.diff(line_ends, prepend=-1) > 1
        if len(table) != is_filled.sum():  # A quoted cell holds a line break.
            return None
        first_line = self._lines_read + 1
        self._lines_read += len(line_ends)
        lines = pd.RangeIndex(first_line, self._lines_read + 1)
        (rows,) = table.combine_chunks().to_batches()
        return Block(lines if is_filled.all() else lines[is_filled], rows.columns)

    def _suits_arrow(self, text: str) -> bool:
        """Return False if `text` may hold a line that Arrow would misread without an error."""
        text = f"\n{text}"
        if text.isspace() or not text.endswith("\n") or self._line_of_no_data.search(text):
            return False
        if '"' not in text:
            return True
        last_line = text.rstrip("\n").rpartition("\n")[2]
        ends_inside_quotes = "\n" in "".join(split(f"{last_line}\n", self._delimiter))
        return not ends_inside_quotes and not (
            ' "' in text and self._quote_after_space.search(text)
        )

    def _arrow_table(self, data: bytes) -> pa.Table:
        """Return the wanted columns as text."""
        # Arrow wants a different name for every column, so they go by their positions.
        labels = [str(position) for position in range(len(self._names))]
        wanted = [labels[position] for position in self._positions]
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=labels, block_size=len(data), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _row_by_row(self, text: str) -> Block:
        """Return the rows that begin in `text`. The last one may go on in the rest of the file."""
        block_lines = io.StringIO(text)
        later_lines = self._counted(itertools.chain(block_lines, self._file))
        line_numbers = []
        rows = []
        is_cut_off = False
        for line in self._counted(block_lines):
            line_number = self._lines_read
            try:
                cells = self._cells_of_row(line, later_lines)
            except _CutOff:
                is_cut_off = True
                break
            if cells:
                line_numbers.append(line_number)
                rows.append(cells)
        columns = [pa.array([row[each] for row in rows], pa.string()) for each in self._positions]
        return Block(pd.Index(line_numbers, np.int64), columns, is_cut_off)

    def _counted(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self._lines_read += 1
            yield line

    def _cells_of_row(self, line: str, later_lines: Iterator[str]) -> tuple[str, ...]:
        """Return a cell for each column of the row that begins with `line`, or none to skip it.

        If a quoted cell holds line breaks, the rest of the row is taken from `later_lines`.
        """
        if _COMMENT.match(line.lstrip(" ")):
            return ()
        line_number = self._lines_read
        # The parser takes this extra line only if the file ends inside a quoted cell.
        extra_line = iter([""])
        lines = itertools.chain([line], later_lines, extra_line)
        try:
            cells = next(csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error as error:
            problem = f"is not valid CSV ({error}). Look for an unclosed quote."
            raise self._error(line_number, problem) from None
        has_open_quote = next(extra_line, None) is None

        filled = trimmed(cells)
        # A spreadsheet may put a comment in quotes. With more cells, it is a prompt with a heading.
        is_comment = len(filled) == 1 and _COMMENT.match(filled[0]) and not has_open_quote
        if not filled or filled == self._names or is_comment:
            return ()
        width = len(self._names)
        # Editors leave the last line break out too, so its absence alone does not show a cut.
        if not line.endswith("\n") and (
            has_open_quote or len(cells) < width or _UNFINISHED_CELL.fullmatch(cells[-1])
        ):
            raise _CutOff
        if has_open_quote:
            problem = "opens a quote that is never closed. Close it, or delete the row."
            raise self._error(line_number, problem)
        if len(filled) > width:
            problem = (
                f"has {len(filled)} cells, but the header names {width}. If numbers have decimal "
                "commas, separate cells with ';'."
            )
            raise self._error(line_number, problem)
        return filled + ("",) * (width - len(filled))

    def _error(self, line_number: int, problem: str) -> AuditError:
        return AuditError(f"{self._path}, line {line_number} {problem}")
