"""This module decides whether a CSV file's numbers have decimal points or decimal commas."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.delimited.blocks import Block, read_blocks
from proxy_audit.logs.formats.delimited.cells import THOUSANDS_MARK, parsed_cell
from proxy_audit.logs.formats.delimited.layout import Layout

_AMBIGUOUS_NUMBER = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"
"""This matches a number that makes sense with either mark, such as "1,234"."""
_VOTES_PER_COLUMN = 100


def find_decimal_mark(path: Path, layout: Layout, names: Sequence[str]) -> str:
    """Return the decimal mark of the named columns, which is "." or ",".

    The first numbers that make sense with only one of the marks decide, by their majority. If there
    are none, take the delimiter's usual mark: "," for the delimiter ";" and otherwise ".". If a
    number then has the other mark, raise an error that asks the user instead.
    """
    usual_mark = "," if layout.delimiter == ";" else "."
    positions = [layout.names.index(name) for name in names]
    sampled_cells = (row[position] for row in layout.sample for position in positions)
    if mark := _majority_mark(sampled_cells, usual_mark):
        return mark

    doubt = None
    for block in read_blocks(path, layout, names):
        telling_cells = (cell for cells in block.columns for cell in _first_telling_cells(cells))
        if mark := _majority_mark(telling_cells, usual_mark):
            return mark
        doubt = doubt or _first_ambiguous_cell(block, THOUSANDS_MARK[usual_mark])
    if doubt is None:
        return usual_mark
    line_number, cell = doubt
    raise AuditError(
        f"{path}, line {line_number}: {cell!r} could have a decimal mark or a thousands mark, and "
        "nothing else in the file tells which. Pass --decimal . or --decimal ,"
    )


def _majority_mark(cells: Iterable[str], usual_mark: str) -> str | None:
    """Return the mark that most cells need, or None if no cell needs one. A tie gives the usual."""
    marks = (usual_mark, THOUSANDS_MARK[usual_mark])
    votes: Counter[str] = Counter()
    for cell in set(cells):  # A setting such as "64,64" in every row gets only one vote.
        fitting = [mark for mark in marks if isinstance(parsed_cell(cell, mark), float)]
        if len(fitting) == 1:
            votes.update(fitting)
    return max(marks, key=votes.__getitem__) if votes else None


def _first_telling_cells(cells: pa.StringArray) -> list[str]:
    """Return the first cells that have a point or a comma, and are not like "1,234"."""
    marked = cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
    telling = marked.filter(pc.invert(pc.match_substring_regex(marked, _AMBIGUOUS_NUMBER)))
    return telling[:_VOTES_PER_COLUMN].to_pylist()


def _first_ambiguous_cell(block: Block, mark: str) -> tuple[int, str] | None:
    """Return the line and the text of a cell like "1,234" that has this mark, if there is one."""
    for cells in block.columns:
        rows = pc.indices_nonzero(pc.match_substring(cells, mark)).to_pylist()
        for row in rows:
            cell = cells[row].as_py()
            if isinstance(parsed_cell(cell, mark), float):
                return block.lines[row], cell
    return None
