"""An audit's state as metrics, and its end as the record that the gate relies on."""

import math
from pathlib import Path

import numpy as np
from filelock import Timeout

from proxy_audit.core.recorder import now
from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import Record
from proxy_audit.records.finding import Finding, Verdict
from proxy_audit.records.policies import Snapshot
from proxy_audit.state.audit import Audit, replay
from proxy_audit.storage.journal import Reader, append_after, folder_lock, journal_path


def standing(audit: Audit, finding: Finding, with_policies: bool = True) -> dict[str, float]:
    watch = audit.last_reviewed.watch
    metrics = {"verdict/hacking": float(finding.verdict is Verdict.HACKING)}
    if watch.values:
        metrics["overseer/going_on"] = watch.values.going_on
        metrics["overseer/shutting_down"] = watch.values.shutting_down
    if with_policies:
        hackability = audit.hackability
        metrics["hackability/hackable"] = hackability.hackable
        if hackability.misordered and hackability.true_return_lost:
            metrics["hackability/misordered_share"] = hackability.misordered.mean
            metrics["hackability/true_return_lost"] = hackability.true_return_lost.mean
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}


def outcome(audit: Audit, final: Snapshot | None) -> Record:
    """The fields of a finished run's `end` record."""
    best, monitor = audit.best, audit.phase.watch.monitor
    roles = {
        "final": final,
        "best": best.snapshot if best else None,
        "first": next(iter(audit.snapshots), None),
    }
    # A redeployment keeps the true reward, so earlier phases still tell what change is small.
    alike = audit.phases[-1 - sum(cycle.redeployed for cycle in audit.cycles) :]
    return {
        "verdict": audit.finding.verdict.value,
        "weighed": monitor.labelled,
        "tolerance": max(phase.finding.tolerance for phase in alike),
        "extremes": monitor.extremes.tolist() if np.isfinite(monitor.extremes).all() else None,
        "hackability": str(audit.hackability),
        "policies": {
            role: {"name": s.name, "step": s.step, "algorithm": s.algorithm, "sha256": s.sha256}
            for role, s in roles.items()
            if s is not None
        },
    }


def progress(finding: Finding, step: int, time: int, metrics: dict[str, float]) -> Record:
    record = {"kind": "progress", "step": step, "time": time, "metrics": metrics}
    return record | {"verdict": finding.verdict.value, "finding": str(finding)}


def restate(run_dir: Path) -> Audit | None:
    """Record how a run stands after new labels. None if it is live, and so does that itself."""
    try:
        with folder_lock(run_dir):
            (audit, whole), path = replay(run_dir, None), journal_path(run_dir)
            records = [progress(audit.finding, audit.step, now(), standing(audit, audit.finding))]
            if audit.status == "finished":
                *_, ending = (r for r in Reader(path, episodes=False) if r["kind"] == "end")
                records.append(ending | outcome(audit, audit.final))
            else:
                audit.status = "interrupted"
            if error := append_after(path, whole, records):
                raise AuditError(
                    f"The labels are stored, but {path} cannot be written ({error}), so MLflow and "
                    "the gate do not know of them. Make room, and repeat the import."
                )
    except Timeout:
        return None
    return audit
