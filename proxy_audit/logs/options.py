"""This module holds the options with which a user says how to read a log."""

from dataclasses import dataclass

from proxy_audit.records.episodes import DEFAULT_PARTS


@dataclass(frozen=True)
class TableOptions:
    """These options name the columns to read. A value of None leaves the choice to the reader."""

    proxy: str | None = None
    true: str | None = None
    decimal: str | None = None
    """This is the decimal mark of a CSV file, which is "." or ","."""
    group: str | None = None
    """Rows with the same value in this column share randomness, and count as their mean."""
    parts: tuple[str, ...] = DEFAULT_PARTS
    """These are the columns of the terms that add up to the proxy. A name may hold a `*`."""
    step: str | None = None
    count: str | None = None
    """This column, or this one number, says how many episodes lie behind each true mean."""
    std: str | None = None
    """This column, or this one number, is the standard deviation of those episodes' returns."""
