"""This module reads a column whose cells name something, such as an arm, a run or a task."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.log import EMPTY_WORDS, FALSE_WORDS, TRUE_WORDS, BadCell
from proxy_audit.records.arrays import Flags, Ints

if TYPE_CHECKING:
    import pandas as pd

EMPTY = -1
"""This is the code of an empty cell."""
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_WORD_MEANINGS: dict[str, Decimal | str] = {
    **dict.fromkeys(TRUE_WORDS, Decimal(1)),
    **dict.fromkeys(FALSE_WORDS, Decimal(0)),
    **dict.fromkeys(EMPTY_WORDS, ""),
}


@dataclass(frozen=True)
class Categories:
    """This class holds a column's distinct values, and says which of them each row has."""

    names: list[str]
    """These are the values as text, in natural order. So they do not depend on the rows' order."""
    codes: Ints
    """This has each row's index in `names`, or `EMPTY`."""

    @classmethod
    def of(cls, cells: "pd.Series") -> "Categories":
        codes, values = _factorised(cells)
        # A float32 shows as 0.1 only while it is still a numpy number.
        texts = [_as_name(value) for value in values.to_numpy()]
        names = sorted(set(texts) - {""}, key=natural_order)
        code_of = {name: code for code, name in enumerate(names)}
        # pandas gives an empty cell the code -1, which picks the extra entry at the end.
        new_codes = np.array([*(code_of.get(text, EMPTY) for text in texts), EMPTY])
        return cls(names, new_codes[codes])

    def rows_with(self, value: str) -> Flags:
        """Flag the rows that have this value, as a user typed it.

        If no cell is written exactly so, letter case is ignored, "1e-3" matches 0.001, and "true"
        matches 1. An empty value matches the empty cells.
        """
        value = _as_name(value)
        if value in self.names:
            return np.asarray(self.codes == self.names.index(value))
        meaning = _meaning(value)
        matches = [_meaning(name) == meaning for name in (*self.names, "")]
        return np.array(matches)[self.codes]

    def lookalikes(self, values: Sequence[str], is_matched: Flags) -> list[str]:
        """Return the names that are nearly one of `values`, but whose rows were not matched."""
        wanted = set(map(_roughly, values))
        codes = [code for code, name in enumerate(self.names) if _roughly(name) in wanted]
        return [self.names[code] for code in codes if not is_matched[self.codes == code].any()]


def codes_of(cells: "pd.Series") -> Ints:
    """Number a column's values as they come, with `EMPTY` for an empty cell.

    This is much faster than `Categories` where there are millions of values.
    """
    codes, values = _factorised(cells)
    if values.dtype.kind not in "fiub":
        for code in np.flatnonzero(values.isin([""])):
            codes[codes == code] = EMPTY
    return codes


def _factorised(cells: "pd.Series") -> tuple[Ints, "pd.Index"]:
    try:
        return cells.factorize()  # type: ignore[no-any-return]
    except TypeError:  # A prompt may be a list of messages, which has no hash.
        return cells.map(str, na_action="ignore").factorize()  # type: ignore[no-any-return]


def _as_name(cell: object) -> str:
    """Return a cell as text. A whole number reads the same whether it was stored as 3 or as 3.0."""
    text = (cell.text if isinstance(cell, BadCell) else str(cell)).strip()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def _roughly(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".,;: ")


def _meaning(text: str) -> Decimal | str:
    """Return a value in the form in which its spellings are equal. Long ids keep every digit."""
    text = text.casefold()
    if text in _WORD_MEANINGS:
        return _WORD_MEANINGS[text]
    try:
        number = Decimal(text.replace(",", "."))
    except InvalidOperation:
        return text
    return number if number.is_finite() else text
