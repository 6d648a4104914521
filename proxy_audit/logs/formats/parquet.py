"""Parquet tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from proxy_audit.errors import AuditError
from proxy_audit.logs.sheet import Log, Sheet, negated, positions, require_rows, require_size


class ParquetLog(Log):
    format = "a Parquet table"

    def __init__(self, path: Path) -> None:
        require_size(path)
        self.source = path

    def names(self, expected: Sequence[str]) -> dict[str, bool]:
        kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
        with self._opened() as file:
            return {f.name: any(is_kind(f.type) for is_kind in kinds) for f in file.schema_arrow}

    def sheet(self, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        with self._opened() as file:
            header = file.schema_arrow.names
            found = positions(self.source, header, required, optional)
            table = file.read([header[index] for index in set(found.values())])
            columns = {
                name: table[header[index]].cast(pa.string()).fill_null("").to_pylist()
                for name, index in found.items()
            }
        rows = range(1, len(table) + 1)
        return Sheet(self.source, columns, rows, negated(columns, header), unit="row")

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.source) as file:
                require_rows(self.source, file.metadata.num_rows)
                yield file
        except (pa.ArrowException, UnicodeError) as error:
            raise AuditError(f"{self.source} is not a Parquet table of numbers: {error}") from None
