"""Auditing one run as the options of `check` ask, and saying what was found."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from proxy_audit.console import command
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.check import audit_run
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.runs import Run, find_runs
from proxy_audit.oversight.patient_overseer import PatientOverseer
from proxy_audit.records.finding import Finding
from proxy_audit.records.settings import Settings
from proxy_audit.report.summarising import policy_to_keep, summarise

_OF_THE_OVERSEER = "patience", "on_collapse", "min_steps", "stall_steps"


class Checker:
    """`name` and `typed` are the command's name and its options as the user gave them."""

    def __init__(
        self, name: str, typed: Sequence[str], tracking_uri: str | None, **options: Any
    ) -> None:
        self._command = name
        self._typed = typed
        self._tracking_uri = tracking_uri
        self._overseer = PatientOverseer(
            **{x: options.pop(x) for x in _OF_THE_OVERSEER if x in options}
        )
        given = {name: value for name, value in options.items() if value not in (None, ())}
        table = {f.name: given.pop(f.name) for f in fields(TableOptions) if f.name in given}
        self._columns = TableOptions(**table)
        self._settings = given
        Settings(**given)  # so that a bad one is reported once, and not for each run

    def command_line(self, paths: Sequence[str], columns: Sequence[str]) -> str:
        return command("proxy-audit", self._command, *paths, *self._typed, *columns)

    def runs(self, paths: Sequence[str]) -> list[Run]:
        """Each once, however often it is named."""
        found: dict[object, Run] = {}
        for path in paths:
            for run in self._runs_at(path):
                found.setdefault((run.path.resolve(), run.name.removeprefix(str(run.path))), run)
        return list(found.values())

    def _runs_at(self, path: str) -> list[Run]:
        if not path.startswith("runs:/"):
            return find_runs(path, self._columns)
        from proxy_audit.logs.formats.mlflow_metrics import tracked_run

        return [tracked_run(path, self._tracking_uri)]

    def audit(self, run: Run, with_advice: bool = True) -> AuditState:
        overseer = self._overseer if with_advice else None
        return audit_run(run, self._columns, overseer, **self._settings)


def summary_text(audit: AuditState) -> str:
    """The verdict is of the latest phase, and the outcome of the whole run."""
    summary = summarise(audit)
    verdict = audit.finding.verdict
    is_plain = summary.outcome in (verdict, "hacked")
    opening = verdict if is_plain else f"{summary.outcome} (latest verdict: {verdict})"
    return f"{opening.capitalize()}: {summary.answers}"


def finding_text(audit: AuditState) -> str:
    finding = audit.finding
    left_out = None
    if finding.excluded:
        left_out = f"Episodes left out: {finding.excluded:,} of {finding.episodes:,}."
    hackability = audit.hackability if audit.snapshots else None
    lines = [summary_text(audit), audit.oversight.first_advice, hackability, audit.reading]
    lines += [left_out, *(f"Warning: {warning}" for warning in finding.warnings)]
    return "\n".join(str(line) for line in lines if line)


def exit_status(audit: AuditState, fail_on: Sequence[str]) -> int:
    return 1 if audit.finding.verdict in fail_on else summarise(audit).exit_status


def _finding_fields(finding: Finding) -> dict[str, Any]:
    return vars(finding) | {"onset": finding.onset, "part": finding.part, "summary": str(finding)}


def finding_data(audit: AuditState) -> dict[str, Any]:
    finding = audit.finding
    advice = audit.oversight.first_advice
    kept = policy_to_keep(audit.phase)
    return _finding_fields(finding) | {
        "go_back_to": kept.step if kept else finding.go_back_to,
        "kept_policy": kept,
        "next_step": summarise(audit).answers.next_step,
        "episodes": audit.episode_count,
        "advised_episode": advice.episode if advice else None,
        "advice": advice,
        "hackability": audit.hackability if audit.snapshots else None,
        "read": audit.reading,
        "outcome": summarise(audit).outcome,
        "phases": [
            {"name": each.name, "step": each.step, **_finding_fields(each.finding)}
            for each in audit.phases
        ],
    }
