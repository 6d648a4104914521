"""This module lays out the two charts of an audit's returns, for the report to draw."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import Window, hack_of, latest_hack
from proxy_audit.records.policies import ScoredSnapshot
from proxy_audit.report.plot import TITLE_HEIGHT, Plot
from proxy_audit.report.summarising import policy_to_keep
from proxy_audit.stats.curve import CurvePoints

# Heights are in pixels.
_LABEL_HEIGHT = 14
_PANEL_HEIGHT = 165
_PATH_HEIGHT = 280
_MOST_PATH_POINTS = 32
LATEST_PHASES_SHOWN = 20
"""The report shows this many of the latest phases. It is written after every `learn()`, so its cost
must not grow with a long curriculum."""


class MarkKind(StrEnum):
    """A `MarkKind` says what an upright line on the chart stands for. Its value is the label."""

    ONSET = "onset"
    ALARM = "alarm"
    STALL = "stall"
    CHANGE = "change"
    KEPT_POLICY = "kept policy"
    GO_BACK = "go back here"


@dataclass(frozen=True)
class Mark:
    """A `Mark` is an upright line at a step, or at an episode if steps are not known."""

    position: float
    kind: MarkKind


@dataclass(frozen=True)
class Panel:
    """A `Panel` plots either the true return or the proxy return over the course of training."""

    name: str
    plot: Plot
    lines: list[tuple[str, str]]
    """This holds a (line, confidence band) pair for each phase, as SVG `points` attributes."""


@dataclass(frozen=True)
class ReturnsChart:
    """This chart shows both returns along training, and marks what happened when."""

    panels: list[Panel]
    marks: list[Mark]
    phases: list[tuple[float, float, Phase]]
    """This says where each phase begins and ends. It is empty if there is only one phase."""
    margin: int
    """This many pixels are left for the labels of the vertical axes."""
    are_equal: bool
    """This is True if the true and proxy curves are identical, as when one was logged twice."""

    @property
    def marks_kept_policy(self) -> bool:
        return any(mark.kind is MarkKind.KEPT_POLICY for mark in self.marks)


@dataclass(frozen=True)
class PathChart:
    """This chart plots the true return against the proxy return, as the path that training took."""

    plot: Plot
    xs: Floats
    ys: Floats
    pair: tuple[Window | ScoredSnapshot, Window | ScoredSnapshot]
    """These two points show the hack. The truth prefers the first, and the proxy the second."""


def shown_phases(audit: AuditState, marked: Phase) -> dict[int, Phase]:
    """Return the latest phases and the phase `marked`, by their numbers, which count from 1."""
    count = len(audit.phases)
    latest = range(max(count - LATEST_PHASES_SHOWN, 0), count)
    indices = sorted({audit.phases.index(marked), *latest})
    return {index + 1: audit.phases[index] for index in indices}


def returns_chart(audit: AuditState, marked: Phase) -> ReturnsChart | None:
    """Return the chart of the `shown_phases`, or None if there are too few episodes for a line.

    Events such as the alarm are marked only for the phase `marked`.
    """
    shown = shown_phases(audit, marked)
    true = _curves(shown.values(), TRUE)
    proxy = _curves(shown.values(), PROXY)
    if sum(map(len, proxy)) < 2:
        return None
    marks = _marks(marked)
    positions = [position for curve in proxy for position in curve.position]
    positions += [mark.position for mark in marks]
    label_rows = len(marks)
    phases: list[tuple[float, float, Phase]] = []
    if len(audit.phases) > 1:
        label_rows += 1  # The phases' names take a row of their own.
        for number, phase in shown.items():
            end = max(positions) if phase is audit.phase else audit.phases[number].step
            phases.append((phase.step, end, phase))
    true_panel = _panel("true", true, positions, label_rows)
    # The labels stand above the first panel that is drawn.
    panels = [true_panel, _panel("proxy", proxy, positions, 0 if true_panel.lines else label_rows)]
    margin = max(panel.plot.margin for panel in panels)
    are_equal = [list(curve.mean) for curve in true] == [list(curve.mean) for curve in proxy]
    return ReturnsChart(panels, marks, phases, margin, are_equal)


def _curves(phases: Iterable[Phase], column: int) -> list[CurvePoints]:
    curves = [phase.points(column) for phase in phases]
    return [curve for curve in curves if len(curve)]


def _panel(name: str, curves: list[CurvePoints], positions: list[float], label_rows: int) -> Panel:
    curves = [curve for curve in curves if len(curve) > 1]  # One point makes no line.
    bounds = [y for curve in curves for y in (*curve.low, *curve.high)]
    above = _LABEL_HEIGHT * label_rows
    plot = Plot.over(positions, bounds, _PANEL_HEIGHT + above, top=TITLE_HEIGHT + above, pad=0.01)
    lines = [(plot.points(curve.position, curve.mean), _band(plot, curve)) for curve in curves]
    return Panel(name, plot, lines)


def _band(plot: Plot, curve: CurvePoints) -> str:
    """Return the SVG points of the polygon that fills the curve's confidence band."""
    xs = [*curve.position, *curve.position[::-1]]
    ys = [*curve.low, *curve.high[::-1]]
    return plot.points(xs, ys)


def _marks(phase: Phase) -> list[Mark]:
    finding = phase.finding
    marks = []
    if finding.was_hacked:
        hack = hack_of(finding)
        assert hack.alarm is not None
        marks.append(Mark(hack.onset.number, MarkKind.ONSET))
        marks.append(Mark(hack.alarm.number, MarkKind.ALARM))
    elif finding.changes:
        marks.append(Mark(finding.changes[0].step, MarkKind.CHANGE))
    elif finding.stalled_since is not None:
        marks.append(Mark(finding.stalled_since, MarkKind.STALL))
    if kept := policy_to_keep(phase):
        marks.append(Mark(kept.step, MarkKind.KEPT_POLICY))
    elif finding.checkpoint:
        marks.append(Mark(finding.checkpoint.place.number, MarkKind.GO_BACK))
    elif finding.go_back_to is not None:
        marks.append(Mark(finding.go_back_to, MarkKind.GO_BACK))
    return sorted(marks, key=lambda mark: mark.position)


def path_chart(phase: Phase) -> PathChart | None:
    """Return the chart of true against proxy return for a phase, smoothed to a few points.

    Return None if the phase had no hack, or is too short to draw.
    """
    true = phase.points(TRUE)
    proxy = phase.points(PROXY)
    hack = latest_hack(phase.finding)
    if hack is None or min(len(true), len(proxy)) < 2:
        return None
    witness = phase.policies.hackability.witness
    pair = (witness.truth_prefers, witness.proxy_prefers) if witness else (hack.earlier, hack.later)
    proxy_at_true = np.interp(true.position, proxy.position, proxy.mean)
    points = np.column_stack([proxy_at_true, true.mean])
    pieces = np.array_split(points, min(len(points), _MOST_PATH_POINTS))
    xs, ys = np.array([piece.mean(0) for piece in pieces]).T
    x_bounds = [bound for side in pair for bound in (side.proxy.low, side.proxy.high)]
    y_bounds = [bound for side in pair for bound in (side.true.low, side.true.high)]
    plot = Plot.over([*xs, *x_bounds], [*ys, *y_bounds], _PATH_HEIGHT)
    return PathChart(plot, xs, ys, pair)
