"""This module lists what went wrong in a run, for the gate that decides on promoting its policy."""

from proxy_audit.journal.state import AuditState
from proxy_audit.records.outcome import Condition
from proxy_audit.report.summarising import summarise

STOPPED = "stopped"
"""This word says that the audit ended training."""


def troubles(state: AuditState) -> list[str]:
    """Return a word for each kind of trouble that any phase of a run has shown.

    The words are the values of `Condition`, and `STOPPED`. The list is empty for a clean run.
    """
    summary = summarise(state)
    diagnoses = [phase.finding.diagnosis for phase in state.phases]
    found = {str(each.condition) for each in diagnoses if each.condition.is_fault}
    if any(each.is_inverted for each in diagnoses):  # The condition hides this if evidence is thin.
        found.add(str(Condition.INVERTED))
    if summary.was_hacked:
        found.add(str(Condition.HACKED))
    if summary.stop_reason is not None:
        found.add(STOPPED)
    return sorted(found)
