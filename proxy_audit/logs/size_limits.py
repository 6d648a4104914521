"""This module refuses logs that are too large, before any time is spent on parsing them."""

from pathlib import Path

import numpy as np

from proxy_audit.errors import AuditError

MIB = 1 << 20
GIB = 1 << 30
LARGEST_FILE = GIB
MOST_ROWS = 10_000_000


def require_size(source: Path, size: int, limit: int = LARGEST_FILE) -> None:
    """Raise an error if `size` is over `limit`. Both are in bytes."""
    if size > limit:
        amount = f"{limit // GIB} GiB" if limit >= GIB else f"{limit // MIB} MiB"
        raise AuditError(f"{source} is over the limit of {amount}. Split it.")


def require_rows(source: Path | str, rows: int) -> None:
    """Raise an error if a log has too many rows."""
    if rows > MOST_ROWS:
        raise AuditError(f"{source} has more than the limit of {MOST_ROWS:,} rows. Split it.")


def require_lines(path: Path, header_lines: int = 0) -> None:
    """Raise an error if a text file has too many lines. Counting is far quicker than parsing."""
    if path.stat().st_size <= MOST_ROWS:
        return
    rows = -header_lines
    with path.open("rb") as file:
        while block := file.read(MIB):
            rows += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            require_rows(path, rows)
