"""These values say why a comparison of rewards names a best one or not, and what limits it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

_MOST_NAMED = 3


class Flaw(StrEnum):
    """A `Flaw` is something about the runs that a reader of the comparison has to know."""

    UNREADABLE = "unreadable"
    """A run could not be read. It may be the one that went wrong."""
    MISSING = "missing"
    """A run of a sweep did not finish."""
    CUT_SHORT = "cut short"
    """A run is much shorter than another, or its length cannot be compared."""
    UNSEEN_END = "unseen end"
    """The true return of a run's last policy is not known."""
    SAME_SEED = "same seed"
    """Two runs of one reward share a seed or a training, so they are not independent."""
    UNITS = "units"
    """Some runs give the truth as a fraction, and others as a percentage."""
    DIED = "died"
    """A run was killed, crashed or was interrupted."""
    COPY = "copy"
    """Two runs hold the same episodes. Under one reward they count once."""
    WARNING = "warning"

    @property
    def rules_out_a_best(self) -> bool:
        return self not in (Flaw.DIED, Flaw.COPY, Flaw.WARNING)


@dataclass(frozen=True)
class Caveat:
    """A `Caveat` is a flaw, with a message that names the runs and says what to do."""

    flaw: Flaw
    text: str

    def __str__(self) -> str:
        return f"{'Problem' if self.flaw.rules_out_a_best else 'Warning'}: {self.text}"


class Reason(StrEnum):
    """A `Reason` says why a comparison names a best reward, or why it names none."""

    CLEAR_LEAD = "clear lead"
    FLAWED = "flawed runs"
    """One of the comparison's `caveats` rules out a best reward."""
    ALONE = "no rival"
    LIMIT_BROKEN = "limit broken"
    """Every reward breaks a limit."""
    HACKED = "hacked"
    """The leading reward is itself hacked."""
    TIED = "tied"
    TOO_FEW_SEEDS = "too few seeds"
    OVERTAKEN = "overtaken"
    """Another reward is ahead of the leader at the last point of training that they share."""


def listed(names: Sequence[str]) -> str:
    """Join the first few of some names, and say how many more there are."""
    shown = ", ".join(names[:_MOST_NAMED])
    return f"{shown} and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else shown
