"""This module decides whether a model is the one that a run folder has been auditing.

A step count cannot show that, and neither can a seed. So the audit marks the model that it watches,
and the trainer stores the mark in each checkpoint. A model with no known mark is accepted only if
it has the very weights of a snapshot. Any other model is new, and never gets the old one's weights.
"""

import os

from proxy_audit.audit.contract import Period
from proxy_audit.journal.state import AuditState
from proxy_audit.records.policies import Snapshot

MOST_MARKS = 8
"""A model carries the marks of only this many audits, which are the latest to have watched it."""


def is_another_model(state: AuditState, period: Period) -> bool:
    """Return whether the folder has audited a model before, which `period` does not continue."""
    lineage = period.lineage
    if lineage is None or not state.last_start or known_mark(state, period):
        return False
    snapshots = state.own_snapshots
    if not snapshots:
        return True

    def has_weights_of(snapshot: Snapshot) -> bool:
        try:
            return lineage.has_weights_of(snapshot)
        except Exception:  # A snapshot that cannot be compared proves nothing.
            return False

    # A second training with the same seed, or from the same pretrained model, starts as the first.
    # Where checkpoints carry marks, an unmarked model at the first step is no checkpoint at all.
    if period.trainer_step is None or not state.step_counts.marks:
        starts_over = has_weights_of(snapshots[0])
    else:
        starts_over = period.trainer_step <= state.step_counts.first_trainer_step
    return starts_over or not any(map(has_weights_of, reversed(snapshots)))


def known_mark(state: AuditState, period: Period) -> str | None:
    """Return the mark that this audit has left on the model, or None if the model carries none."""
    marks = period.lineage.marks if period.lineage else {}
    return next((mark for mark in marks if mark in state.step_counts.marks), None)


def new_mark() -> str:
    """Return a random name for one period of training.

    Each period has its own, so that a copied folder does not accept what its original trains later.
    """
    return os.urandom(8).hex()


def leave_mark(state: AuditState, marks: dict[str, int], mark: str, step: int) -> None:
    """Put `mark` among a model's `marks`, in place of any that this audit left there earlier."""
    for earlier in marks.keys() & state.step_counts.marks.keys():
        del marks[earlier]
    marks[mark] = step
    for oldest in list(marks)[:-MOST_MARKS]:
        del marks[oldest]
