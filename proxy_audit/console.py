"""This module formats what is printed: wrapped lines, tables, and commands for the user's shell."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from proxy_audit.uris import public_uri

LONGEST_LINE = 160
VERBATIM = "    "
"""A line that begins with this indent is meant to be pasted, so it is never wrapped."""
_ENDS_IN_A_LINK = re.compile(r".*: \S+://\S+")
_BETWEEN_SENTENCES = re.compile(r"(?<=[.?]) (?=[A-Z])")


def say(verbose: int, news: object) -> None:
    """Print `news` after the prefix "proxy-audit: ", unless `verbose` is 0."""
    if verbose:
        print(wrapped(f"proxy-audit: {news}"), flush=True)


def wrapped(text: str) -> str:
    """Break long lines between sentences, or else between words. A link or a path stays whole."""
    return "\n".join(piece for line in text.split("\n") for piece in _wrapped_line(line))


def _wrapped_line(line: str) -> Iterator[str]:
    if len(line) <= LONGEST_LINE or line.startswith(VERBATIM) or _ENDS_IN_A_LINK.fullmatch(line):
        yield line
        return
    for sentences in _packed(_BETWEEN_SENTENCES.split(line), LONGEST_LINE, indent="  "):
        yield from textwrap.wrap(
            sentences,
            LONGEST_LINE,
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )


def _packed(pieces: Sequence[str], width: int, indent: str) -> list[str]:
    """Join pieces of text into lines of up to `width` characters, indenting all but the first."""
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + 1 + len(piece) <= width:
            lines[-1] += f" {piece}"
        else:
            lines.append(indent + piece)
    return lines


def command(program: str, *arguments: object) -> str:
    """Return a shell command, ready to paste, that runs `program` with these arguments.

    `program` is "proxy-audit" or "mlflow". The copy in this Python's environment is used. A
    tracking URI is given without its secrets, which the command then takes from MLflow's setting.
    """
    words = _launcher(program)
    for previous, word in pairwise(["", *map(str, arguments)]):
        words.append(public_uri(word) if previous == "--tracking-uri" else word)
    if os.name == "nt":
        return VERBATIM + subprocess.list2cmdline(words)
    first, *rest = map(shlex.quote, words)
    return " \\\n".join(_packed([VERBATIM + first, *rest], LONGEST_LINE - 2, VERBATIM + "  "))


def _launcher(program: str) -> list[str]:
    """Return the start of a shell command that runs `program` from this Python's environment.

    The bare name is used only if the PATH leads to that same copy of the program.
    """
    ours = shutil.which(program, path=sysconfig.get_path("scripts"))
    on_path = shutil.which(program)
    if ours is None:
        return [sys.executable, "-m", program.replace("-", "_")]
    return [program if on_path and Path(on_path).samefile(ours) else ours]


def table(rows: Iterable[Sequence[str]]) -> str:
    """Lay rows out in left-aligned columns. No cell is shortened, so that a path can be copied."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
