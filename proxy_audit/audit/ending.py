"""This module sums up a finished run for the gate, which decides whether to promote a policy."""

from dataclasses import asdict

import numpy as np

from proxy_audit.audit.troubles import troubles
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.phase_baselines import earlier_baselines, phase_baseline
from proxy_audit.journal.state import AuditState
from proxy_audit.records.baselines import Baseline, TrainingRecord
from proxy_audit.records.episodes import Event
from proxy_audit.records.finding import latest_hack
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.settings import Settings
from proxy_audit.stats.constants import TOLERANCE_SHARE


def ending_fields(state: AuditState, final: Snapshot | None) -> Event:
    """Return the fields of the `end` event that sums up a finished run in its journal.

    `final` is the snapshot of the policy that the run ended with.
    """
    finding = state.finding
    seen = state.criteria.seen
    baseline = phase_baseline(state.phase, "this run")
    earlier = earlier_baselines(state.phases)
    records = state.policies.kept_records(state.criteria)
    roles = _roles(state, final, [each for each in (baseline, *earlier) if each], records)
    # A redeployment keeps the true reward, so earlier phases still tell what change is small.
    redeployments = sum(cycle.redeployed for cycle in state.cycles)
    alike = state.phases[-1 - redeployments :]
    extremes = [seen.lowest.tolist(), seen.highest.tolist()]
    names = [snapshot.name for snapshot in roles.values()]
    return {
        "verdict": finding.verdict.value,
        "weighed": finding.labelled,
        "tolerance": max(_least_gain(phase, state.settings) for phase in alike),
        "largest_tolerance": max(_least_gain(phase, state.settings) for phase in state.phases),
        "extremes": extremes if np.isfinite(extremes).all() else None,
        "hackability": str(state.hackability),
        "hackable": state.hackability.hackable,
        "policies": {role: policy_fields(snapshot) for role, snapshot in roles.items()},
        "training": {name: asdict(records[name]) for name in names if name in records},
        "baseline": asdict(baseline) if baseline else None,
        "earlier_baselines": [asdict(each) for each in earlier],
        "starts_vary": state.phase.starts_vary,
        "has_gap": state.has_gap,
        "troubles": troubles(state),
    }


def _least_gain(phase: Phase, settings: Settings) -> float:
    """Return by how much a policy's true return must beat the first policy's to count as a gain."""
    if settings.tolerance is not None:
        return settings.tolerance
    return max(phase.finding.tolerance, TOLERANCE_SHARE * phase.criteria.spread)


def policy_fields(snapshot: Snapshot) -> Event:
    """Return the fields by which the journal identifies a snapshot."""
    return {name: getattr(snapshot, name) for name in ("name", "step", "algorithm", "sha256")}


def _roles(
    state: AuditState,
    final: Snapshot | None,
    baselines: list[Baseline],
    records: dict[str, TrainingRecord],
) -> dict[str, Snapshot]:
    """Return the snapshots that the promotion gate may need, keyed by a role such as "best"."""
    kept = {each.name: each for each in state.snapshots}
    best = state.best.snapshot if state.best else None
    first = next(iter(state.own_snapshots), None)
    named = {"final": final, "best": best, "first": first}
    roles = {role: snapshot for role, snapshot in named.items() if snapshot}
    others = {f"rival{number}": each.rival for number, each in enumerate(baselines)}
    measured = [name for name, record in records.items() if record.own_episodes]
    is_final_measured = final is not None and final.name in records
    # The gate's env is tested on a late policy, which is where a wrong true reward would matter.
    if measured and (latest_hack(state.finding) or not is_final_measured):
        others["latest"] = measured[-1]
    for role, name in others.items():
        if name in kept and kept[name] not in roles.values():
            roles[role] = kept[name]
    return roles
