"""This package reads a trainer's console output that was saved to a file of any name.

`console_lines` makes plain lines of the file, a parser in `console_layouts` finds the rows among
them, `console_rows` drops copies and look-alikes, and `console_steps` adds missing steps.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format, delimited, names_a_reward
from proxy_audit.logs.formats.console.console_layouts import (
    COUNTERS,
    EPOCH,
    LAYOUTS,
    OWN_LAYOUTS,
    Layout,
    Row,
)
from proxy_audit.logs.formats.console.console_lines import lines_of_file, open_text, plain_lines
from proxy_audit.logs.formats.console.console_rows import own_rows, without_copies
from proxy_audit.logs.formats.console.console_steps import add_steps
from proxy_audit.logs.formats.loaded import log_of_dicts
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, by_plain_name, find_column, plain
from proxy_audit.logs.path_names import run_numbers
from proxy_audit.logs.size_limits import MIB, require_lines, require_size

METRICS_WITHIN = 16 * MIB
"""The first metrics must be among this many characters at the top of the file."""
MOST_NUMBERS = 5_000_000
_LINES_TO_SAMPLE = 200_000
_ROWS_TO_SAMPLE = 200
_FEWEST_ROWS = 3
"""Fewer rows than this may be a printed setting or sample, and no training."""
_TOP_OF_A_TABLE = MIB // 16
_TABLE_SUFFIXES = (".csv", ".tsv")
_STDOUT_SUFFIXES = (".log", ".out")
_CONSOLE_NAME = re.compile(r"(^|\.)(log|out|err|stdout|stderr|o\d+)(\.\d+)?$", re.I)
_BARE_NUMBER = re.compile(r"[-+]?[\d.,]++(e[-+]?\d+)?|true|false", re.I)
_ELLIPSIS = re.compile(r"\.\.\.|…")


class ConsoleOutput(Format):
    def handles_in_file(self, path: Path, hints: Hints) -> list[LogHandle]:
        if _is_table(path):
            return []
        layout, _ = _sample(path)
        if layout or (_CONSOLE_NAME.search(path.name) and _lacks_header(path, hints)):
            return [LogHandle([path], partial(_open, path, layout))]
        return []

    def is_found(self, path: Path) -> bool:
        """Return whether a file is named like console output, and is that of a training.

        A training that crashed at once counts too, or only the seeds that survived would be seen.
        """
        has_name = _CONSOLE_NAME.search(path.name) or path.suffix.lower() == ".txt"
        if not has_name or _is_table(path):
            return False
        _, rows = _sample(path)
        names = {name for row in rows for name in row.values}
        if names_a_reward(names):
            return len(rows) >= _FEWEST_ROWS or not names.isdisjoint(COUNTERS)
        is_of_a_seed = path.suffix in _STDOUT_SUFFIXES and run_numbers(path.name)
        return bool(is_of_a_seed) and _has_traceback(path)


FORMAT = ConsoleOutput()


def _is_table(path: Path) -> bool:
    """Return whether the file is CSV: by its name, or as most of its first rows hold bare numbers.

    This is asked first, because a table's cells may quote anything, console output included.
    """
    if path.suffix.lower() in _TABLE_SUFFIXES:
        return True
    with open_text(path) as file:
        top = file.read(_TOP_OF_A_TABLE)
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            reader = csv.reader(io.StringIO(top, newline=""), delimiter=delimiter)
            rows = [row for row in reader if any(row)]
            widths = Counter(len(row) for row in rows if _count_bare_numbers(row) >= 2)
            if 2 * max(widths.values(), default=0) >= max(len(rows), 1):
                return True
    return False


def _has_traceback(path: Path) -> bool:
    with open_text(path) as file:
        return "Traceback (most recent call last)" in file.read(METRICS_WITHIN)


def _count_bare_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_BARE_NUMBER.fullmatch(cell.strip())) for cell in cells)


def _lacks_header(path: Path, hints: Hints) -> bool:
    """Return whether the file is text with no header that names the wanted columns."""
    try:
        require_size(path, path.stat().st_size)
        written = by_plain_name(delimited.FORMAT.read(path, hints).columns)
    except AuditError:  # The CSV format will report this when the run is read.
        return False
    return not any(find_column(name, written) for name in hints.expected_columns)


def _sample(path: Path) -> tuple[Layout | None, list[Row]]:
    """Return the layout that finds the most numbers at the top of the file, and its first rows."""
    with open_text(path) as file:
        top = file.read(METRICS_WITHIN)
    samples = {}
    for layout in LAYOUTS:
        if any(mark in top for mark in layout.marks):
            lines = islice(plain_lines(io.StringIO(top, newline=""), path, []), _LINES_TO_SAMPLE)
            rows = (row for row in layout.rows(lines) if len(row.values) > 1)
            samples[layout] = without_copies(list(islice(rows, _ROWS_TO_SAMPLE)), layout)

    def merit(layout: Layout) -> tuple[bool, bool, int]:
        rows = samples[layout]
        numbers = sum(len(row.values) for row in rows)
        return len(rows) >= _FEWEST_ROWS, layout not in OWN_LAYOUTS, numbers

    best = max((layout for layout in samples if samples[layout]), key=merit, default=None)
    return best, samples[best] if best else []


def _open(path: Path, layout: Layout | None, hints: Hints) -> list[Log]:
    require_size(path, path.stat().st_size)
    require_lines(path)
    warnings: list[str] = []
    rows = own_rows(path, layout, list(_rows(path, layout, warnings)), warnings) if layout else []
    if not rows and _has_traceback(path):
        raise AuditError(f"{path} holds a traceback, and no metrics. Run that training again.")
    if not layout or not rows:
        raise AuditError(
            f"{path} is no table, and its first {METRICS_WITHIN // MIB} MiB hold no metrics as "
            "Hugging Face, verl, OpenRLHF, SB3, rsl_rl, CleanRL, OmniSafe or Tinker print them, "
            "nor lines such as `step=5 reward=0.7`. "
            "Trainers print to stdout, so save that, with long lines unbroken. Or give one of the "
            "logs that `proxy-audit check --help` lists."
        )
    printed = dict.fromkeys(name for row in rows for name in row.values)
    names = {name: _column_name(name, layout, hints) for name in printed}
    if printed.keys() & set(COUNTERS) == {EPOCH}:
        add_steps(path, rows, warnings)
    dicts = [
        # A text under the name of a series, such as "n/a", is no label.
        {name: text for name, text in row.labels if name not in names}
        | {names.get(name, name): number for name, number in row.values.items()}
        for row in rows
    ]
    places = pd.Index([row.line_number for row in rows], name="line")
    log = log_of_dicts(path, layout.description, dicts, places)
    return [replace(log, warnings=warnings, row_kind=layout.row_kind, is_sparse=True)]


def _rows(path: Path, layout: Layout, warnings: list[str]) -> Iterator[Row]:
    numbers = 0
    for row in layout.rows(lines_of_file(path, warnings)):
        numbers += max(len(row.values) + len(row.labels), 2)
        if numbers > MOST_NUMBERS:
            raise AuditError(f"{path} prints more than the limit of {MOST_NUMBERS:,} numbers.")
        yield row


def _column_name(printed: str, layout: Layout, hints: Hints) -> str:
    """Return the name that a column has in the trainer's other logs.

    If the user asked for it by another of its names, return that. So a name that the trainer cut
    short to fit its table can be given in full.
    """
    names = [*layout.logged_names(printed), printed] if layout.logged_names else [printed]
    asked = [name.removeprefix("-") for name in hints.expected_columns]
    for name in names:
        if plain(name) in map(plain, asked):
            return name
    if len(_ELLIPSIS.findall(printed)) in (1, 2):  # Both the group and the name may be cut.
        pattern = _ELLIPSIS.sub("*", plain(printed))
        return next((name for name in asked if fnmatchcase(plain(name), pattern)), names[0])
    return names[0]
