"""What a user may say about a log."""

from dataclasses import dataclass

from proxy_audit.records.episodes import DEFAULT_PARTS


@dataclass(frozen=True)
class TableOptions:
    """Which columns to read, and how. None leaves it to the reader."""

    proxy: str | None = None
    true: str | None = None
    decimal: str | None = None
    group: str | None = None
    parts: tuple[str, ...] = DEFAULT_PARTS
    step: str | None = None
    count: str | None = None
    std: str | None = None
    """Each is a column or one number, about the episodes behind a true return that is a mean."""
