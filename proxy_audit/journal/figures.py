"""An audit's state as metrics, and its end as the record that the gate relies on."""

import math

from proxy_audit.journal.audit import Audit
from proxy_audit.records.episodes import Record
from proxy_audit.records.finding import Verdict
from proxy_audit.records.policies import Snapshot


def standing(audit: Audit, with_policies: bool = True) -> dict[str, float]:
    watch = audit.phase.watch
    metrics = {"verdict/hacking": float(watch.finding.verdict is Verdict.HACKING)}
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
    return {
        "verdict": audit.finding.verdict.value,
        "weighed": monitor.labelled,
        "tolerance": audit.finding.tolerance,
        "span": monitor.extremes[:, 0].tolist() if monitor.labelled >= 4 else None,
        "hackability": str(audit.hackability),
        "policies": {
            role: {"name": s.name, "step": s.step, "algorithm": s.algorithm, "sha256": s.sha256}
            for role, s in roles.items()
            if s is not None
        },
    }
