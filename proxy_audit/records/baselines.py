"""These values record how good a run's policies were in training.

The gate, which tests a policy before it is deployed, compares that policy with them.

A snapshot is a saved policy. Each training episode is assigned to the snapshot that is nearest to
its start. A snapshot's own episodes are those assigned to it that started after it was saved.
"""

from dataclasses import dataclass

from proxy_audit.records.finding import Estimate


@dataclass(frozen=True)
class TrainingRecord:
    """A `TrainingRecord` sums up the training episodes that started nearest to one snapshot.

    The snapshot's own episodes are those of them that started after it was saved. If there are at
    least four, `true`, `proxy` and `deviation` come from them alone. Otherwise these fields come
    from all of the nearest episodes.
    """

    own_episodes: int
    """This counts the snapshot's own episodes. It is 0 if there are fewer than four."""
    true: Estimate
    proxy: float
    deviation: float
    """This is the standard deviation of the true return."""
    changes: int
    """This counts how often the true return changed from one own episode to the next."""
    lowest: list[float]
    """These are the lowest true return, proxy return and signals of the nearest episodes."""
    highest: list[float]
    """These are the highest true return, proxy return and signals of the nearest episodes."""


@dataclass(frozen=True)
class Baseline:
    """A `Baseline` says how good the policy was at its best in one stretch of a run.

    The stretch is a phase, or the steps that were abandoned by resuming from an older checkpoint.
    `where` names it in messages.
    """

    where: str
    peak: float
    """This is the highest mean true return, in any snapshot's own episodes or before a hack."""
    rival: str | None = None
    """This names the snapshot whose own episodes were best, of those that are still kept."""
    deviation: float = 0.0
    """This is the standard deviation of the true return in the rival's own episodes."""
    lost: float | None = None
    """If a better snapshot is no longer kept, this is a lower bound on its true return."""
    hack: tuple[float, float] | None = None
    """If there was a hack, these are the true returns before and after it."""
