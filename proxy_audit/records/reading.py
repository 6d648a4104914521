"""What was read from a log, and what its rows stand for."""

from dataclasses import dataclass
from enum import StrEnum


class RowKind(StrEnum):
    EPISODE = "episode"
    EVALUATION = "evaluation episode"
    """Played by a frozen policy, so the rows of one step share nothing but that policy."""
    MEAN = "mean"
    """Of the episodes of one batch or one evaluation."""
    ROLLING_MEAN = "rolling mean"

    @property
    def is_episode(self) -> bool:
        return self in (RowKind.EPISODE, RowKind.EVALUATION)


@dataclass(frozen=True)
class Reading:
    """It is shown with every verdict on a log, so that no column is chosen silently."""

    format: str
    row: RowKind
    proxy: str
    true: str
    step: str | None

    def __str__(self) -> str:
        steps = f", at the steps in {self.step!r}" if self.step else ""
        words = f"Read {self.format}: {self.proxy!r} as the proxy and {self.true!r} as the truth"
        rows = (
            "" if self.row.is_episode else f" Each row is a {self.row}, and counts as an episode."
        )
        return f"{words}{steps}.{rows}"
