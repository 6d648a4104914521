"""This module holds the options with which a user says how to read a log."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import DEFAULT_PARTS


@dataclass(frozen=True)
class TableOptions:
    """These options name the columns to read. Where one is None, it is worked out from the log."""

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
    """If the true returns are means, this gives the episodes in each, as a number or a column."""
    std: str | None = None
    """This gives the standard deviation of the episodes in each mean, as a number or a column."""
    where: tuple[str, ...] | None = None
    """Only the rows that meet these conditions are used. Each reads "COLUMN=VALUE".

    Where several name the same column, a row may meet any one of them.
    """
    split: str | None = None
    """Each value in this column is a run of its own. Commas separate several columns."""
    paired_by: str | None = None
    """This column names the task or seed of a row. The same ones recur at each step."""
    no_truth: bool | None = None
    """If this is true, no column is read as the truth, whatever it is named."""

    @property
    def split_columns(self) -> list[str]:
        return list(dict.fromkeys(x.strip() for x in (self.split or "").split(",") if x.strip()))


class OptionsNeeded(AuditError):
    """This error says that a log cannot be read until the user gives more options.

    `options` holds those to suggest, such as "--true=gold". It is empty if none is safe to suggest.
    """

    def __init__(self, message: str, options: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.options = list(options)
