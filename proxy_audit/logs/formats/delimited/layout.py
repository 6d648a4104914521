"""This module finds the header and the delimiter of a CSV file in its first lines."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TextIO

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.delimited.cells import looks_numeric
from proxy_audit.logs.log import by_plain_name, find_column

HEADER_WITHIN = 100
"""The header must be among this many lines at the top of the file."""
_ROWS_TO_SAMPLE = 20
_ROWS_TO_FIT = 3
_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Layout:
    """A `Layout` is what the top of a CSV file shows about the rest."""

    header_line: int
    delimiter: str
    names: tuple[str, ...]
    """These are the header's cells up to the last one that is not empty."""
    sample: tuple[tuple[str, ...], ...]
    """These are the first few rows under the header."""

    @property
    def numeric_columns(self) -> set[str]:
        """Return the columns whose cells look like numbers in at least half of the first rows."""
        return {
            name
            for position, name in enumerate(self.names)
            if sum(looks_numeric(row[position]) for row in self.sample) >= len(self.sample) / 2
        }


class _Line(NamedTuple):
    """This is one line of the file, as it reads with one of the possible delimiters."""

    number: int
    delimiter: str
    cells: list[str]


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def find_layout(path: Path, expected_columns: Sequence[str]) -> Layout:
    """Return the file's layout, or raise an error if it has no header."""
    with open_text(path) as file:
        top = list(itertools.islice(file, HEADER_WITHIN))
    if not "".join(top).strip():
        raise AuditError(f"{path} is empty. It needs a header, then one episode a row.")
    header = _find_header(top, expected_columns)
    if "\0" in top[header.number - 1]:
        raise AuditError(
            f"{path} is not UTF-8 text, nor a log of any format that `proxy-audit check --help` "
            "lists. If it is a table, save it as 'CSV UTF-8'."
        )
    names = trimmed(header.cells)
    if not names:
        raise AuditError(f"{path} has no header. Name its columns in the first line.")
    rows = (split(line, header.delimiter) for line in top[header.number :][:_ROWS_TO_SAMPLE])
    sample = [tuple(row) for row in rows if len(row) >= len(names) and trimmed(row) != names]
    return Layout(header.number, header.delimiter, names, tuple(sample))


def _find_header(top: list[str], expected: Sequence[str]) -> _Line:
    """Return the header, which is the first line of `top` that has all the `expected` names.

    If no line has them all, take the one that has most of them. Among equals, prefer a line of
    names over rows of its own width, and then the one with the most cells that are not numbers.
    """
    candidates = []
    seen = set()
    for line in _readings(top):
        filled = [cell for cell in line.cells if cell.strip()]
        words = [cell for cell in filled if not looks_numeric(cell)]
        # In a log with one value in each row, the rows below the header hold the names.
        has_values = len(words) < len(filled)
        is_comment = top[line.number - 1].startswith("#")
        if has_values and (is_comment, *words) in seen:
            continue  # An earlier row has scored the same.
        if has_values:
            seen.add((is_comment, *words))
        written = by_plain_name(words)
        found = sum(find_column(name, written) is not None for name in expected)
        if expected and found == len(expected):
            return line
        heads_rows = bool(words) and not (has_values or is_comment) and _heads_rows(line, top)
        score = (0 if has_values else found, heads_rows, 0 if is_comment else len(words))
        candidates.append((score, line))
    _, best = max(candidates, key=lambda candidate: candidate[0])
    return best


def _heads_rows(line: _Line, top: list[str]) -> bool:
    """Return whether one of the next rows holds a number, and has a cell for each of the names.

    This tells a header from a title or a line of prose, whose commas may give it more cells.
    """
    width = len(trimmed(line.cells))
    rows = csv.reader(top[line.number :], delimiter=line.delimiter, skipinitialspace=True)
    with suppress(csv.Error):
        return any(
            len(trimmed(row)) <= width <= len(row) and any(map(looks_numeric, filter(None, row)))
            for row in itertools.islice(filter(trimmed, rows), _ROWS_TO_FIT)
        )
    return False


def _readings(top: list[str]) -> Iterator[_Line]:
    """Yield each line once for every delimiter that it holds."""
    for number, text in enumerate(top, 1):
        for delimiter in [each for each in _DELIMITERS if each in text] or [","]:
            yield _Line(number, delimiter, split(text, delimiter))


def split(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line, or none if it is not valid CSV."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def trimmed(cells: Sequence[str]) -> tuple[str, ...]:
    """Return the cells without spaces around them, and without the empty cells at the end."""
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return tuple(stripped)
