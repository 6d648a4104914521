"""This module renders the HTML report on one audit."""

from proxy_audit.journal.run_folder import REPORT_FILE, write_atomically
from proxy_audit.journal.state import AuditState
from proxy_audit.report.audit_charts import path_chart, returns_chart
from proxy_audit.report.audit_sections import completions_section, repair_section, watch_section
from proxy_audit.report.pages import render
from proxy_audit.report.summarising import hacked_phase, policy_to_keep, summarise
from proxy_audit.snapshots.snapshot_files import is_present


def refresh_report(audit: AuditState) -> None:
    """Rewrite the report in the run folder."""
    write_atomically(audit.run_dir / REPORT_FILE, audit_page(audit))


def audit_page(audit: AuditState) -> str:
    """Return the report's HTML. It focuses on the latest hacked phase, or else the current one."""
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
        path=path_chart(hacked) if hacked else None,
        is_present=is_present,
    )
