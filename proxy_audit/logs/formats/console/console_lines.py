"""This module turns a terminal's output into plain lines, and printed values into numbers."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TextIO

from proxy_audit.logs.log import as_number, cut_off_warning
from proxy_audit.logs.size_limits import MIB, require_rows

Lines = Iterable[tuple[int, str]]
"""Each item is a line's number and its text. A progress bar puts many texts on one line."""

LONGEST_LINE = MIB // 4
"""A longer line is a printed prompt or array, and is skipped."""
_LINES_REMEMBERED = 200
_DECORATION = re.compile(
    r"\x1b\[[\d;?]{0,40}[A-Za-z]"  # Colours and movements of the cursor.
    r"|\[[\d;]{1,20}m"  # Colours that lost their escape character when they were pasted.
    r"|\[repeated \d+x across cluster\]"  # Ray adds this to a line that many workers print.
)
_WRAPPED_NUMBER = re.compile(r"(?:[A-Za-z][\w.]*+\()?\[? *+([^\s()\[\]]++) *+\]?\)?")


def open_text(path: Path) -> TextIO:
    """Open a file so that a carriage return ends a line, but can be told from a line feed."""
    return path.open(encoding="utf-8-sig", errors="replace", newline="")


def lines_of_file(path: Path, warnings: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the lines of a whole file, as `plain_lines` does."""
    with open_text(path) as file:
        yield from plain_lines(file, path, warnings)


def plain_lines(file: TextIO, path: Path, warnings: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not empty, without their colours.

    A last line that was cut off is left out, and adds a warning.
    """
    line_number = 1
    is_within_long_line = False
    recent: deque[str] = deque(maxlen=_LINES_REMEMBERED)
    for count, raw in enumerate(iter(partial(file.readline, LONGEST_LINE), "")):
        require_rows(path, count)
        is_ended = raw.endswith(("\n", "\r"))
        is_long = is_within_long_line or len(raw) == LONGEST_LINE
        is_within_long_line = is_long and not is_ended
        text = "" if is_long else _DECORATION.sub("", raw).rstrip()
        if text and (is_ended or _seems_whole(text, recent)):
            recent.append(text)
            yield line_number, text
        elif text:
            warnings.append(cut_off_warning(path))
        line_number += raw.endswith("\n")


def _seems_whole(text: str, earlier: Iterable[str]) -> bool:
    """Return whether a last line that has no line break is complete.

    Editors leave that break out too. A line counts as whole if it closes a bracket, or if its last
    word is that of an earlier line, with other digits but just as many.
    """

    def ending(line: str) -> str:
        return re.sub(r"\d", "0", line.rpartition(" ")[2])

    return text.endswith(("}", "]", ")")) or ending(text) in map(ending, earlier)


def printed_number(text: str) -> float | None:
    """Return the number in text such as `0.5`, `'0.5'`, `[0.5]` or `np.float64(0.5)`, or None."""
    match = _WRAPPED_NUMBER.fullmatch(text.strip(" '\""))
    return as_number(match[1]) if match else None
