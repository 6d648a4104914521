"""This module tells a trainer's own rows from the copies and look-alikes around them.

Several processes may print the same row, and a model's completion may read like one.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.console.console_layouts import COUNTERS, STEP_NAMES, Layout, Row

_FEWEST_ROWS_BETWEEN_RESUMES = 5
_EVALUATION_PREFIXES = ("eval", "val", "test")


def own_rows(path: Path, layout: Layout, rows: Sequence[Row], warnings: list[str]) -> list[Row]:
    """Return the trainer's rows, each once. Add a warning if any others are left out."""
    rows = without_copies(rows, layout)
    usual = usual_names(rows)
    # A model may write one line like the trainer's, but hardly a whole table.
    mimicked = set() if layout.is_table else _mimicked_names(rows, usual)
    kept = [row for row in rows if _names(row) and _names(row) not in mimicked]
    if layout.has_means:
        kept = _first_of_each_step(kept)
    ordered = [row for row in kept if is_usual(row, usual) and row.progress is not None]
    _require_one_training(path, ordered)
    out_of_turn = _lines_out_of_turn(ordered)
    kept = [row for row in kept if row.line_number not in out_of_turn]
    if left_out := {row.line_number for row in rows} - {row.line_number for row in kept}:
        warnings.append(
            "Printed rows that were cut off, repeat a step or do not fit the others were left "
            f"out: {len(left_out):,}. The first is on line {min(left_out)} of {path.name}."
        )
    return kept


def without_copies(rows: Sequence[Row], layout: Layout) -> list[Row]:
    """Return the rows without those that repeat an earlier one.

    A mean is printed once for each step, so a repeat is a copy. Episodes may be equal by chance, so
    they are taken to have only as many copies as every row before the last has.
    """
    texts = [repr(row.values) for row in rows]  # As text, NaN equals NaN.
    counts = Counter(texts)
    copies = min((counts[text] for text in texts[:-1]), default=1)
    seen: Counter[str] = Counter()
    kept = []
    for row, text in zip(rows, texts, strict=True):
        if not seen[text] or (not layout.has_means and seen[text] % copies == 0):
            kept.append(row)
        seen[text] += 1
    return kept


def usual_names(rows: Sequence[Row]) -> frozenset[str]:
    """Return the names in the rows on training: the set of names that holds the most numbers."""
    counts = Counter(map(_names, rows))

    def merit(names: frozenset[str]) -> tuple[bool, int]:
        is_training = any(not name.startswith(_EVALUATION_PREFIXES) for name in names)
        return is_training, counts[names] * len(names)

    return max(counts, key=merit, default=frozenset())


def is_usual(row: Row, usual: frozenset[str]) -> bool:
    """Return whether a row is one on training, and not an evaluation or a summary."""
    return 2 * len(_names(row) & usual) > len(usual)


def _names(row: Row) -> frozenset[str]:
    return frozenset(row.values).difference(COUNTERS)


def _mimicked_names(rows: Sequence[Row], usual: frozenset[str]) -> set[frozenset[str]]:
    """Return the sets of names that mark a row as a look-alike.

    Such a set has a few of the usual names, and little else. A trainer may print short rows too,
    but most of those have a step of their own between the steps of the usual rows around them.
    """
    steps = [row.progress for row in rows if is_usual(row, usual)]
    if None in steps:
        return set()
    bounds = pairwise([-math.inf, *(step or 0.0 for step in steps), -math.inf])
    before, after = next(bounds)
    votes: Counter[frozenset[str]] = Counter()
    for row in rows:
        names = _names(row)
        if is_usual(row, usual):
            before, after = next(bounds)
        elif 2 * len(names & usual) >= len(names):
            votes[names] += 1 if before < _progress(row) < after else -1
    return {names for names, vote in votes.items() if vote < 0}


def _first_of_each_step(rows: Sequence[Row]) -> list[Row]:
    """Return the rows without those that give the same names and labels again, at one step.

    Processes that each print their own figures must not count as further evidence. An epoch is
    rounded, so it does not show that two rows are of one step.
    """
    latest_steps: dict[Hashable, float | None] = {}
    kept = []
    for row in rows:
        has_step = any(name in row.values for name in STEP_NAMES)
        series = (_names(row), row.labels)
        if not has_step or latest_steps.get(series) != row.progress:
            kept.append(row)
        latest_steps[series] = row.progress
    return kept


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
