"""This module reads CSV and its relatives, as trainers write them and spreadsheets save them.

A CSV file does not state its header line, its delimiter or its decimal mark, so this is the only
reader that has to work out a file's layout. It first drops the lines that are not data, and keeps
the line numbers of the others for error messages. pandas then parses the columns that are wanted.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import (
    EMPTY_WORDS,
    FALSE_WORDS,
    TRUE_WORDS,
    BadCell,
    Log,
    as_number,
    by_plain_name,
    cut_off_warning,
    find_column,
    plain,
)
from proxy_audit.logs.size_limits import require_lines, require_rows

HEADER_WITHIN = 100
"""The header must be among this many lines at the top of the file."""
_ROWS_TO_SAMPLE = 20
_ROWS_AT_A_TIME = 20_000
_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"#(?!\d|N/A|[A-Z/0]+[!?])")  # "#12" and "#DIV/0!" are cells.
_UNFINISHED_CELL = re.compile(r"[-+]|[-+]?[\d.]+[eE][-+]?|T|Tru?|F|Fa|Fals?|n")
"""This matches a number, True, False or nan that was cut off partway, such as "1e-" or "Tru"."""
_NUMBER_LIKE = re.compile(r"\(?[-+]?[\d.,]+([eE][-+]?\d+)?\)?")
_TYPOGRAPHY = str.maketrans("\u2212\uff0d\uff0e", "--.", " \t\u00a0\u202f\u2009'\u2019")
"""This table turns typeset and full-width signs into ASCII, and drops spaces and apostrophes."""
_THOUSANDS_MARK = {".": ",", ",": "."}
"""This maps each decimal mark to the thousands mark that goes with it."""
_GROUPED_NUMBER = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
"""For each decimal mark, this matches a number whose thousands marks are in the right places."""
_NOT_LOGS = {
    (".zip",): "an archive. Unpack it, or if it is a checkpoint, use `proxy-audit replay`",
    (".gz", ".bz2", ".xz", ".zst", ".tar"): "an archive. Unpack it first",
    (".pkl", ".pickle", ".pt", ".pth", ".npy"): (
        "not a log that is read: such files may be pickles, which could run code. Save its "
        "numbers as a table"
    ),
    (".xlsx", ".xls", ".ods"): "a spreadsheet. Save it as 'CSV UTF-8'",
    (".wandb",): "Weights & Biases' own file. Export the run's chart or history as CSV",
    (".db", ".sqlite"): "a database. For an MLflow run, give runs:/RUN_ID and --tracking-uri",
}
"""For files that are often mistaken for logs, this says what they are and what to do."""


class Delimited(Format):
    endings = (".csv", ".tsv", "progress.txt")

    def recognises(self, path: Path) -> bool:
        """Return True for any file. This format is tried last, as the fallback."""
        return True

    def read(self, path: Path, hints: Hints) -> Log:
        for suffixes, advice in _NOT_LOGS.items():
            if path.suffix.lower() in suffixes:
                raise AuditError(f"{path} is {advice}.")
        return read_csv(path, hints)


FORMAT = Delimited()


def read_csv(path: Path, hints: Hints) -> Log:
    """Open a CSV file as a log. Only its first lines are read until columns are fetched."""
    with _open(path) as file:
        top = list(itertools.islice(file, HEADER_WITHIN))
    if not "".join(top).strip():
        raise AuditError(f"{path} is empty. It needs a header, then one episode a row.")
    header = _find_header(top, hints.expected_columns)
    if "\0" in top[header.line_number - 1]:
        raise AuditError(
            f"{path} is not UTF-8 text, nor a log of any format that `proxy-audit check --help` "
            "lists. If it is a table, save it as 'CSV UTF-8'."
        )
    columns = [name for name in header.names if name]
    if not columns:
        raise AuditError(f"{path} has no header. Name its columns in the first line.")
    warnings: list[str] = []
    fetch = partial(_fetch, path, header, hints, warnings)
    numeric_columns = _numeric_columns(top, header)
    return Log(path, "a table", columns, numeric_columns, fetch, warnings, is_text=True)


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


# Finding the header


@dataclass(frozen=True)
class _Header:
    line_number: int
    delimiter: str
    names: list[str]
    """These are the header's cells up to the last one that is not empty."""


def _find_header(top: list[str], expected: Sequence[str]) -> _Header:
    """Return the header, which is the first line of `top` that has all the `expected` names.

    If no line has them all, take the one that has most of them. Among equals, take the one with the
    most cells that are not numbers.
    """
    best = _Header(1, ",", [])
    best_score = (-1, 0)
    for line_number, line in enumerate(top, 1):
        for delimiter in [each for each in _DELIMITERS if each in line] or [","]:
            cells = _split(line, delimiter)
            words = [cell for cell in cells if not _looks_numeric(cell)]
            written = by_plain_name(words)
            found = sum(find_column(name, written) is not None for name in expected)
            if expected and found == len(expected):
                return _Header(line_number, delimiter, _trimmed(cells))
            # In a log with one value in each row, the rows below the header hold the names.
            has_values = any(cell.strip() and cell not in words for cell in cells)
            score = (0 if has_values else found, 0 if line.startswith("#") else len(words))
            if score > best_score:
                best_score = score
                best = _Header(line_number, delimiter, _trimmed(cells))
    return best


def _split(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line, or none if it is not valid CSV."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _trimmed(cells: list[str]) -> list[str]:
    """Return the cells without spaces around them, and without the empty cells at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _looks_numeric(cell: str) -> bool:
    """Return whether a cell is empty, a word such as "true", or a number such as 1.5 or 1,5."""
    return as_number(cell) is not None or bool(_NUMBER_LIKE.fullmatch(cell.translate(_TYPOGRAPHY)))


def _numeric_columns(top: list[str], header: _Header) -> set[str]:
    """Return the columns whose cells look like numbers in at least half of the first rows."""
    lines = top[header.line_number :][:_ROWS_TO_SAMPLE]
    rows = [_split(line, header.delimiter) for line in lines]
    rows = [row for row in rows if len(row) >= len(header.names) and _trimmed(row) != header.names]
    return {
        name
        for position, name in enumerate(header.names)
        if sum(_looks_numeric(row[position]) for row in rows) >= len(rows) / 2
    }


# Finding the rows of data


@dataclass(frozen=True)
class _Body:
    """This class holds a file's rows of data as regular CSV, with every row of the same width."""

    data: bytes
    line_numbers: pd.Index
    header: _Header

    def chunks(self, names: list[str], **options: Any) -> Iterator[pd.DataFrame]:
        """Yield the named columns in pieces, as `pandas.read_csv` parses them with `options`."""
        # pandas wants a different name for every column, so the others go by their positions.
        labels = [name if name in names else n for n, name in enumerate(self.header.names)]
        with pd.read_csv(
            io.BytesIO(self.data),
            sep=self.header.delimiter,
            names=labels,
            usecols=[labels.index(name) for name in names],
            skipinitialspace=True,
            skip_blank_lines=False,
            keep_default_na=False,
            chunksize=_ROWS_AT_A_TIME,
            low_memory=False,
            **options,
        ) as chunks:
            for chunk in chunks:
                yield chunk.set_axis(self.line_numbers[chunk.index])


def _read_body(path: Path, header: _Header, warnings: list[str]) -> _Body:
    """Return the rows under the header, without empty rows, comments and repeated headers.

    pandas cannot do this step. It does not report line numbers, and when it is asked for only
    some columns, it overlooks a row that has too many cells.
    """
    require_lines(path, header.line_number)
    delimiter = header.delimiter
    width = len(header.names)
    padding = f' \t"{delimiter}'
    # This matches a line in which quotes only wrap whole cells that would not need them.
    bare_cell = f'[^"\n{delimiter}]*+'
    needless_quotes = re.compile(f'(?:(?:"{bare_cell}"|{bare_cell})[\n{delimiter}])*+')
    line_numbers = []
    buffer = io.BytesIO()
    with _open(path) as file, io.TextIOWrapper(buffer, "utf-8", newline="") as body:
        *_, header_line = itertools.islice(file, header.line_number)
        writer = csv.writer(body, delimiter=delimiter, lineterminator="\n")
        lines = enumerate(file, header.line_number + 1)
        for line_number, line in lines:
            is_regular = (
                line.count(delimiter) == width - 1
                and line[-1] == "\n"
                and line.lstrip(padding)[0] not in "#\n"
                and ('"' not in line or needless_quotes.fullmatch(line))
                and "\0" not in line
                and line != header_line
            )
            if is_regular:
                body.write(line)
                line_numbers.append(line_number)
            elif cells := _irregular_row(path, header, line_number, line, lines, warnings):
                writer.writerow(cells)
                line_numbers.append(line_number)
        body.flush()
        data = buffer.getvalue()
    require_rows(path, len(line_numbers))
    return _Body(data, pd.Index(np.array(line_numbers, np.int64), name="line"), header)


def _irregular_row(
    path: Path,
    header: _Header,
    line_number: int,
    line: str,
    later_lines: Iterator[tuple[int, str]],
    warnings: list[str],
) -> list[str]:
    """Return the cells of the row that begins with `line`, or an empty list to skip the row.

    There is one cell for each column. A quoted cell may hold line breaks, in which case the rest of
    the row is taken from `later_lines`.
    """
    if _COMMENT.match(line.lstrip(" ")):
        return []
    width = len(header.names)
    is_last_and_unended = not line.endswith("\n")
    # The parser takes this extra line only if the file ends inside a quoted cell.
    extra_line = iter([""])
    lines = itertools.chain([line], (text for _, text in later_lines), extra_line)
    try:
        cells = next(csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise AuditError(
            f"{path}, line {line_number} is not valid CSV ({error}). Look for an unclosed quote."
        ) from None
    has_open_quote = next(extra_line, None) is None
    filled = _trimmed(cells)
    # A spreadsheet may put a comment in quotes. With more cells, it is a prompt with a heading.
    is_comment = len(filled) == 1 and bool(_COMMENT.match(filled[0])) and not has_open_quote
    if not filled or filled == header.names or is_comment:
        return []
    # Editors leave the last line break out too, so its absence alone does not show a cut.
    if is_last_and_unended and (
        has_open_quote or len(cells) < width or _UNFINISHED_CELL.fullmatch(cells[-1])
    ):
        warnings.append(cut_off_warning(path))
        return []
    if has_open_quote:
        raise AuditError(
            f"{path}, line {line_number} opens a quote that is never closed. Close it, or delete "
            "the row."
        )
    if len(filled) > width:
        raise AuditError(
            f"{path}, line {line_number} has {len(filled)} cells, but the header names {width}. "
            "If numbers have decimal commas, separate cells with ';'."
        )
    # pandas would silently end a number at a zero byte.
    filled = [cell.replace("\0", "\N{REPLACEMENT CHARACTER}") for cell in filled]
    return filled + [""] * (width - len(filled))


# Parsing the numbers


def _fetch(
    path: Path, header: _Header, hints: Hints, warnings: list[str], names: list[str]
) -> pd.DataFrame:
    """Return the named columns, parsed as numbers unless they are in `hints.text_columns`."""
    body = _read_body(path, header, warnings)
    if not body.data:
        return pd.DataFrame(index=body.line_numbers, columns=names, dtype=float)
    text_names = set(map(plain, hints.text_columns))
    text_columns = [name for name in names if plain(name) in text_names]
    number_columns = [name for name in names if name not in text_columns]
    decimal = hints.decimal or _decimal_mark(path, body, number_columns)
    # pandas' option `thousands` is not used. It drops that mark wherever it stands, so that a
    # stray 2.5 among decimal commas would become 25. `_parsed_cell` checks the mark's place.
    chunks = body.chunks(
        names,
        decimal=decimal,
        dtype=dict.fromkeys(text_columns, str),
        na_values=dict.fromkeys(number_columns, ("NaN", *_spellings(EMPTY_WORDS))),
        true_values=_spellings(TRUE_WORDS),
        false_values=_spellings(FALSE_WORDS),
    )
    parsed = []
    for chunk in chunks:
        for name in number_columns:
            if not pd.api.types.is_numeric_dtype(chunk[name]):
                chunk[name] = chunk[name].astype(object).map(partial(_parsed_cell, decimal=decimal))
        parsed.append(chunk)
    return pd.concat(parsed)


def _spellings(words: Sequence[str]) -> list[str]:
    """Return each word in lower case, in upper case, and with a capital."""
    return [spelling for word in words for spelling in (word, word.upper(), word.title())]


def _decimal_mark(path: Path, body: _Body, names: list[str]) -> str:
    """Return the file's decimal mark, which is "." or ",".

    The first number that makes sense with only one of the marks decides. A number such as "1,234"
    makes sense with both. If no number decides, take the delimiter's usual mark: "," for the
    delimiter ";" and otherwise ".". If a number has the other mark, raise an error that asks the
    user instead.
    """
    delimiter = body.header.delimiter
    # Between comma delimiters, a cell can hold a comma only inside quotes.
    may_have_commas = (b'"' if delimiter == "," else b",") in body.data
    if not may_have_commas and delimiter != ";":
        return "."
    doubts: dict[str, tuple[int, str]] = {}
    for line_number, cell in _cells_with_a_mark(body, names):
        fitting = [mark for mark in ".," if isinstance(_parsed_cell(cell, mark), float)]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            doubts.setdefault("," if "," in cell else ".", (line_number, cell))
    usual_mark = "," if delimiter == ";" else "."
    if doubts.keys() <= {usual_mark}:
        return usual_mark
    line_number, cell = doubts[_THOUSANDS_MARK[usual_mark]]
    raise AuditError(
        f"{path}, line {line_number}: {cell!r} could have a decimal mark or a thousands mark, and "
        "nothing else in the file tells which. Pass --decimal . or --decimal ,"
    )


def _cells_with_a_mark(body: _Body, names: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each cell that holds a point or a comma."""
    for chunk in body.chunks(names, dtype=str):
        for name in names:
            has_mark = chunk[name].str.contains("[.,]", na=False)
            yield from chunk[name][has_mark].items()


def _parsed_cell(cell: Any, decimal: str) -> Any:
    """Return the number in a cell that pandas left as text, such as "1 234,5" or "(2)".

    Brackets mean a minus. A number with a misplaced thousands mark gives a `BadCell`, and anything
    that is not a number is returned as it is.
    """
    if not isinstance(cell, str):
        return cell
    text = cell.translate(_TYPOGRAPHY)
    if not _NUMBER_LIKE.fullmatch(text):
        return cell
    if text.startswith("(") and text.endswith(")"):  # Accountants write a minus this way.
        text = f"-{text[1:-1]}"
    thousands = _THOUSANDS_MARK[decimal]
    if thousands in text and not _GROUPED_NUMBER[decimal].fullmatch(text):
        problem = f"but this file's decimal mark is {decimal!r}. Use one mark throughout."
        return BadCell(cell, problem)
    with suppress(ValueError):
        return float(text.replace(thousands, "").replace(decimal, "."))
    return cell
