"""CSV and its relatives, as trainers write them and as spreadsheets save them again."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from proxy_audit.errors import AuditError
from proxy_audit.logs.numbers import looks_numeric
from proxy_audit.logs.sheet import (
    Log,
    Sheet,
    cut_off,
    heading,
    negated,
    plain,
    positions,
    require_lines,
    require_rows,
    require_size,
)

HEADER_WITHIN = 100
_ROWS_TO_SAMPLE = 20
_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"#(?!\d|N/A|[A-Z/0]+[!?])")  # "#12" and "#DIV/0!" are cells
_UNFINISHED_CELL = re.compile(r"[-+]|[-+]?[\d.]+[eE][-+]?|T|Tru?|F|Fa|Fals?|n")


class DelimitedLog(Log):
    format = "a table"

    def __init__(self, path: Path) -> None:
        require_size(path)
        self.source = self.path = path

    def names(self, expected: Sequence[str]) -> dict[str, bool]:
        with self._open() as file:
            top = list(itertools.islice(file, HEADER_WITHIN))
        skipped, delimiter, header = self._find_header(top, expected)
        rows = [_cells(line, delimiter) for line in top[skipped + 1 :][:_ROWS_TO_SAMPLE]]
        rows = [row for row in rows if len(row) == len(header) and row != header]
        return {
            name.strip(): 2 * sum(looks_numeric(row[index]) for row in rows) >= len(rows)
            for index, name in enumerate(self._renamed(header))
            if name.strip()
        }

    def sheet(self, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        with self._open() as file:
            top = list(itertools.islice(file, HEADER_WITHIN))
            skipped, delimiter, header = self._find_header(top, required)
            names = self._renamed(header)
            found = positions(self.path, names, required, optional)
            require_lines(self.path, not_rows=skipped + 1)
            lines = _Lines(itertools.chain(top[skipped:], file))
            columns, numbers, warnings = self._read(lines, skipped, delimiter, found)
        require_rows(self.path, len(numbers))
        minus = negated(columns, names)
        return Sheet(self.source, columns, numbers, minus, delimiter, warnings=warnings)

    def _open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", errors="replace", newline="")

    def _renamed(self, header: list[str]) -> list[str]:
        """The names by which the header's columns are asked for."""
        return header

    def _find_header(self, top: list[str], expected: Sequence[str]) -> tuple[int, str, list[str]]:
        """The first line that has all the expected names, or else the likeliest."""
        if not "".join(top).strip():
            raise AuditError(f"{self.path} is empty. It needs a header, then one episode a row.")
        if "\0" in "".join(top[:3]):
            raise AuditError(
                f"{self.path} is not UTF-8 text, nor a log of any format that `proxy-audit check "
                "--help` lists. If it is a table, save it as 'CSV UTF-8'."
            )
        best_score = (-1, 0)
        best = (0, ",", list[str]())
        for index, line in enumerate(top):
            text = plain(line).replace('""', '"')
            in_line = [name for name in expected if plain(name).removeprefix("-") in text]
            for delimiter in [each for each in _DELIMITERS if each in line] or [","]:
                cells = _cells(line, delimiter)
                present = set(map(plain, self._renamed(cells))) if in_line else ()
                found = sum(bool(heading(name, present)) for name in in_line)
                if expected and found == len(expected):
                    return index, delimiter, cells
                if (found, len(cells)) > best_score:  # or else counting its words is in vain
                    words = 0 if line.startswith("#") else sum(not looks_numeric(x) for x in cells)
                    if (found, words) > best_score:
                        best_score = (found, words)
                        best = (index, delimiter, cells)
        return best

    def _read(
        self, lines: "_Lines", skipped: int, delimiter: str, found: dict[str, int]
    ) -> tuple[dict[str, list[str]], list[int], list[str]]:
        """The cells of the `found` columns, the line of each row, and any warning."""
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        columns: dict[str, list[str]] = {name: [] for name in found}
        targets = [(columns[name].append, index) for name, index in found.items()]
        numbers: list[int] = []
        try:
            header = next(rows)
            width = max(index for index, name in enumerate(header) if name.strip()) + 1
            for row in rows:
                if row == header or not "".join(row).strip() or _COMMENT.match(row[0]):
                    continue
                if lines.unended and _is_cut_off(lines.unended, row, width):
                    return columns, numbers, [cut_off(self.path)]
                if len(row) < width:
                    row += [""] * (width - len(row))
                elif len(row) > width and "".join(row[width:]).strip():
                    raise AuditError(
                        f"{self.path}, line {skipped + rows.line_num} has {len(row)} cells, but "
                        f"the header names {width}. If numbers have decimal commas, separate "
                        "cells with ';'."
                    )
                for append, index in targets:
                    append(row[index])
                numbers.append(skipped + rows.line_num)
        except csv.Error as error:
            raise AuditError(
                f"{self.path}, line {skipped + rows.line_num} is not valid CSV ({error}). "
                "Look for an unclosed quote."
            ) from None
        return columns, numbers, []


class _Lines:
    """Passes lines on, and notes the last one if it has no line break."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = lines
        self.unended = ""

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            if line[-1] not in "\r\n":
                self.unended = line
            yield line


def _is_cut_off(line: str, row: list[str], width: int) -> bool:
    """Editors leave the last line break out too, so its absence alone shows nothing."""
    has_open_quote = line.count('"') % 2 and not line.endswith('"')
    return bool(len(row) < width or has_open_quote or _UNFINISHED_CELL.fullmatch(row[-1]))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
