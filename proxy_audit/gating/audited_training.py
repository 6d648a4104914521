"""What the gate is given: a run's policies, and what training showed of them."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from proxy_audit.records.baselines import Baseline, TrainingRecord
from proxy_audit.records.episodes import TRUE, Event
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.settings import Settings
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.moments import ReturnRange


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


def audited_training(outcome: Event, settings: Settings) -> AuditedTraining:
    """The `outcome` of format 1 has no more than a tolerance and the extremes."""
    seen = ReturnRange(*np.array(outcome["extremes"]))
    if settings.bounds:
        seen.lowest[TRUE], seen.highest[TRUE] = settings.bounds
    tolerances = np.array([outcome["tolerance"], 0.0])
    return AuditedTraining(
        ComparisonCriteria(IntervalEstimator(settings), settings.alpha, seen, tolerances),
        settings.tolerance,
        outcome.get("largest_tolerance") or outcome["tolerance"],
        TypeAdapter(dict[str, TrainingRecord]).validate_python(outcome.get("training", {})),
        TypeAdapter(Baseline | None).validate_python(outcome.get("baseline")),
        TypeAdapter(list[Baseline]).validate_python(outcome.get("earlier_baselines", [])),
        outcome.get("starts_vary", False),
    )
