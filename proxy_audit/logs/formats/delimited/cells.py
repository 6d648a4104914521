"""This module turns the text of a CSV file's cells into numbers, as people write them."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from proxy_audit.logs.log import EMPTY_WORDS, FALSE_WORDS, TRUE_WORDS, BadCell, as_number

THOUSANDS_MARK = {".": ",", ",": "."}
"""This maps each decimal mark to the thousands mark that goes with it."""
_GROUPED_NUMBER = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
"""For each decimal mark, this matches a number whose thousands marks are in the right places."""
_NUMBER_LIKE = re.compile(r"\(?[-+]?[\d.,]+([eE][-+]?\d+)?%?\)?")
_TYPOGRAPHY = str.maketrans("\u2212\uff0d\uff0e", "--.", " \t\u00a0\u202f\u2009'\u2019")
"""This table turns typeset and full-width signs into ASCII, and drops spaces and apostrophes."""
_EMPTY_CELLS = pa.array(["NaN", *EMPTY_WORDS, *map(str.upper, EMPTY_WORDS), "None", "Null"])
_CELLS_TO_TRY = 20
_INTEGER = re.compile(r"-?\d+")
_PLAIN_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


def looks_numeric(cell: str) -> bool:
    """Return whether a cell is empty, a word such as "true", or a number such as 1.5 or 1,5."""
    return as_number(cell) is not None or bool(_NUMBER_LIKE.fullmatch(cell.translate(_TYPOGRAPHY)))


def parsed_cell(cell: str, decimal: str) -> float | BadCell | str:
    """Return the number in a cell such as "1 234,5", "81%" or "(2)". Brackets mean a minus.

    A number with a misplaced thousands mark gives a `BadCell`, and anything that is not a number is
    returned as it is.
    """
    text = cell.translate(_TYPOGRAPHY)
    if not _NUMBER_LIKE.fullmatch(text):
        return cell
    if text.startswith("(") and text.endswith(")"):  # Accountants write a minus this way.
        text = f"-{text[1:-1]}"
    whole = 100 if text.endswith("%") else 1
    text = text.removesuffix("%")
    thousands = THOUSANDS_MARK[decimal]
    if thousands in text and not _GROUPED_NUMBER[decimal].fullmatch(text):
        problem = (
            f"but this file's decimal mark seems to be {decimal!r}. Use one mark throughout, or "
            "name it with --decimal."
        )
        return BadCell(cell, problem)
    with suppress(ValueError):
        return float(text.replace(thousands, "").replace(decimal, ".")) / whole
    return cell


def parsed_column(cells: pa.StringArray, decimal_mark: Callable[[], str]) -> NDArray[Any]:
    """Return the cells as integers, floats or flags if they all are, and otherwise as objects.

    An empty cell becomes NaN. Finding the decimal mark may take a pass over the whole file, so
    `decimal_mark` is not called for a column of integers or of words.
    """
    if (numbers := _plain_numbers(cells, decimal_mark)) is not None:
        return numbers
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, _EMPTY_CELLS), None, cells)
    if (numbers := _plain_numbers(cells, decimal_mark)) is not None:
        return numbers
    return _each_distinct_cell(cells, decimal_mark)


def _plain_numbers(cells: pa.StringArray, decimal_mark: Callable[[], str]) -> NDArray[Any] | None:
    """Convert numbers as programs write them, or return None if any cell is not such a number."""
    # Arrow is slow to refuse a whole column, so its first cells show what is worth trying.
    first_cells = cells.drop_null()[:_CELLS_TO_TRY].to_pylist()
    if all(map(_INTEGER.fullmatch, first_cells)):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64()).to_numpy(zero_copy_only=False)
    if not all(map(_PLAIN_NUMBER.fullmatch, first_cells)):
        return None
    if decimal_mark() == ",":
        if pc.match_substring(cells, ".").true_count:  # Arrow would read it as a decimal point.
            return None
        cells = pc.replace_substring(cells, ",", ".")
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def _each_distinct_cell(cells: pa.StringArray, decimal_mark: Callable[[], str]) -> NDArray[Any]:
    """Convert the cells in Python. Flags and names recur, so each is converted only once."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    texts = encoded.dictionary.to_pylist()
    positions = encoded.indices.to_numpy()
    values = [_value_of(text, decimal_mark) for text in texts]
    if all(isinstance(value, bool | float) for value in values):
        return np.array(values)[positions]
    # Beside other text, "yes" and "no" are names too.
    values = [text if isinstance(x, bool) else x for text, x in zip(texts, values, strict=True)]
    return np.array(values, object)[positions]


def _value_of(cell: str | None, decimal_mark: Callable[[], str]) -> float | BadCell | str:
    if cell is None:
        return math.nan
    if cell.casefold() in (*TRUE_WORDS, *FALSE_WORDS):
        return cell.casefold() in TRUE_WORDS
    if _NUMBER_LIKE.fullmatch(cell.translate(_TYPOGRAPHY)):
        return parsed_cell(cell, decimal_mark())
    return cell
