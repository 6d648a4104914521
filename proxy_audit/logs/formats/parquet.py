"""This module reads Parquet tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import Log
from proxy_audit.logs.size_limits import require_rows


class Parquet(Format):
    endings = (".parquet", ".pq")

    def read(self, path: Path, hints: Hints) -> Log:
        with _opened(path) as file:
            require_rows(path, file.metadata.num_rows)
            schema = file.schema_arrow
        ranges = list(_ranges(schema))
        numeric_columns = [*ranges, *(x.name for x in schema if _is_numeric(x.type))]
        columns = [*schema.names, *ranges]
        return Log(path, "a Parquet table", columns, numeric_columns, partial(_fetch, path))


FORMAT = Parquet()


def row_count(path: Path) -> int:
    with _opened(path) as file:
        return int(file.metadata.num_rows)


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _ranges(schema: pa.Schema) -> dict[str, range]:
    """Return any named index that is evenly spaced, since pandas stores no column for that."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index["name"] and index["name"] not in schema.names
    }


def _fetch(path: Path, names: list[str]) -> pd.DataFrame:
    with _opened(path) as file:
        # Without its metadata, a stored index stays a column. As floats, long ids would collide.
        ranges = _ranges(file.schema_arrow)
        table = file.read([name for name in names if name not in ranges])
        frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    frame = frame.assign(**{name: ranges[name] for name in names if name in ranges})
    for column in table.schema:
        if pa.types.is_nested(column.type):  # A list of messages can only be compared as text.
            frame[column.name] = [str(x) if x else None for x in table[column.name].to_pylist()]
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, UnicodeError) as error:
        raise AuditError(
            f"{path} is damaged, or is not a Parquet table ({error}). Write or copy it again."
        ) from None
