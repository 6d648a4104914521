"""This module tells a trainer's own rows from the copies and look-alikes around them.

Several processes may print the same row, and a model's completion may read like one.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.console_layouts import COUNTERS, Layout, Row

_FEWEST_ROWS_BETWEEN_RESUMES = 5


def own_rows(path: Path, layout: Layout, rows: Sequence[Row], warnings: list[str]) -> list[Row]:
    """Return the trainer's rows, each once. Add a warning if any others are left out."""
    rows = without_copies(rows)
    usual = usual_names(rows)
    kept = [row for row in rows if _names(row) and (layout.is_table or not _mimics(row, usual))]
    ordered = [row for row in kept if is_usual(row, usual) and row.progress is not None]
    _require_one_training(path, ordered)
    out_of_turn = _lines_out_of_turn(ordered)
    kept = [row for row in kept if row.line_number not in out_of_turn]
    if left_out := {row.line_number for row in rows} - {row.line_number for row in kept}:
        warnings.append(
            "Printed rows that were cut off, or that do not fit the trainer's others, were left "
            f"out: {len(left_out):,}. The first is on line {min(left_out)} of {path.name}."
        )
    return kept


def without_copies(rows: Sequence[Row]) -> list[Row]:
    """Return the rows without those that repeat an earlier one.

    A mean is printed once for each step, so a repeat is a copy. Episodes, and rows with no step,
    may be equal by chance. They count as copies only if all rows before the last are repeated.
    """
    texts = [repr(row.values) for row in rows]  # As text, NaN equals NaN.
    counts = Counter(texts)
    is_all_repeated = all(counts[text] > 1 for text in texts[:-1])
    seen = set()
    kept = []
    for row, text in zip(rows, texts, strict=True):
        may_be_chance = row.progress is None or "episodic_return" in row.values
        if text not in seen or (may_be_chance and not is_all_repeated):
            kept.append(row)
        seen.add(text)
    return kept


def usual_names(rows: Sequence[Row]) -> frozenset[str]:
    """Return the names in the rows on training: the set of names that holds the most numbers."""
    counts = Counter(map(_names, rows))
    return max(counts, key=lambda names: counts[names] * len(names), default=frozenset())


def is_usual(row: Row, usual: frozenset[str]) -> bool:
    """Return whether a row is one on training, and not an evaluation or a summary."""
    return 2 * len(_names(row) & usual) > len(usual)


def _names(row: Row) -> frozenset[str]:
    return frozenset(row.values).difference(COUNTERS)


def _mimics(row: Row, usual: frozenset[str]) -> bool:
    """Return whether a row has only a few of the usual names, and little else."""
    names = _names(row)
    return not is_usual(row, usual) and 2 * len(names & usual) >= len(names)


def _lines_out_of_turn(rows: Sequence[Row]) -> set[int]:
    """Return the lines of the rows whose neighbours are in order, but which are not between them.

    Such a row is no resume, because training goes on from the row before it.
    """
    lines = set()
    before = None
    for row, following in pairwise(rows):
        here, after = _progress(row), _progress(following)
        if before is not None and before < after and not before <= here <= after:
            lines.add(row.line_number)
        else:
            before = here
    return lines


def _progress(row: Row) -> float:
    return row.progress or 0.0


def _require_one_training(path: Path, rows: Sequence[Row]) -> None:
    """Raise an error if the steps go back too often for resumes to explain it."""
    falls = [row for before, row in pairwise(rows) if _progress(row) < _progress(before)]
    if len(falls) > 1 and len(falls) * _FEWEST_ROWS_BETWEEN_RESUMES > len(rows):
        raise AuditError(
            f"{path}, line {falls[0].line_number}: the steps go back, here and {len(falls) - 1:,} "
            "more times. The file may mix several trainings, or hold printed text that reads like "
            "metrics. Keep the lines of one training, in the order in which they were printed."
        )
