"""This module adds to the finding on a log what the log's other columns and its folder show."""

from dataclasses import replace

import numpy as np

from proxy_audit.logs.checkpoints.checkpoint_choice import checkpoint_to_go_back_to
from proxy_audit.logs.context.leads import find_leads
from proxy_audit.logs.handles import Run
from proxy_audit.logs.rows.tables import Table
from proxy_audit.records.changes import Aspect, Change
from proxy_audit.records.episodes import LENGTH, NOT_PARTS
from proxy_audit.records.finding import Finding
from proxy_audit.stats.change_points import Figure, changes_in, figures_of, places_of
from proxy_audit.stats.paid_weights import paid_weights


def explained(finding: Finding, table: Table, run: Run | None) -> Finding:
    """Return the finding on `table` with its terms, leads, schedules and checkpoint, or changes.

    `run` is the run whose checkpoints may lie beside its log, or None if none are to be sought.
    """
    context = table.context
    episodes = table.episodes
    if episodes and not episodes.labelled.any():
        return replace(finding, changes=_changes(table, finding.alpha))
    if finding.explanation is None:
        return finding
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


def _changes(table: Table, alpha: float) -> tuple[Change, ...]:
    """Return when behaviour changed in a log with no true return, by all of its columns."""
    is_counted = ~np.isnan(table.episodes.proxy)
    episodes = replace(table.episodes, number=np.arange(len(is_counted)))[is_counted]
    if not episodes:
        return ()
    # Logged terms may lack their weights, and are then only series like the others.
    weights = paid_weights(episodes, {})
    series = dict(table.context.series)
    if weights is None:
        series |= table.episodes.parts
        details = {name: x for name, x in episodes.details.items() if name in NOT_PARTS}
        episodes = episodes.with_details(details)
    figures = figures_of(episodes, weights or {}, in_tokens=False)
    places, unit = places_of(episodes)
    for name, values in series.items():
        if len(values) == len(is_counted):
            figures.append(Figure.of(Aspect.SERIES, name, places, values[is_counted], episodes))
    return changes_in(figures, unit, alpha)
