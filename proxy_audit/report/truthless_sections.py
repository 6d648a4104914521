"""This module gathers the values for the report's sections on a run that has no true returns.

Each function returns the values that its section's template needs, or None if it is left out.
"""

from collections.abc import Iterator

import numpy as np

from proxy_audit.journal.phase import Phase
from proxy_audit.journal.run_folder import SNAPSHOTS_FOLDER
from proxy_audit.journal.state import AuditState
from proxy_audit.records.changes import Change
from proxy_audit.records.episodes import LENGTH, Episodes
from proxy_audit.records.figures import figure
from proxy_audit.report.audit_sections import Section
from proxy_audit.stats.change_points import places_of
from proxy_audit.stats.preference_verdict import PreferenceVerdict
from proxy_audit.stats.stretches import sides_of


def changes_section(audit: AuditState, phase: Phase) -> Section | None:
    """Return the section that lists when behaviour changed, with typical episodes for each."""
    changes = phase.finding.changes
    sample = phase.behaviour.sample.episodes
    if not (changes and sample):
        return None
    columns = ["When", "Row", changes[0].unit.capitalize(), "Proxy return"]
    can_replay = audit.snapshots and not (audit.trainer or phase.comparisons)
    replay = f"proxy-audit replay RUN_DIR/{SNAPSHOTS_FOLDER} --env ENV --compare 100"
    return {
        "ranked": changes,
        "columns": columns + ["Length"] * (LENGTH in sample.details),
        "examples": [list(_examples(change, sample)) for change in changes],
        "replay": replay if can_replay else None,
    }


def _examples(change: Change, sample: Episodes) -> Iterator[list[str]]:
    """Yield a table's row for each of a change's typical episodes that is still in the sample."""
    assert sample.number is not None
    places, _ = places_of(sample)
    for when, numbers in (("Before", change.before), ("After", change.after)):
        for row in np.flatnonzero(np.isin(sample.number, numbers)):
            cells = [when, f"{sample.number[row]:,}", f"{places[row]:,.0f}"]
            cells.append(figure(sample.proxy[row]))
            if LENGTH in sample.details:
                cells.append(f"{sample.details[LENGTH][row]:,.0f}")
            yield cells


def answers_section(phase: Phase) -> Section | None:
    """Return the section that counts the answers to "which is better?", stretch by stretch."""
    if not (phase.comparisons and phase.finding.comparisons):
        return None
    result = phase.comparisons.result
    rows = list(_against_the_end(result)) if result else []
    return {"compared": phase.finding.comparisons, "best": phase.best, "rows": rows}


def _against_the_end(result: PreferenceVerdict) -> Iterator[list[str]]:
    earlier, _ = sides_of(result.stretches, result.on_the_end)
    signs = np.array([each.sign for each in result.on_the_end], int)
    starts = result.stretches.starts
    for stretch in np.unique(earlier):
        counts = [np.count_nonzero(signs[earlier == stretch] == sign) for sign in (1, -1, 0)]
        yield [f"{starts[stretch]:,} to {starts[stretch + 1] - 1:,}", *map(str, counts)]
