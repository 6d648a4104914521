"""This module makes the audit of an MLflow run agree with what MLflow knows beside its metrics."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.journal.opening import rebuild_from_disk
from proxy_audit.journal.resuming import History
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.from_mlflow.addresses import Labels, Selection
from proxy_audit.logs.handles import Run
from proxy_audit.logs.options import TableOptions
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.finding import Finding
from proxy_audit.records.outcome import Condition, Status

_FAULTS = {condition.value for condition in Condition if condition.is_fault}


@dataclass(frozen=True)
class OwnAudit:
    """An `OwnAudit` is what an MLflow run holds of the audit that proxy-audit mirrored to it."""

    outcome: str
    """This is the audit's outcome in words, such as "hacked, repaired"."""
    fetch_journal: Callable[[], History | None]
    """This function downloads the journal, or returns None if the run has no such artifact."""


@dataclass(frozen=True, kw_only=True)
class TrackedRun(Run):
    """A `TrackedRun` is a run in MLflow. Its one log is made of its metrics."""

    metrics: Collection[str]
    is_running: bool
    heard_at: float | None
    """If the run has an audit of its own, that last gave a sign of life at this time."""
    own_audit: OwnAudit | None
    labels: Labels
    selection: Selection | None
    """The run was found by this selection, or else by its id."""


def audit_of_journal(
    run: Run, columns: TableOptions, overseer: Overseer | None, **settings: Any
) -> AuditState | None:
    """Load the audit whose journal an MLflow run holds, or return None if there is none to read."""
    if not isinstance(run, TrackedRun):
        return None
    own_audit = _own_audit(run, columns)
    history = own_audit.fetch_journal() if own_audit else None
    if history is None:
        return None
    audit = AuditState(run.path, history, overseer, settings)
    audit.heard_at = run.heard_at
    rebuild_from_disk(audit)
    if audit.status == Status.RUNNING and not run.is_running:
        audit.apply([{"kind": "end", "status": Status.INTERRUPTED.value}])
    return audit


def reconcile(run: Run, columns: TableOptions, audit: AuditState) -> None:
    """Add to the audit of an MLflow run's metrics what else MLflow knows. Leave other runs alone.

    Raise an `AuditError` if the metrics hide a fault that the run's own audit has shown.
    """
    if not isinstance(run, TrackedRun):
        return
    audit.heard_at = run.heard_at
    if run.is_running:
        audit.apply([{"kind": "end", "status": Status.RUNNING.value}])
    own_audit = _own_audit(run, columns)
    if own_audit is None:
        return
    if _hides_fault(audit.finding, own_audit):
        raise AuditError(
            f'{run.name} is "{own_audit.outcome}" by its own audit, which its metrics are too '
            "coarse to show. Check the audit's folder instead."
        )
    text = (
        f'By its own audit this run is "{own_audit.outcome}". Only its metrics were read, which '
        "are coarser. For the audit's own verdict, check its folder."
    )
    audit.apply([{"kind": "note", "text": text}])


def _hides_fault(finding: Finding, own_audit: OwnAudit) -> bool:
    """Return whether a finding misses the own audit's hack, or is aligned despite its fault."""
    conditions = own_audit.outcome.split(", ")
    if Condition.HACKED in conditions:
        return not finding.was_hacked
    return finding.diagnosis.condition is Condition.ALIGNED and not _FAULTS.isdisjoint(conditions)


def _own_audit(run: TrackedRun, columns: TableOptions) -> OwnAudit | None:
    """Return the run's own audit, unless the user asks about particular metrics of the run."""
    named = {name.removeprefix("-") for name in (columns.proxy, columns.true) if name}
    return run.own_audit if named.isdisjoint(run.metrics) else None
