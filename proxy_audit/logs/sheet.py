"""What every format's reader gives: a `Log`, whose columns are fetched by name as a `Sheet`."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import MOST_PARTS
from proxy_audit.records.reading import RowKind

LARGEST_FILE = 1 << 30
MOST_ROWS = 10_000_000


@dataclass(frozen=True)
class Sheet:
    source: Path | str
    columns: dict[str, list[str]]
    """Cells as text, by the name that was asked for."""
    lines: Sequence[object]
    """Where each row is in the source, counted in `unit`."""
    negated: Collection[str] = ()
    """Names whose minus is not in the header, and so turns the column's sign."""
    delimiter: str | None = None
    unit: str = "line"
    warnings: Sequence[str] = ()

    def keeping(self, rows: Sequence[bool]) -> "Sheet":
        columns = {name: list(itertools.compress(x, rows)) for name, x in self.columns.items()}
        return replace(self, columns=columns, lines=list(itertools.compress(self.lines, rows)))

    def where(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"


class Log:
    """One file, or whatever else holds one table."""

    source: Path | str
    format: str
    row: RowKind | None = None
    """None if that depends on the column."""
    group: str | None = None
    """The column whose equal cells mark shared randomness, if the format has one."""

    def names(self, expected: Sequence[str]) -> dict[str, bool]:
        """Each column, and whether it seems to hold numbers. `expected` helps to find a header."""
        raise NotImplementedError

    def sheet(self, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        """`optional` names may hold a *."""
        raise NotImplementedError


class MissingColumn(AuditError):
    pass


@contextmanager
def clear_read_errors(source: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise AuditError(f"Cannot read {error.filename or source}: {cause}.") from None


def listed(names: Sequence[str], most: int = 40) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name.strip()[:80]) for name in names[:most]) + more


def plain(name: object) -> str:
    return re.sub(r"[\s_]+", "_", str(name).strip().casefold())


def heading(name: str, header: Collection[str]) -> str | None:
    """Which of the plain names in `header` this one means. One that is there as written wins."""
    return next((x for x in (plain(name), plain(name).removeprefix("-")) if x in header), None)


def negated(names: Iterable[str], header: Sequence[str]) -> set[str]:
    present = set(map(plain, header))
    return {name for name in names if plain(name) not in present}


def positions(
    source: Path | str, header: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    """Where in `header` each name is, of those that are there."""
    names = list(map(plain, header))
    if missing := [name for name in required if not heading(name, names)]:
        raise MissingColumn(
            f"{source} has no column {' or '.join(map(repr, missing))}. Its columns seem to be: "
            f"{listed(header)}."
        )
    wanted = [name for name in (*required, *optional) if heading(name, names)]
    for pattern in (plain(name) for name in optional if "*" in name):
        wanted += [name for name in names if fnmatchcase(name, pattern)][: MOST_PARTS + 1]
    headings = {name: heading(name, names) or "" for name in wanted}
    for name, found in headings.items():
        if names.count(found) > 1:
            raise AuditError(f"{source} has more than one column {name!r}. Rename all but one.")
    return {name: names.index(found) for name, found in headings.items()}


def require_size(path: Path, size: int | None = None, limit: int = LARGEST_FILE) -> None:
    """`size` is by default the file's own."""
    if (path.stat().st_size if size is None else size) > limit:
        amount = f"{limit >> 30} GiB" if limit >> 30 else f"{limit >> 20} MiB"
        raise AuditError(f"{path} is over the limit of {amount}. Split it.")


def require_rows(source: Path | str, rows: int) -> None:
    if rows > MOST_ROWS:
        raise AuditError(f"{source} has more than the limit of {MOST_ROWS:,} rows. Split it.")


def require_lines(path: Path, not_rows: int = 0) -> None:
    """Counting lines is far quicker than parsing them."""
    if path.stat().st_size > MOST_ROWS:
        with path.open("rb") as file:
            pieces = iter(partial(file.read, 1 << 20), b"")
            for lines in itertools.accumulate(piece.count(b"\n") for piece in pieces):
                require_rows(path, lines - not_rows)


def cut_off(path: Path, what: str = "line") -> str:
    return f"The last {what} of {path.name} was cut off, and is left out."
