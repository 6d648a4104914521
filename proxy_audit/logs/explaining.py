"""This module adds to the finding on a log what the log's other columns and its folder show."""

from dataclasses import replace

from proxy_audit.logs.checkpoints.checkpoint_choice import checkpoint_to_go_back_to
from proxy_audit.logs.context.leads import find_leads
from proxy_audit.logs.handles import Run
from proxy_audit.logs.rows.tables import Table
from proxy_audit.records.episodes import LENGTH
from proxy_audit.records.finding import Finding


def explained(finding: Finding, table: Table, run: Run | None) -> Finding:
    """Return the finding on `table` with its terms, leads, schedules and checkpoint.

    `run` is the run whose checkpoints may lie beside its log, or None if none are to be sought.
    """
    if finding.explanation is None:
        return finding
    context = table.context
    episodes = table.episodes
    # The context of several monitor files is that of the first alone, so it has too few rows.
    has_all_terms = all(len(x) == len(episodes) for x in context.terms.columns.values())
    if has_all_terms and not finding.repriced:  # For a repriced run, the detector has the weights.
        finding = replace(finding, explanation=context.terms.applied_to(finding.explanation))

    series = {name: x for name, x in context.series.items() if len(x) == len(episodes)}
    if LENGTH in episodes.details:
        series[LENGTH] = episodes.details[LENGTH]
    finding = replace(finding, leads=find_leads(finding, episodes, series))
    if finding.fall is None:
        return finding
    checkpoint = checkpoint_to_go_back_to(finding, table, run) if run else None
    return replace(finding, schedules=context.schedules, checkpoint=checkpoint)
