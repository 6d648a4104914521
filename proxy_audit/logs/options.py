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
    """Rows with the same value in this column are not independent, so only their mean counts."""
    parts: tuple[str, ...] = DEFAULT_PARTS
    """These are the columns of the terms that add up to the proxy. A name may hold a `*`."""
    step: str | None = None
    count: str | None = None
    """If the true returns are means, this is the number of episodes in each, or a column of it."""
    std: str | None = None
    """This column, or this one number, is the standard deviation of those episodes' returns."""
