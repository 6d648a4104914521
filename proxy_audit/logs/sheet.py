"""Named columns out of a delimited or Parquet file."""

import csv
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TextIO

from proxy_audit.errors import AuditError

LARGEST_FILE = 1 << 30
MOST_ROWS = 10_000_000
HEADER_WITHIN = 100
MOST_MATCHES = 16
_DELIMITERS = ",;\t|"
_COMMENT = re.compile(r"#(?!\d|N/A|[A-Z/0]+[!?])")  # "#12" and "#DIV/0!" are cells


@dataclass(frozen=True)
class Sheet:
    path: Path
    columns: dict[str, list[str]]
    """Cells as text, by the name that was asked for."""
    lines: Sequence[int]
    delimiter: str | None = None

    def where(self, row: int) -> str:
        return f"{self.path}, {'line' if self.delimiter else 'row'} {self.lines[row]}"


class _MissingColumn(AuditError):
    pass


def plain(name: object) -> str:
    return re.sub(r"[\s_]+", "_", str(name).strip().casefold())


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
    wanted = set(map(plain, required))
    likeliest: tuple[tuple[int, int], list[str]] = (-1, 0), []
    for (index, line), delimiter in itertools.product(enumerate(top), _DELIMITERS):
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        except csv.Error:
            continue
        found = wanted & set(map(plain, cells))
        if found == wanted:
            return index, delimiter
        score = len(found), 0 if line.startswith("#") else sum(bool(c.strip()) for c in cells)
        if score > likeliest[0]:
            likeliest = score, cells
    raise _missing_column(path, required, likeliest[1])


def _missing_column(path: Path, required: Sequence[str], header: Sequence[str]) -> AuditError:
    missing = [name for name in required if plain(name) not in map(plain, header)]
    present = ", ".join(repr(name.strip()[:40]) for name in header[:40])
    return _MissingColumn(
        f"{path} has no column {' or '.join(map(repr, missing))}. Its columns seem to be: "
        f"{present}."
    )


def _positions(
    path: Path, header: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    names = list(map(plain, header))
    if not set(map(plain, required)) <= set(names):
        raise _missing_column(path, required, header)
    wanted = [name for name in (*required, *optional) if plain(name) in names]
    for pattern in (plain(name) for name in optional if "*" in name):
        wanted += [name for name in names if fnmatchcase(name, pattern)][:MOST_MATCHES]
    for name in wanted:
        if names.count(plain(name)) > 1:
            raise AuditError(f"{path} has more than one column {name!r}. Rename all but one.")
    return {name: names.index(plain(name)) for name in wanted}


def _read_csv(path: Path, file: TextIO, required: Sequence[str], optional: Sequence[str]) -> Sheet:
    top = list(itertools.islice(file, HEADER_WITHIN))
    skipped, delimiter = _find_header(path, top, required)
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
    return Sheet(path, columns, numbers, delimiter)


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
    return Sheet(path, columns, range(1, len(table) + 1))
