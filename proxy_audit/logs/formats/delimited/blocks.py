"""This module cuts the lines under a CSV file's header into rows of cells, a block at a time.

Most blocks are regular, and `regular_rows.py` parses those at once. Any other block is parsed here
row by row, which is slow but copes with anything, and can name a line that is at fault.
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

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.delimited.layout import Layout, open_text, trimmed
from proxy_audit.logs.formats.delimited.regular_rows import regular_rows
from proxy_audit.logs.size_limits import MIB, require_lines, require_rows

_CHARACTERS_PER_BLOCK = MIB
_MOST_LINES_ADDED = 1000
"""A quote that stays open for this many lines past a block's end may be a stray one."""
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
        self._layout = layout
        self._positions = [layout.names.index(name) for name in names]
        self._lines_read = len(list(itertools.islice(file, layout.header_line)))

    def __iter__(self) -> Iterator[Block]:
        while text := self._next_text():
            yield self._at_once(text) or self._row_by_row(text)

    def _next_text(self) -> str:
        """Return the lines of the next block. If it can, the block ends where a row does."""
        pieces = [self._file.read(_CHARACTERS_PER_BLOCK), self._file.readline()]
        quotes = sum(piece.count('"') for piece in pieces if '"' in piece)
        while quotes % 2 and len(pieces) < _MOST_LINES_ADDED:
            pieces.append(self._file.readline())
            quotes += pieces[-1].count('"')
        return "".join(pieces)

    def _at_once(self, text: str) -> Block | None:
        """Return the rows in `text`, or None if they are not regular."""
        rows = regular_rows(text, self._layout, self._positions)
        if rows is None:
            return None
        first_line = self._lines_read + 1
        self._lines_read += len(rows.begins_row)
        lines = pd.RangeIndex(first_line, self._lines_read + 1)
        return Block(lines if rows.begins_row.all() else lines[rows.begins_row], rows.columns)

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
            cells = next(csv.reader(lines, delimiter=self._layout.delimiter, skipinitialspace=True))
        except csv.Error as error:
            problem = f"is not valid CSV ({error}). Look for an unclosed quote."
            raise self._error(line_number, problem) from None
        has_open_quote = next(extra_line, None) is None

        filled = trimmed(cells)
        # A spreadsheet may put a comment in quotes. With more cells, it is a prompt with a heading.
        is_comment = len(filled) == 1 and _COMMENT.match(filled[0]) and not has_open_quote
        if not filled or filled == self._layout.names or is_comment:
            return ()
        width = len(self._layout.names)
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
