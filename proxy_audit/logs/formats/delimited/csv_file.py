"""This module puts a CSV file's columns together, and keeps them so that each is parsed once."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.delimited.blocks import read_blocks
from proxy_audit.logs.formats.delimited.cells import parsed_column
from proxy_audit.logs.formats.delimited.decimal_mark import find_decimal_mark
from proxy_audit.logs.formats.delimited.layout import Layout
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import plain
from proxy_audit.logs.size_limits import MIB

_LARGEST_FILE_KEPT = 64 * MIB
"""The columns of a larger file are let go with its log, to leave the memory to the verdict."""


class CsvFile:
    """This class parses each column of a CSV file when it is first asked for.

    Every column has the same rows, even if a trainer appends to the file between two reads.
    """

    def __init__(
        self, path: Path, layout: Layout, text_columns: frozenset[str], decimal: str | None
    ) -> None:
        self._path = path
        self._layout = layout
        self._text_columns = text_columns
        self._decimal = decimal
        self._columns: dict[str, pd.Series] = {}
        self._lines: pd.Index | None = None
        self.is_cut_off = False
        """This is true if a read has left out an unfinished last row."""

    def read(self, names: Sequence[str]) -> pd.DataFrame:
        """Return the named columns, with the rows' line numbers as the index."""
        if new_names := [name for name in names if name not in self._columns]:
            self._parse(new_names)
        return pd.DataFrame({name: self._columns[name] for name in names}, self._lines, copy=False)

    def _parse(self, names: list[str]) -> None:
        """Go through the file once, and keep the named columns."""
        line_pieces = []
        pieces: dict[str, list[Any]] = {name: [] for name in names}
        for block in read_blocks(self._path, self._layout, names):
            if self._lines is None:
                self.is_cut_off = block.is_cut_off
            if block.lines.empty:
                continue
            line_pieces.append(block.lines)
            for name, cells in zip(names, block.columns, strict=True):
                is_text = name in self._text_columns
                pieces[name].append(cells if is_text else parsed_column(cells, self._decimal_mark))

        lines = _joined_lines(line_pieces)
        if self._lines is None:
            self._lines = lines
        rows = len(self._lines)
        if not lines[:rows].equals(self._lines):
            raise AuditError(f"{self._path} was rewritten while it was being read. Try again.")
        for name in names:
            join = _joined_texts if name in self._text_columns else _joined_values
            self._columns[name] = join(pieces.pop(name)).iloc[:rows].set_axis(self._lines)
            pa.default_memory_pool().release_unused()  # Arrow would keep the pieces' memory.

    def _decimal_mark(self) -> str:
        """Return the file's decimal mark. It does not depend on which columns are being read."""
        if self._decimal is None:
            voters = self._layout.numeric_columns - self._text_columns - {""}
            names = [name for name in self._layout.names if name in voters]
            self._decimal = find_decimal_mark(self._path, self._layout, names)
        return self._decimal


def _joined_lines(pieces: list[pd.Index]) -> pd.Index:
    """Join line numbers. Those of a file with no gaps stay a range, which takes no memory."""
    return pd.RangeIndex(0).append(pieces).rename("line")


def _joined_texts(pieces: list[pa.StringArray]) -> pd.Series:
    cells = pa.chunked_array(pieces, pa.string())
    return pc.utf8_trim_whitespace(cells).fill_null("").to_pandas()


def _joined_values(pieces: list[NDArray[Any]]) -> pd.Series:
    values = np.concatenate(pieces) if pieces else np.empty(0)
    return pd.Series(values, dtype=values.dtype, copy=False)


def open_csv_file(path: Path, layout: Layout, hints: Hints) -> CsvFile:
    """Return the reader of a file's columns.

    A file that holds several runs is opened once for each. So the reader of the latest file is
    used again, unless the file is large or has changed.
    """
    text_names = set(map(plain, hints.text_columns))
    text_columns = frozenset(name for name in layout.names if plain(name) in text_names)
    status = path.stat()
    if status.st_size > _LARGEST_FILE_KEPT:
        return CsvFile(path, layout, text_columns, hints.decimal)
    version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _latest_file(version, path, layout, text_columns, hints.decimal)


@lru_cache(maxsize=1)
def _latest_file(version: Hashable, *arguments: Any) -> CsvFile:
    """Return a `CsvFile` of these arguments. `version` only tells the cache of a change."""
    return CsvFile(*arguments)
