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
    true: str | None
    """This is None if the log has no true return."""
    step: str | None
    picked: tuple[str, ...] = ()
    """These are the roles, "proxy" or "true", whose column was picked for the user."""

    def __str__(self) -> str:
        true = repr(self.true) if self.true else "nothing"
        words = f"Read {self.format}: {self.proxy!r} as the proxy and {true} as the truth"
        if self.step:
            words += f", at the steps in {self.step!r}"
        sentences = [f"{words}."]
        if not self.row.is_episode:
            sentences.append(f"Each row is a {self.row}, and counts as an episode.")
        if len(self.picked) > 1:
            sentences.append("Both were picked by name: choose others with --proxy and --true.")
        elif self.picked:
            (role,) = self.picked
            column = getattr(self, role)
            sentences.append(f"{column!r} was picked by name: choose another with --{role}.")
        return " ".join(sentences)
