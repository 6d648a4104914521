"""Cells into numbers, with one decimal mark for the whole file and no guessing."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.sheet import Sheet
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import LARGEST_RETURN

_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"} | dict.fromkeys(
    ["", "na", "n/a", "#n/a", "<na>", "null", "none", "-"], "nan"
)
_SPELLINGS = {
    case(word): text for word, text in _WORDS.items() for case in (str, str.upper, str.title)
}
_SWAP_MARKS = str.maketrans(",.", ".,")
_SPACING = str.maketrans({"\u2212": "-"} | dict.fromkeys(" \t\u00a0\u202f\u2009'\u2019"))
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\{other}\d*)?")
    for mark, other in (",.", ".,")
}
_NUMERIC = re.compile(r"\(?[-+]?[\d.,]+([eE][-+]?\d+)?\)?")
_OTHER = {",": ".", ".": ","}


def looks_numeric(cell: str) -> bool:
    """An empty cell does too."""
    text = cell.translate(_SPACING).casefold()
    return text in _WORDS or text == "nan" or bool(_NUMERIC.fullmatch(text))


def read_numbers(sheet: Sheet, names: Sequence[str], decimal: str | None) -> dict[str, Floats]:
    """NaN where a cell is empty."""
    decimal = decimal or decimal_mark(sheet, names)
    return {name: _column(sheet, name, decimal) for name in names}


def decimal_mark(sheet: Sheet, names: Sequence[str]) -> str:
    marks = {mark for name in names for mark in ",." if mark in "".join(sheet.columns[name])}
    if not marks or (marks == {"."} and sheet.delimiter != ";"):
        return "."
    doubtful = None
    for name in names:
        for row, cell in enumerate(sheet.columns[name]):
            cell = cell.translate(_SPACING)
            found = re.findall("[.,]", cell) if _NUMERIC.fullmatch(cell) else []
            if len(found) > 1:
                return str(found[-1] if found[-1] != found[0] else _OTHER[found[0]])
            if found and not _GROUPED[found[0]].fullmatch(cell):
                return str(found[0])
            if found:
                doubtful = doubtful or (row, cell)
    if doubtful is None:
        return "."
    if marks == {","} and sheet.delimiter == ";":
        return ","
    raise AuditError(
        f"{sheet.where(doubtful[0])}: {doubtful[1]!r} could have a decimal mark or a thousands "
        "mark, and nothing else in the file tells which. Pass --decimal . or --decimal ,"
    )


def _column(sheet: Sheet, name: str, decimal: str) -> Floats:
    cells = sheet.columns[name]
    try:
        values = _plain_numbers(cells, decimal)
    except ValueError:
        values = np.array([_cell(sheet, name, row, decimal) for row in range(len(cells))], float)
    if (huge := np.flatnonzero(np.abs(values) > LARGEST_RETURN)).size:
        raise AuditError(
            f"{sheet.where(huge[0])}: {name} is {cells[huge[0]].strip()[:40]}, which cannot be "
            "averaged. Correct it, or delete the row."
        )
    return 0.0 - values if name in sheet.negated else values


def _plain_numbers(cells: list[str], decimal: str) -> Floats:
    """The quick way, for a column that holds nothing unusual."""
    if decimal == ",":
        cells = [cell.translate(_SWAP_MARKS) for cell in cells]
    return np.fromiter(map(float, map(_SPELLINGS.get, cells, cells)), float, len(cells))


def _cell(sheet: Sheet, name: str, row: int, decimal: str) -> float:
    cell = sheet.columns[name][row]
    text = cell.translate(_SPACING).casefold()
    thousands = _OTHER[decimal]
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    if thousands in text:
        if not _GROUPED[thousands].fullmatch(text):
            raise AuditError(
                f"{sheet.where(row)}: {name} is {cell[:40]!r}, but this file's decimal mark is "
                f"{decimal!r}. Use one mark throughout."
            )
        text = text.replace(thousands, "")
    try:
        return float(_WORDS.get(text, text).replace(decimal, "."))
    except ValueError:
        raise AuditError(
            f"{sheet.where(row)}: {name} is {cell[:40]!r}, which is not a number. "
            "Correct it, or delete the row."
        ) from None


def require_filled(name: str, values: Floats, where: Callable[[int], str]) -> None:
    if (empty := np.flatnonzero(np.isnan(values))).size:
        raise AuditError(
            f"{where(empty[0])}: {name} is empty. Only the true return may be left out: "
            "fill the cell in, or delete the row."
        )
