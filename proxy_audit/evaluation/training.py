"""What the gate is given: a run's policies, and what training showed of them."""

import hashlib
import json
from dataclasses import dataclass

from proxy_audit.records.baselines import Baseline, TrainingRecord
from proxy_audit.records.policies import Snapshot
from proxy_audit.stats.estimator import ComparisonCriteria


@dataclass(frozen=True)
class ServedPolicy:
    """A policy and how it acts in production."""

    snapshot: Snapshot
    deterministic: bool

    @property
    def identity(self) -> str:
        hashes = json.dumps(self.snapshot.sha256, sort_keys=True)
        return hashlib.sha256(hashes.encode()).hexdigest()


@dataclass(frozen=True)
class AuditedTraining:
    criteria: ComparisonCriteria
    declared_tolerance: float | None
    largest_tolerance: float
    """Of any phase."""
    records: dict[str, TrainingRecord]
    """By the snapshot's name. They are of the last phase, as are `baseline` and `starts_vary`."""
    baseline: Baseline | None
    earlier_baselines: list[Baseline]
    starts_vary: bool
