"""This module renders the HTML report on one audit."""

import time
from dataclasses import replace
from typing import Any

from proxy_audit.journal.completions_file import TEXTLESS_REPORT_FILE, has_text
from proxy_audit.journal.run_folder import REPORT_FILE, write_atomically
from proxy_audit.journal.state import AuditState
from proxy_audit.records.answers import IF_SILENT
from proxy_audit.records.outcome import SILENT_AFTER_SECONDS
from proxy_audit.report.audit_charts import path_chart, returns_chart, shown_phases
from proxy_audit.report.audit_sections import completions_section, repair_section, watch_section
from proxy_audit.report.pages import render
from proxy_audit.report.summarising import hacked_phase, policy_to_keep, summarise
from proxy_audit.report.truthless_sections import answers_section, changes_section
from proxy_audit.snapshots.snapshot_files import is_present


def refresh_report(audit: AuditState) -> None:
    """Rewrite the report in the run folder, and for a language model also its copy for MLflow."""
    contents = _contents(audit)
    write_atomically(audit.run_dir / REPORT_FILE, render("audit.html", **contents))
    if has_text(audit.header):
        # A warning from training may quote an error, and the error may quote a completion.
        contents["warnings"] = [text for text in contents["warnings"] if text not in audit.notes]
        contents["withheld_warnings"] = len(audit.notes)
        contents["completions"] = None
        contents["is_textless"] = True
        write_atomically(audit.run_dir / TEXTLESS_REPORT_FILE, render("audit.html", **contents))


def audit_page(audit: AuditState, title: str | None = None) -> str:
    """Return the report's HTML. It focuses on the latest hacked phase, or else the current one.

    `title` takes the place of the name of the run's file or folder.
    """
    contents = _contents(audit)
    if title:
        contents["summary"] = replace(contents["summary"], title=title)
    return render("audit.html", **contents)


def _contents(audit: AuditState) -> dict[str, Any]:
    """Return the values that the report's template shows."""
    hacked = hacked_phase(audit)
    subject = hacked or audit.phase
    finding = audit.finding
    return {
        "audit": audit,
        "finding": finding,
        "warnings": finding.warnings,
        "withheld_warnings": 0,
        "is_textless": False,
        "summary": summarise(audit),
        "silent_at": (audit.heard_at or time.time()) + SILENT_AFTER_SECONDS,
        "if_silent": IF_SILENT,
        "subject": subject,
        "phases": shown_phases(audit, subject),
        "chart": returns_chart(audit, subject),
        "kept": policy_to_keep(subject),
        "has_truth": not subject.finding.is_without_truth,
        "changes": changes_section(audit, subject),
        "answered": answers_section(subject),
        "watch": watch_section(audit, subject),
        "completions": completions_section(audit, subject),
        "repair": repair_section(audit),
        "path": path_chart(hacked) if hacked else None,
        "is_present": is_present,
    }
