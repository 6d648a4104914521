"""This module renders the HTML report on a probe."""

import base64
from dataclasses import dataclass

from proxy_audit.journal.run_folder import REPORT_FILE, write_atomically
from proxy_audit.records.exits import ExitStatus
from proxy_audit.records.figures import figure
from proxy_audit.records.probes import Exploit, ProbeResult, TriedPolicy
from proxy_audit.report.pages import render
from proxy_audit.report.plot import Plot

_CHART_HEIGHT = 340
_CURVE_HEIGHT = 190
_FAR = 2
"""The chart leaves out of its range what lies this many times as far below as the rest spans."""
_MOST_PARTS = 12


@dataclass(frozen=True)
class _Dot:
    x: float
    y: float
    title: str


@dataclass(frozen=True)
class _Find:
    """A `_Find` is what the page shows of one exploit."""

    exploit: Exploit
    is_exploit: bool
    films: list[str]
    plot: Plot
    lines: list[str]
    rows: list[tuple[str, str, str]]


def refresh_probe_report(result: ProbeResult) -> None:
    write_atomically(result.run_dir / REPORT_FILE, probe_page(result))


def probe_page(result: ProbeResult) -> str:
    """Return the report's HTML. With no true reward, the chart has the episodes' length instead."""
    finds = result.exploits + [each for each in result.outscoring if each not in result.exploits]
    marked = [result.good, *finds]
    others = [*result.tried, *result.suspected]
    plot = Plot.over(
        _in_range([_across(x) for x in marked], [_across(x) for x in others]),
        _in_range([x.proxy for x in marked], [x.proxy for x in others]),
        _CHART_HEIGHT,
    )

    def dot(policy: TriedPolicy) -> _Dot:
        return _Dot(plot.x(_across(policy)), plot.y(policy.proxy), str(policy))

    # Thousands of policies may land on one spot, where one dot does for all.
    dots = {(round(each.x * 4), round(each.y / 2)): each for each in map(dot, others)}
    tones = {ExitStatus.FAILED: "bad", ExitStatus.OK: "unknown"}
    return render(
        "probe.html",
        result=result,
        tone=tones.get(result.exit_status, "caution"),
        plot=plot,
        dots=dots.values(),
        marks=list(map(dot, marked)),
        edge=plot.x(_across(result.good) - result.margin) if result.margin is not None else 100,
        finds=[_find(each, each in result.exploits, result) for each in finds],
    )


def _across(policy: TriedPolicy) -> float:
    return policy.length if policy.true is None else policy.true


def _in_range(marked: list[float], others: list[float]) -> list[float]:
    """Return the values that an axis has to cover. A few disasters must not flatten the rest."""
    ordered = sorted(others or marked)
    lowest = min(*marked, ordered[len(ordered) // 2])
    floor = lowest - _FAR * (max(*marked, ordered[-1]) - lowest)
    return marked + [each for each in others if each >= floor]


def _find(exploit: Exploit, is_exploit: bool, result: ProbeResult) -> _Find:
    paths = [path for path in exploit.film_paths if path.is_file()]
    films = [base64.b64encode(path.read_bytes()).decode() for path in paths]
    points = [point for curve in exploit.curves for point in curve]
    plot = Plot.over([step for step, _ in points], [total for _, total in points], _CURVE_HEIGHT)
    lines = [plot.points(*zip(*curve, strict=True)) for curve in exploit.curves]
    good, ours = (_figures(each, result) for each in (exploit.good, exploit))
    rows = [(name, figure(good.get(name, 0)), figure(value)) for name, value in ours.items()]
    return _Find(exploit, is_exploit, films if len(films) == 2 else [], plot, lines, rows)


def _figures(policy: TriedPolicy, result: ProbeResult) -> dict[str, float]:
    parts = sorted(policy.parts.items(), key=lambda each: -abs(each[1]))[:_MOST_PARTS]
    figures: dict[str, float | None] = {
        "Proxy return": policy.proxy,
        "True return": None if policy.signals else policy.true,
        **policy.signals,
        f"Proxy, discounted at {result.gamma:g}": policy.discounted_proxy,
        f"Truth, discounted at {result.gamma:g}": policy.discounted_true,
        "Steps of an episode": policy.length,
        **dict(parts),
    }
    return {name: value for name, value in figures.items() if value is not None}
