"""The report's main chart: both returns along training, with what happened when."""

from dataclasses import dataclass

from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.report.plot import Plot
from proxy_audit.report.summarising import policy_to_keep
from proxy_audit.stats.curve import CurvePoints

ROW_HEIGHT = 14
PANEL_HEIGHT = 165


@dataclass(frozen=True)
class Mark:
    position: float
    label: str


@dataclass(frozen=True)
class Panel:
    name: str
    plot: Plot
    lines: list[tuple[str, str]]
    """For each phase, the points of its mean and of its band. Phases are never joined."""


@dataclass(frozen=True)
class ReturnsChart:
    panels: list[Panel]
    marks: list[Mark]
    phases: list[tuple[float, float, Phase]]
    """Where each begins and ends, if there are several."""
    margin: int
    are_equal: bool
    """If so, no hack can show, and the user may have logged one return twice."""


def returns_chart(audit: AuditState, marked: Phase) -> ReturnsChart | None:
    """None if there are too few episodes for a line."""
    true, proxy = (
        [points for phase in audit.phases if len(points := phase.points(n))] for n in (TRUE, PROXY)
    )
    if sum(map(len, proxy)) < 2:
        return None
    marks = _marks(marked)
    starts = [phase.step for phase in audit.phases]
    positions = [x for curve in proxy for x in curve.position] + [x.position for x in marks]
    above = ROW_HEIGHT * (len(marks) + (len(starts) > 1))
    panels = [_panel("true", true, positions, above), _panel("proxy", proxy, positions, 0)]
    spans = zip(starts, [*starts[1:], max(positions)], audit.phases, strict=True)
    margin = max(panel.plot.margin for panel in panels)
    are_equal = [list(x.mean) for x in true] == [list(x.mean) for x in proxy]
    return ReturnsChart(panels, marks, list(spans) if starts[1:] else [], margin, are_equal)


def _panel(name: str, curves: list[CurvePoints], positions: list[float], above: int) -> Panel:
    curves = [curve for curve in curves if len(curve) > 1]  # one point makes no line
    bounds = [y for curve in curves for y in (*curve.low, *curve.high)]
    plot = Plot.over(positions, bounds, PANEL_HEIGHT + above, top=24 + above, pad=0.01)
    lines = [
        (
            plot.points(each.position, each.mean),
            plot.points([*each.position, *each.position[::-1]], [*each.low, *each.high[::-1]]),
        )
        for each in curves
    ]
    return Panel(name, plot, lines)


def _marks(phase: Phase) -> list[Mark]:
    finding = phase.finding
    marks = []
    if finding.witness and finding.onset is not None:
        marks += [Mark(finding.onset, "onset"), Mark(finding.witness.later.end, "alarm")]
    elif finding.stalled_since is not None:
        marks.append(Mark(finding.stalled_since, "stall"))
    if kept := policy_to_keep(phase):
        marks.append(Mark(kept.step, "kept policy"))
    elif finding.go_back_to is not None:
        marks.append(Mark(finding.go_back_to, "go back here"))
    return sorted(marks, key=lambda mark: mark.position)
