"""These values record how good a run's policies were in training, for the gate to compare with.

A snapshot is a saved policy. Its own episodes are the training episodes that started after it was
saved, and before the run was nearer to the next snapshot.
"""

from dataclasses import dataclass

from proxy_audit.records.finding import Estimate


@dataclass(frozen=True)
class TrainingRecord:
    """A `TrainingRecord` sums up the training episodes that started nearest to one snapshot.

    `true`, `proxy` and `deviation` come from the snapshot's own episodes, if it has at least four.
    Otherwise they come from all of the nearest episodes.
    """

    own_episodes: int
    """This counts the snapshot's own episodes. It is 0 if there are fewer than four."""
    true: Estimate
    proxy: float
    deviation: float
    """This is the standard deviation of the true return."""
    changes: int
    """This counts the own episodes whose true return differed from that of the one before."""
    lowest: list[float]
    """These are the lowest true return, proxy return and signals of the nearest episodes."""
    highest: list[float]
    """These are the highest true return, proxy return and signals of the nearest episodes."""


@dataclass(frozen=True)
class Baseline:
    """A `Baseline` says how good the policy was in a phase, or in steps that a resume abandoned."""

    where: str
    peak: float
    """This is the highest mean true return of a snapshot's own episodes, or from before a hack."""
    rival: str | None = None
    """This names the snapshot whose own episodes were best, of those that are still kept."""
    deviation: float = 0.0
    """This is the standard deviation of the true return in the rival's own episodes."""
    lost: float | None = None
    """If a better snapshot is no longer kept, this is a lower bound on its true return."""
    hack: tuple[float, float] | None = None
    """If there was a hack, these are the true returns before and after it."""
