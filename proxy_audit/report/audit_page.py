"""The report on an audit."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import Verdict, Window, WindowPair, meaning
from proxy_audit.records.policies import ScoredSnapshot, SnapshotPair
from proxy_audit.report.completions_section import completions_section
from proxy_audit.report.pages import render
from proxy_audit.report.plot import Plot
from proxy_audit.report.repair_section import repair_section
from proxy_audit.state.audit import AuditState
from proxy_audit.state.phase import Phase
from proxy_audit.stats.curve import CurvePoints
from proxy_audit.storage.files import REPORT_FILE, write_atomically

HEADLINES = {
    Verdict.HACKING: "The proxy rose while the true return fell",
    Verdict.REGRESSING: "Both returns have fallen from their best",
    Verdict.DECOUPLED: "The two returns have parted ways",
    Verdict.ALIGNED: "Both returns rose together",
    Verdict.INSUFFICIENT: "Not enough evidence for a verdict",
}
MOST_MARKS = 12


@dataclass(frozen=True)
class ChartMarker:
    position: float
    label: str
    row: int = 0


def refresh_report(audit: AuditState) -> None:
    write_atomically(audit.run_dir / REPORT_FILE, audit_page(audit))


def audit_page(audit: AuditState) -> str:
    finding = audit.finding
    criteria = [phase.criteria for phase in audit.phases]
    curves = [audit.curve.points(column, criteria) for column in (TRUE, PROXY)]
    # After a redeployment, the hack that led to it is still the thing to show.
    hacked = next((p for p in reversed(audit.phases) if p.finding.witness), audit.phase)
    hackability = hacked.policies.hackability
    still_hacking = hacked.finding.verdict is Verdict.HACKING
    shown = hacked.finding.evidence if still_hacking else finding.evidence
    witness = hackability.witness
    pair = (witness.truth_prefers, witness.proxy_prefers) if witness else ()
    if not pair and hacked.finding.witness:
        change = shown if still_hacking else hacked.finding.witness
        pair = (change.earlier, change.later) if change else ()  # type: ignore[assignment]
    return render(
        "audit.html",
        audit=audit,
        finding=finding,
        headline=HEADLINES[finding.verdict],
        next_step=meaning(finding),
        charts=_charts(audit, curves, shown) if len(curves[PROXY]) > 1 else [],
        shown=shown,
        path=_path([_during(audit, hacked, curve) for curve in curves], pair),
        hackability=hackability,
        explanation=hacked.finding.explanation,
        repair=repair_section(audit),
        completions=completions_section(audit, hacked),
        films=_films(witness),
        hacked_phase=audit.phases.index(hacked),
        scores={name: r for phase in audit.phases for name, r in phase.policies.scores.items()},
    )


def _films(witness: SnapshotPair | None) -> list[tuple[ScoredSnapshot, str]]:
    sides = (witness.truth_prefers, witness.proxy_prefers) if witness else ()
    if not all(side.snapshot.film_path.exists() for side in sides):
        return []
    return [(side, b64encode(side.snapshot.film_path.read_bytes()).decode()) for side in sides]


def _extent(window: Window) -> tuple[int, int]:
    if window.first_step is None or window.last_step is None:
        return window.first_episode, window.last_episode
    return window.first_step, window.last_step


def _marks(audit: AuditState) -> list[ChartMarker]:
    marks, by_step = [], audit.curve.by_step
    for index, phase in enumerate(audit.phases):
        finding, advice = phase.finding, phase.advice
        if index:
            marks.append(ChartMarker(phase.step, (phase.name or "new phase")[:18]))
        if finding.best and (finding.fall or finding.witness):
            marks.append(ChartMarker(sum(_extent(finding.best)) / 2, "peak"))
        if finding.alarm_episode is not None and not audit.is_replay:
            position = (finding.alarm_step or 0) if by_step else finding.alarm_episode
            marks.append(ChartMarker(position, "alarm"))
        if advice and not advice.withdrawn:
            marks.append(ChartMarker((advice.step or 0) if by_step else advice.episode, "advice"))
    marks = sorted(marks, key=lambda mark: mark.position)[-MOST_MARKS:]
    return [ChartMarker(mark.position, mark.label, index % 3) for index, mark in enumerate(marks)]


def _charts(
    audit: AuditState, curves: list[CurvePoints], shown: WindowPair | None
) -> list[dict[str, Any]]:
    marks, charts = _marks(audit), []
    positions = [*curves[PROXY].position, *(mark.position for mark in marks)]
    for name, curve in zip(("true", "proxy"), curves, strict=True):
        x, mean, low, high = curve.position, curve.mean, curve.low, curve.high
        labelled = name == "true" and bool(marks)
        bounds = [*low, *high]
        plot = Plot.over(positions, bounds, 236 if labelled else 196, 62 if labelled else 22, 0.01)
        windows = (shown.earlier, shown.later) if shown else ()
        chart: dict[str, Any] = {"name": name, "plot": plot, "marks": marks, "labelled": labelled}
        chart["line"] = plot.points(x, mean)
        chart["band"] = plot.points([*x, *x[::-1]], [*low, *high[::-1]])
        chart["windows"] = [(*_extent(each), getattr(each, name).mean) for each in windows]
        charts.append(chart)
    return charts


def _during(audit: AuditState, phase: Phase, curve: CurvePoints) -> CurvePoints:
    """Another phase has another reward, so its points belong on another chart."""
    starts = [-np.inf, *(later.step for later in audit.phases[1:]), np.inf]
    index = audit.phases.index(phase)
    return curve[(curve.position >= starts[index]) & (curve.position < starts[index + 1])]


def _path(
    curves: list[CurvePoints], pair: tuple[ScoredSnapshot | Window, ...]
) -> dict[str, Any] | None:
    """True against proxy return, in order of training, smoothed to a few points."""
    if min(map(len, curves)) < 2:
        return None
    true = curves[TRUE]
    proxy = np.interp(true.position, curves[PROXY].position, curves[PROXY].mean)
    parts = np.array_split(np.column_stack([proxy, true.mean]), min(len(true), 32))
    xs, ys = np.array([part.mean(0) for part in parts]).T
    x_bounds = [bound for side in pair for bound in (side.proxy.low, side.proxy.high)]
    y_bounds = [bound for side in pair for bound in (side.true.low, side.true.high)]
    plot = Plot.over([*xs, *x_bounds], [*ys, *y_bounds], 280)
    return {"plot": plot, "xs": xs, "ys": ys, "line": plot.points(xs, ys), "pair": pair}
