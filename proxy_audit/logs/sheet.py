"""Named columns out of a delimited or Parquet file."""

import csv
import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TextIO

from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import MOST_PARTS

LARGEST_FILE = 1 << 30
MOST_ROWS = 10_000_000
HEADER_WITHIN = 100
_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"#(?!\d|N/A|[A-Z/0]+[!?])")  # "#12" and "#DIV/0!" are cells


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: dict[str, list[str]]
    """Cells as text, by the name that was asked for."""
    lines: Sequence[int]
    negated: Collection[str] = ()
    """Names whose minus is not in the header, and so turns the column's sign."""
    delimiter: str | None = None

    def keeping(self, rows: Sequence[bool]) -> "Sheet":
        columns = {name: list(itertools.compress(x, rows)) for name, x in self.columns.items()}
        return replace(self, columns=columns, lines=list(itertools.compress(self.lines, rows)))

    def where(self, row: int) -> str:
        return f"{self.path}, {'line' if self.delimiter else 'row'} {self.lines[row]}"


class _MissingColumn(AuditError):
    pass


def plain(name: object) -> str:
    return re.sub(r"[\s_]+", "_", str(name).strip().casefold())


def _heading(name: str, header: Collection[str]) -> str | None:
    """Which of the plain names in `header` this one means. One that is there as written wins."""
    return next((x for x in (plain(name), plain(name).removeprefix("-")) if x in header), None)


def _negated(names: Collection[str], header: Sequence[str]) -> set[str]:
    return {name for name in names if plain(name) not in map(plain, header)}


def read_sheet(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), hint: str = ""
) -> Sheet:
    """`optional` names may hold a *. `hint` says what to do about a missing column."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise AuditError(f"{path} is over the limit of {LARGEST_FILE >> 30} GiB. Split it.")
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path, required, optional)
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return _read_csv(path, file, required, optional)
    except _MissingColumn as error:
        raise AuditError(f"{error} {hint}") from None
    except OSError as error:
        raise AuditError(f"Cannot read {path}: {error.strerror or error}.") from None


def _find_header(path: Path, top: list[str], required: Sequence[str]) -> tuple[int, str]:
    if not "".join(top).strip():
        raise AuditError(f"{path} is empty. It needs a header, then one episode a row.")
    if "\0" in "".join(top[:3]):
        raise AuditError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as Parquet.")
    likeliest: tuple[tuple[int, int], list[str]] = (-1, 0), []
    for (index, line), delimiter in itertools.product(enumerate(top), _DELIMITERS):
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error:
            continue
        header = set(map(plain, cells))
        found = [name for name in required if _heading(name, header)]
        if len(found) == len(required):
            return index, delimiter
        score = len(found), 0 if line.startswith("#") else sum(bool(c.strip()) for c in cells)
        if score > likeliest[0]:
            likeliest = score, cells
    raise _missing_column(path, required, likeliest[1])


def _missing_column(path: Path, required: Sequence[str], header: Sequence[str]) -> AuditError:
    missing = [name for name in required if not _heading(name, set(map(plain, header)))]
    present = ", ".join(repr(name.strip()[:40]) for name in header[:40])
    return _MissingColumn(
        f"{path} has no column {' or '.join(map(repr, missing))}. Its columns seem to be: "
        f"{present}."
    )


def _positions(
    path: Path, header: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    names = list(map(plain, header))
    if not all(_heading(name, names) for name in required):
        raise _missing_column(path, required, header)
    wanted = [name for name in (*required, *optional) if _heading(name, names)]
    for pattern in (plain(name) for name in optional if "*" in name):
        wanted += [name for name in names if fnmatchcase(name, pattern)][: MOST_PARTS + 1]
    headings = {name: _heading(name, names) or "" for name in wanted}
    for name, heading in headings.items():
        if names.count(heading) > 1:
            raise AuditError(f"{path} has more than one column {name!r}. Rename all but one.")
    return {name: names.index(heading) for name, heading in headings.items()}


def _read_csv(path: Path, file: TextIO, required: Sequence[str], optional: Sequence[str]) -> Sheet:
    top = list(itertools.islice(file, HEADER_WITHIN))
    skipped, delimiter = _find_header(path, top, required)
    if path.stat().st_size > MOST_ROWS:  # counting lines is far quicker than parsing them
        _require_within_limit(path, len(top) - skipped - 1 + sum(1 for _ in file))
        file.seek(0)
        top = list(itertools.islice(file, HEADER_WITHIN))
    lines = itertools.chain(top[skipped:], file)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    numbers: list[int] = []
    try:
        header = next(rows)
        positions = _positions(path, header, required, optional)
        columns: dict[str, list[str]] = {name: [] for name in positions}
        targets = [(columns[name].append, index) for name, index in positions.items()]
        width = max(index for index, name in enumerate(header) if name.strip()) + 1
        for row in rows:
            if row == header or not "".join(row).strip() or _COMMENT.match(row[0]):
                continue
            if len(row) < width:
                row += [""] * (width - len(row))
            elif len(row) > width and "".join(row[width:]).strip():
                raise AuditError(
                    f"{path}, line {skipped + rows.line_num} has {len(row)} cells, but the header "
                    f"names {width}. If numbers have decimal commas, separate cells with ';'."
                )
            for append, index in targets:
                append(row[index])
            numbers.append(skipped + rows.line_num)
            _require_within_limit(path, len(numbers))
    except csv.Error as error:
        raise AuditError(
            f"{path}, line {skipped + rows.line_num} is not valid CSV ({error}). "
            "Look for an unclosed quote."
        ) from None
    return Sheet(path, columns, numbers, _negated(columns, header), delimiter)


def _require_within_limit(path: Path, rows: int) -> None:
    if rows > MOST_ROWS:
        raise AuditError(f"{path} has more than the limit of {MOST_ROWS:,} rows. Split it.")


def _read_parquet(path: Path, required: Sequence[str], optional: Sequence[str]) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            _require_within_limit(path, file.metadata.num_rows)
            header = file.schema_arrow.names
            positions = _positions(path, header, required, optional)
            table = file.read([header[index] for index in set(positions.values())])
        columns = {
            name: table[header[index]].cast(pa.string()).fill_null("").to_pylist()
            for name, index in positions.items()
        }
    except (pa.ArrowException, UnicodeError) as error:
        raise AuditError(f"{path} is not a Parquet table of numbers: {error}") from None
    return Sheet(path, columns, range(1, len(table) + 1), _negated(columns, header))
