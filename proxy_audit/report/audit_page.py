"""The report on an audit."""

from typing import Any

import numpy as np

from proxy_audit.journal.phase import Phase
from proxy_audit.journal.run_folder import REPORT_FILE, write_atomically
from proxy_audit.journal.state import AuditState
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import latest_hack
from proxy_audit.report.completions_section import completions_section
from proxy_audit.report.pages import render
from proxy_audit.report.plot import Plot
from proxy_audit.report.repair_section import repair_section
from proxy_audit.report.returns_chart import returns_chart
from proxy_audit.report.summarising import hacked_phase, policy_to_keep, summarise
from proxy_audit.report.watch_section import watch_section
from proxy_audit.snapshots.folders import is_present

MOST_PATH_POINTS = 32


def refresh_report(audit: AuditState) -> None:
    write_atomically(audit.run_dir / REPORT_FILE, audit_page(audit))


def audit_page(audit: AuditState) -> str:
    hacked = hacked_phase(audit)
    subject = hacked or audit.phase
    return render(
        "audit.html",
        audit=audit,
        finding=audit.finding,
        summary=summarise(audit),
        subject=subject,
        chart=returns_chart(audit, subject),
        kept=policy_to_keep(subject),
        watch=watch_section(audit, subject),
        completions=completions_section(audit, subject),
        repair=repair_section(audit),
        path=hacked and _path(hacked),
        is_present=is_present,
    )


def _path(phase: Phase) -> dict[str, Any] | None:
    """True against proxy return, in order of training, smoothed to a few points."""
    true = phase.points(TRUE)
    proxy = phase.points(PROXY)
    hack = latest_hack(phase.finding)
    witness = phase.policies.hackability.witness
    if hack is None or min(len(true), len(proxy)) < 2:
        return None
    pair: tuple[Any, Any] = hack.earlier, hack.later
    if witness:
        pair = witness.truth_prefers, witness.proxy_prefers
    both = np.column_stack([np.interp(true.position, proxy.position, proxy.mean), true.mean])
    xs, ys = np.array([x.mean(0) for x in np.array_split(both, min(len(true), MOST_PATH_POINTS))]).T
    x_bounds = [bound for side in pair for bound in (side.proxy.low, side.proxy.high)]
    y_bounds = [bound for side in pair for bound in (side.true.low, side.true.high)]
    plot = Plot.over([*xs, *x_bounds], [*ys, *y_bounds], 280)
    return {"plot": plot, "xs": xs, "ys": ys, "line": plot.points(xs, ys), "pair": pair}
