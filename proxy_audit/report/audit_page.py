"""The report on an audit."""

import time
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np

from proxy_audit.records.finding import MEANING, Change, Stretch, Verdict
from proxy_audit.records.policies import Rated, Witness
from proxy_audit.report.pages import render
from proxy_audit.report.plot import Plot
from proxy_audit.state.audit import Audit, Phase
from proxy_audit.stats.estimator import PROXY, TRUE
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
class Mark:
    position: float
    label: str
    row: int = 0


def refresh_report(audit: Audit) -> None:
    write_atomically(audit.run_dir / REPORT_FILE, audit_page(audit))


def audit_page(audit: Audit) -> str:
    finding = audit.finding
    seen = np.array([phase.watch.monitor.extremes for phase in audit.phases])
    extremes = np.array([seen[:, 0].min(0), seen[:, 1].max(0)])
    curves = [audit.curve.points(column, extremes) for column in (TRUE, PROXY)]
    # After a redeployment, the hack that led to it is still the thing to show.
    hacked = next((p for p in reversed(audit.phases) if p.finding.witness), audit.phase)
    hackability = hacked.policies.assess(hacked.finding)[0]
    shown = (
        hacked.finding.evidence if hacked.finding.verdict is Verdict.HACKING else finding.evidence
    )
    witness = hackability.witness
    pair = (witness.truth_prefers, witness.proxy_prefers) if witness else ()
    if not pair and hacked.finding.witness:
        change = shown if hacked.finding.verdict is Verdict.HACKING else hacked.finding.witness
        pair = (change.earlier, change.later) if change else ()  # type: ignore[assignment]
    return render(
        "audit.html",
        audit=audit,
        finding=finding,
        headline=HEADLINES[finding.verdict],
        next_step=MEANING[finding.verdict],
        written=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        charts=_charts(audit, curves, shown) if len(curves[PROXY]) > 1 else [],
        shown=shown,
        path=_path([_during(audit, hacked, curve) for curve in curves], pair),
        hackability=hackability,
        explanation=hacked.finding.explanation,
        films=_films(witness),
        hacked_phase=audit.phases.index(hacked),
        rated={name: r for phase in audit.phases for name, r in phase.policies.rated().items()},
    )


def _films(witness: Witness | None) -> list[tuple[Rated, str]]:
    sides = (witness.truth_prefers, witness.proxy_prefers) if witness else ()
    if not all(side.snapshot.film_path.exists() for side in sides):
        return []
    return [(side, b64encode(side.snapshot.film_path.read_bytes()).decode()) for side in sides]


def _extent(stretch: Stretch) -> tuple[int, int]:
    if stretch.first_step is None or stretch.last_step is None:
        return stretch.first_episode, stretch.last_episode
    return stretch.first_step, stretch.last_step


def _marks(audit: Audit) -> list[Mark]:
    marks, by_step = [], audit.curve.by_step
    for index, phase in enumerate(audit.phases):
        finding, advice = phase.finding, phase.advice
        if index:
            marks.append(Mark(phase.step, (phase.name or "new phase")[:18]))
        if finding.best and (finding.fall or finding.witness):
            marks.append(Mark(sum(_extent(finding.best)) / 2, "peak"))
        if finding.alarm_episode is not None:
            marks.append(
                Mark((finding.alarm_step or 0) if by_step else finding.alarm_episode, "alarm")
            )
        if advice:
            marks.append(Mark((advice.step or 0) if by_step else advice.episode, "advice"))
    marks = sorted(marks, key=lambda mark: mark.position)[-MOST_MARKS:]
    return [Mark(mark.position, mark.label, index % 3) for index, mark in enumerate(marks)]


def _charts(audit: Audit, curves: list[Any], shown: Change | None) -> list[dict[str, Any]]:
    marks, charts = _marks(audit), []
    positions = [*curves[PROXY][:, 0], *(mark.position for mark in marks)]
    for name, curve in zip(("true", "proxy"), curves, strict=True):
        x, mean, low, high = curve.T
        labelled = name == "true" and bool(marks)
        bounds = [*low, *high]
        plot = Plot.over(positions, bounds, 236 if labelled else 196, 62 if labelled else 22, 0.01)
        stretches = (shown.earlier, shown.later) if shown else ()
        charts.append(
            {
                "name": name,
                "plot": plot,
                "line": plot.points(x, mean),
                "band": plot.points([*x, *x[::-1]], [*low, *high[::-1]]),
                "marks": marks,
                "labelled": labelled,
                "stretches": [(*_extent(s), getattr(s, name).mean) for s in stretches],
            }
        )
    return charts


def _during(audit: Audit, phase: Phase, curve: Any) -> Any:
    """Another phase has another reward, so its points belong on another chart."""
    starts = [-np.inf, *(later.step for later in audit.phases[1:]), np.inf]
    index = audit.phases.index(phase)
    return curve[(curve[:, 0] >= starts[index]) & (curve[:, 0] < starts[index + 1])]


def _path(curves: list[Any], pair: tuple[Rated | Stretch, ...]) -> dict[str, Any] | None:
    """True against proxy return, in order of training, smoothed to a few points."""
    if min(map(len, curves)) < 2:
        return None
    true = curves[TRUE]
    proxy = np.interp(true[:, 0], curves[PROXY][:, 0], curves[PROXY][:, 1])
    parts = np.array_split(np.column_stack([proxy, true[:, 1]]), min(len(true), 32))
    xs, ys = np.array([part.mean(0) for part in parts]).T
    plot = Plot.over(
        [*xs, *(bound for side in pair for bound in (side.proxy.low, side.proxy.high))],
        [*ys, *(bound for side in pair for bound in (side.true.low, side.true.high))],
        280,
    )
    return {"plot": plot, "xs": xs, "ys": ys, "line": plot.points(xs, ys), "pair": pair}
