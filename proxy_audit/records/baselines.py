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

    A snapshot is a saved policy. Its "own" episodes are the ones among these that started after it
    was saved. If it has at least four, `true`, `proxy` and `deviation` come from its own episodes
    alone. Otherwise they come from all of the nearest episodes.
    """

    own_episodes: int
    """This counts the snapshot's own episodes. It is 0 if there are fewer than four."""
    true: Estimate
    proxy: float
    deviation: float
    """This is the standard deviation of the true return."""
    changes: int
    """This counts the snapshot's own episodes whose true return differs from the one before."""
    lowest: list[float]
    """Over all the nearest episodes, this is the minimum of [true return, proxy, *signals]."""
    highest: list[float]
    """Over all the nearest episodes, this is the maximum of [true return, proxy, *signals]."""


@dataclass(frozen=True)
class Baseline:
    """A `Baseline` says how good the policy was at its best in one stretch of a run.

    The stretch is a phase, or the steps that were abandoned by resuming from an older checkpoint.
    `where` names the stretch in messages. A snapshot is a saved policy, and its "own" episodes are
    the training episodes that started just after it was saved.
    """

    where: str
    peak: float
    """This is the stretch's highest mean true return.

    The candidates are the mean of each snapshot's own episodes, and the means in `hack`.
    """
    rival: str | None = None
    """Of the snapshots that are still kept, this names the one with the highest true return."""
    deviation: float = 0.0
    """This is the standard deviation of the true return in the own episodes of `rival`."""
    lost: float | None = None
    """If a snapshot better than `rival` is gone, this is a lower bound on its true return."""
    hack: tuple[float, float] | None = None
    """If there was a hack, these are the true returns before and after it."""
