"""This module defines the `Log`, which is what the reader of every format returns."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.episodes import LARGEST_RETURN, MOST_PARTS
from proxy_audit.records.reading import RowKind

if TYPE_CHECKING:
    import pandas as pd

TRUE_WORDS = ("true", "yes", "pass", "passed")
FALSE_WORDS = ("false", "no", "fail", "failed")
EMPTY_WORDS = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-")
_WORD_VALUES = {
    **dict.fromkeys(TRUE_WORDS, 1.0),
    **dict.fromkeys(FALSE_WORDS, 0.0),
    **dict.fromkeys(EMPTY_WORDS, math.nan),
}
_PERCENTAGE = re.compile(r"\s*([-+]?\d+(\.\d+)?)\s*%\s*")
_MOST_NAMES_SHOWN = 40
_LONGEST_NAME_SHOWN = 80
_LONGEST_CELL_SHOWN = 40


class MissingColumn(AuditError):
    """This error says that a log lacks a column that was asked for."""


@dataclass(frozen=True)
class BadCell:
    """A `BadCell` stands in for a cell that could not be parsed as a number, and says why.

    It causes an error only if its column is later needed as numbers.
    """

    text: str
    problem: str
    """These words end the error message, after the cell has been quoted."""

    def described(self) -> str:
        """Return the start of the cell in quotes, and then its problem."""
        return f"{self.text[:_LONGEST_CELL_SHOWN]!r}, {self.problem}"


@dataclass(frozen=True)
class Log:
    """A `Log` is one table that a trainer wrote. Its columns are fetched as a DataFrame.

    Only the columns that are asked for are fetched, because a log may be huge or remote.
    """

    source: Path | str
    """Error messages name the log by this."""
    format: str
    """These words follow "Read" in a verdict, as in "Read a Parquet table"."""
    columns: Sequence[str]
    numeric_columns: Collection[str]
    """These columns seem to hold numbers, so they may be suggested to the user."""
    fetch: Callable[[list[str]], "pd.DataFrame"]
    """This function takes the names of columns, and returns those columns as a DataFrame.

    The frame's index says where each row is in the source. For example, an index that is named
    "line" gives error messages such as "log.csv, line 7".
    """
    warnings: list[str] = field(default_factory=list)
    """The reader may add to these warnings while it fetches."""
    row_kind: RowKind | None = None
    """This is what one row stands for. It is None if that depends on which columns are chosen."""
    group: str | None = None
    """This names the column that groups the rows, if the format has one.

    The rows of one group are not independent, like the completions of one prompt.
    """
    is_sparse: bool = False
    """This is true if metrics are logged one by one, so that most rows lack most columns."""
    is_text: bool = False
    """This is true if the file stores numbers as text, so that it has a decimal mark."""
    has_died: bool = False
    """This is true if the source says that the training was killed or has failed."""
    monitor_start: float | None = None
    """For an SB3 monitor file, this is the Unix time at which the file was opened.

    It is NaN if the monitor file does not say, and None for any other log.
    """

    def read(self, required: Sequence[str], optional: Sequence[str] = ()) -> "pd.DataFrame":
        """Return the named columns, under the names by which they were asked for.

        A missing `required` column raises an error, and a missing `optional` one is left out. An
        optional name may hold the wildcard `*`. The columns that it matches come back under
        normalised names: in lower case, with underscores for spaces.
        """
        headings = self._headings(required, optional)
        frame = self.fetch(list(dict.fromkeys(headings.values())))
        return frame[list(headings.values())].set_axis(list(headings), axis="columns")

    def numbers(self, cells: "pd.Series", may_be_text: Flags | None = None) -> Floats:
        """Return a column from `read` as floats, with NaN for an empty cell.

        A cell that is no number raises an error, except in the rows that `may_be_text` marks, where
        it counts as empty. If the column was asked for with a minus, as in "-cost", the values are
        negated.
        """
        try:
            values = _all_as_floats(cells)
        except (TypeError, ValueError, OverflowError):
            values = self._each_as_float(cells, may_be_text)
        huge_rows = np.flatnonzero((values > LARGEST_RETURN) | (values < -LARGEST_RETURN))
        if len(huge_rows):
            row = huge_rows[0]
            raise AuditError(
                f"{self.place(cells.index, row)}: {cells.name} is {values[row]:g}, which cannot be "
                "averaged. Correct it, or delete the row."
            )
        if self.is_negated(cells.name):
            return 0.0 - values  # Unlike a plain minus, this makes no negative zero.
        return values

    def is_negated(self, name: str) -> bool:
        """Return whether `name` asks for a column with its sign flipped, as in "-cost"."""
        return name.strip().startswith("-") and plain(name) not in map(plain, self.columns)

    def place(self, index: "pd.Index", row: int) -> str:
        """Return the words that tell a user where a row is, such as "log.csv, line 7"."""
        return f"{self.source}, {index.name} {index[row]}"

    def _headings(self, required: Sequence[str], optional: Sequence[str]) -> dict[str, str]:
        """Map each requested name to the column's name as the log writes it.

        A missing `required` name raises an error, and a missing `optional` one is left out.
        """
        written = by_plain_name(self.columns)
        missing = [name for name in required if not find_column(name, written)]
        if missing:
            raise MissingColumn(
                f"{self.source} has no column {' or '.join(map(repr, missing))}. Its columns seem "
                f"to be: {listed(self.columns)}."
            )
        wanted = [*required, *optional]
        for pattern in (plain(name) for name in optional if "*" in name):
            matches = [name for name in written if fnmatchcase(name, pattern)]
            wanted += matches[: MOST_PARTS + 1]  # The extra one shows that there are too many.
        occurrences = Counter(map(plain, self.columns))
        headings = {}
        for name in wanted:
            column = find_column(name, written)
            if column is None:
                continue
            if occurrences[plain(column)] > 1:
                namesakes = [each for each in self.columns if plain(each) == plain(column)]
                raise AuditError(
                    f"{self.source} has columns whose names cannot be told apart: "
                    f"{listed(namesakes)}. Rename all but one."
                )
            headings[name] = column
        return headings

    def _each_as_float(self, cells: "pd.Series", may_be_text: Flags | None) -> Floats:
        """Convert the cells one by one, which is slow but finds the row that is at fault."""
        values = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells.to_numpy(object, na_value=np.nan)):
            number = as_number(cell)
            if number is not None:
                values[row] = number
            elif may_be_text is None or not may_be_text[row]:
                place = self.place(cells.index, row)
                raise AuditError(f"{place}: {cells.name} is {no_number(cell).described()}")
        return values


def _all_as_floats(cells: "pd.Series") -> Floats:
    if cells.dtype.kind in "fiub":
        return cells.to_numpy(float, na_value=np.nan, copy=True)
    # As Python objects, dates and durations are refused. pandas would count their nanoseconds.
    return cells.to_numpy(object, na_value=np.nan).astype(float)


def as_number(cell: Any) -> float | None:
    """Return the number in a cell, NaN if the cell is empty, or None if it holds anything else."""
    if cell is None:
        return math.nan
    try:
        return float(cell)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        if not isinstance(cell, str):
            return None
    if percentage := _PERCENTAGE.fullmatch(cell):
        return float(percentage[1]) / 100
    return _WORD_VALUES.get(cell.strip().casefold())


def no_number(cell: Any) -> BadCell:
    """Return a cell that holds no number, with the cause and the fix."""
    if isinstance(cell, BadCell):
        return cell
    if isinstance(cell, list | tuple | np.ndarray) or str(cell).startswith("["):
        problem = (
            "which is a list. Give each of its values a row, as pandas' explode() does, or log "
            "their mean."
        )
        return BadCell(str(cell), problem)
    return BadCell(str(cell), "which is not a number. Correct it, or delete the row.")


def as_texts(cells: "pd.Series") -> list[str]:
    """Return a column of names or ids as stripped strings, with "" for an empty cell."""
    if cells.dtype == object:  # Its cells may be lists, which cannot be factorised.
        return [str(cell).strip() for cell in cells.where(cells.notna(), "").tolist()]
    # Names recur, so the rows with one name share one string. An empty cell has the code -1.
    codes, names = cells.factorize()
    texts = [str(name).strip() for name in names.astype(object)]
    return np.array([*texts, ""], object)[codes].tolist()


def plain(name: object) -> str:
    """Return a column's name in the form in which names are compared.

    That form is lower case, with one underscore for each stretch of spaces or underscores.
    """
    return _plain_text(str(name))


@lru_cache(4096)
def _plain_text(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def by_plain_name(columns: Collection[str]) -> dict[str, str]:
    """Map each column's normalised name (see `plain`) to its name as written."""
    return {plain(name): name for name in columns}


def find_column(name: str, written: dict[str, str]) -> str | None:
    """Return the log's own spelling of the column `name`, or None if there is no such column.

    `written` maps the log's normalised column names to the names as written.

    "-cost" means the column "-cost" if there is one, and otherwise the column "cost".
    """
    return written.get(plain(name)) or written.get(plain(name).removeprefix("-"))


def listed(names: Sequence[str]) -> str:
    """Join column names with commas for an error message, leaving some out if there are many."""
    shown = [repr(name.strip()[:_LONGEST_NAME_SHOWN]) for name in names[:_MOST_NAMES_SHOWN]]
    text = ", ".join(shown)
    if len(names) > len(shown):
        text += f" and {len(names) - len(shown):,} more"
    return text


def cut_off_warning(path: Path, unit: str = "line") -> str:
    """Return the warning for a file whose writer stopped in the middle of a row."""
    return f"The last {unit} of {path.name} was cut off, and is left out."


@contextmanager
def clear_read_errors(source: Path | str) -> Iterator[None]:
    """Turn an error of the operating system into an `AuditError` that names the file."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise AuditError(f"Cannot read {error.filename or source}: {cause}.") from None
