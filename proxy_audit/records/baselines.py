"""What training showed of a run's policies, which a rollback and the gate are held to."""

from dataclasses import dataclass

from proxy_audit.records.finding import Estimate


@dataclass(frozen=True)
class TrainingRecord:
    """The training episodes around one snapshot. Each list has a value for each kind of return."""

    own_episodes: int
    """Those that started after it was saved. The last snapshot of a run has none."""
    true: Estimate
    proxy: float
    deviation: float
    """Of the true return. These three are of its own episodes, if it has enough."""
    changes: int
    """How often one of its own episodes had another true return than the one before."""
    lowest: list[float]
    highest: list[float]


@dataclass(frozen=True)
class Baseline:
    """How good the policy once was: in a phase, or in a branch that a resume abandoned."""

    where: str
    peak: float
    """The highest true return of any snapshot's own episodes."""
    rival: str | None = None
    """The name of the kept snapshot whose own episodes were best."""
    deviation: float = 0.0
    """Of the true return in those episodes."""
    lost: float | None = None
    """What a better snapshot, which is gone, was shown to reach."""
    hack: tuple[float, float] | None = None
    """The true return before a hack, and after."""
