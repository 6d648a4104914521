"""These values say what was read from a log, and what the log's rows stand for."""

from dataclasses import dataclass
from enum import StrEnum


class RowKind(StrEnum):
    """A `RowKind` says what one row of a log stands for."""

    EPISODE = "episode"
    EVALUATION = "evaluation episode"
    """The row is an evaluation episode. Rows of one step are independent episodes of one policy."""
    MEAN = "mean"
    """The row is the mean of the episodes of one batch or one evaluation."""
    ROLLING_MEAN = "rolling mean"

    @property
    def is_episode(self) -> bool:
        return self in (RowKind.EPISODE, RowKind.EVALUATION)


@dataclass(frozen=True)
class Reading:
    """A `Reading` names a log's format, and the columns that were read from it.

    It is shown with every verdict on a log, so that no column is chosen silently.
    """

    format: str
    row: RowKind
    proxy: str
    true: str
    step: str | None

    def __str__(self) -> str:
        words = f"Read {self.format}: {self.proxy!r} as the proxy and {self.true!r} as the truth"
        if self.step:
            words += f", at the steps in {self.step!r}"
        if self.row.is_episode:
            return f"{words}."
        return f"{words}. Each row is a {self.row}, and counts as an episode."
