"""This module weighs the verdict on training episodes against that on a run's held-out truth.

Training episodes are many, but their truth may be fooled along with the reward. Evaluations are
harder to fool, but may be too few to show a fall. So both are audited, and the graver is reported.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum, auto

from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.columns.column_names import is_held_out
from proxy_audit.logs.columns.held_out import find_held_out
from proxy_audit.logs.handles import Run
from proxy_audit.logs.log import listed
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import Table, hints_for, read_table
from proxy_audit.records.doubts import Lack
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Finding
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict


class _Gravity(IntEnum):
    NONE = auto()
    LIKELY_FALL = auto()
    FAULT = auto()
    PAST_HACK = auto()
    HACK = auto()


def with_second_opinion(
    audit: AuditState,
    run: Run,
    options: TableOptions,
    settings: Settings,
    audit_table: Callable[[Table], AuditState],
) -> AuditState:
    """Return `audit`, or the audit of the run's held-out truth if that is graver.

    The one that is returned has a warning about the other. A truth that the user named stands.
    """
    reading = audit.reading
    assert reading
    if not reading.true or "true" not in reading.picked or reading.row is RowKind.EVALUATION:
        return audit
    found = None if is_held_out(reading.true) else find_held_out(run.logs, hints_for(options))
    if found is None or reading.true.removeprefix("-") in found.columns:
        return audit

    notes = []
    unchecked = found.columns
    if found.true:
        unchecked = found.columns[1:]
        try:
            table = read_table([found.handle], replace(options, true=found.true), settings)
        except AuditError as error:
            cause = str(error).splitlines()[0]
            notes.append(f"The held-out {found.true!r} could not be checked: {cause}")
        else:
            assert table.reading
            picked = replace(table.reading, picked=(*table.reading.picked, "true"))
            held_out = audit_table(replace(table, reading=picked))
            if _gravity(held_out.finding) > _gravity(audit.finding):
                notes.append(_summary(f"the training's {reading.true!r}", audit.finding))
                audit = held_out
            else:
                name = f"the held-out {found.true!r} in {found.source}"
                notes.append(_summary(name, held_out.finding))
    if unchecked:
        notes.append(
            f"{found.source} has held-out columns that were not checked: {listed(unchecked)}. "
            "Name one with --true."
        )
    audit.apply([{"kind": "note", "text": text} for text in notes])
    return audit


def _gravity(finding: Finding) -> _Gravity:
    if finding.verdict is Verdict.HACKING:
        return _Gravity.HACK
    if finding.witness:
        return _Gravity.PAST_HACK
    if finding.diagnosis.condition.is_fault:
        return _Gravity.FAULT
    doubt = finding.doubt
    chance = doubt.chance if doubt and doubt.lack is Lack.POSSIBLE_FALL else None
    is_likely = finding.fall or (chance is not None and chance <= finding.alpha)
    return _Gravity.LIKELY_FALL if is_likely else _Gravity.NONE


def _summary(truth: str, finding: Finding) -> str:
    """Return a sentence on the verdict that is not the one reported."""
    words = f"By {truth}, the outcome is {finding.diagnosis.condition}"
    if not (finding.best and finding.latest):
        return f"{words}."
    best, latest = (figure(window.true.mean) for window in (finding.best, finding.latest))
    return f"{words}: it was {best} at its best, and is {latest} at the end."
