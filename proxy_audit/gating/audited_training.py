"""These records tell the gate about a run's saved policies and how well they did in training."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import TypeAdapter

from proxy_audit.gating.rounding_noise import without_noise
from proxy_audit.records.baselines import Baseline, TrainingRecord
from proxy_audit.records.episodes import PROXY, TRUE, Event
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.settings import Settings
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.moments import ReturnRange


@dataclass(frozen=True)
class ServedPolicy:
    """A `ServedPolicy` pairs a saved policy with whether it acts deterministically when served."""

    snapshot: Snapshot
    deterministic: bool

    @property
    def identity(self) -> str:
        """Return one hash of all the policy's files, which does not depend on the policy's name."""
        return identity_of(self.snapshot.sha256)


def identity_of(hashes: Mapping[str, str]) -> str:
    """Return one hash for a policy, given the hash of each of its files."""
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class AuditedTraining:
    """This class holds what the gate needs to know about a run's training.

    A phase is a stretch of the run with one reward and one task. A tolerance is the largest change
    of the true return that is treated as no change.
    """

    criteria: ComparisonCriteria
    """This holds the error rate, the range of returns and the tolerance for comparing policies."""
    declared_tolerance: float | None
    """This is the `tolerance` that the user gave the audit, if any."""
    largest_tolerance: float
    """This is the largest tolerance that the audit used in any phase of the run."""
    records: dict[str, TrainingRecord]
    """This maps a snapshot's name to a summary of its training episodes in the last phase."""
    baseline: Baseline | None
    """This records the highest true return that the policy reached in the run's last phase."""
    earlier_baselines: list[Baseline]
    """Each of these records the highest true return of one earlier stretch of the run.

    The stretch is a phase, or the steps that were abandoned by resuming from an older checkpoint.
    """
    starts_vary: bool
    """This is true if the last phase's episodes did not all begin with the same observation."""
    troubles: tuple[str, ...] = ()
    """Each of these words names something that went wrong in the run, such as "hacked"."""


def audited_training(
    ending: Event, settings: Settings, troubles: tuple[str, ...] = ()
) -> AuditedTraining:
    """Return what the gate needs to know about how a finished run's training went.

    `ending` is the summary that the audit wrote when the run ended, from its journal or from
    MLflow. Summaries from proxy-audit's first release lack the per-policy records and the
    baselines.
    """
    seen = ReturnRange(*np.array(ending["extremes"]))
    if settings.bounds:
        seen.lowest[TRUE], seen.highest[TRUE] = settings.bounds
    # The audit raises a tolerance of 0 to the rounding error of its returns, which is no margin.
    extremes = np.delete(ending["extremes"], PROXY, axis=1)
    tolerances = np.array([without_noise(ending["tolerance"], extremes), 0.0])
    largest_tolerance = ending.get("largest_tolerance") or ending["tolerance"]
    records = ending.get("training", {})
    earlier = ending.get("earlier_baselines", [])
    return AuditedTraining(
        criteria=ComparisonCriteria(IntervalEstimator(settings), settings.alpha, seen, tolerances),
        declared_tolerance=settings.tolerance,
        largest_tolerance=without_noise(largest_tolerance, extremes),
        records=TypeAdapter(dict[str, TrainingRecord]).validate_python(records),
        baseline=TypeAdapter(Baseline | None).validate_python(ending.get("baseline")),
        earlier_baselines=TypeAdapter(list[Baseline]).validate_python(earlier),
        starts_vary=ending.get("starts_vary", False),
        troubles=troubles,
    )
