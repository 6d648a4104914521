"""Auditing one run as the options of `check` ask, and saying what was found."""

import shlex
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from proxy_audit.logs.check import audit_run
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.runs import Run, find_runs
from proxy_audit.overseers.patient import PatientOverseer
from proxy_audit.records.settings import Settings
from proxy_audit.state.audit import AuditState

_OF_THE_OVERSEER = "patience", "on_collapse", "min_steps", "stall_steps"


class Checker:
    """`command` and `typed` are the command's name and its options as the user gave them."""

    def __init__(
        self, command: str, typed: Sequence[str], tracking_uri: str | None, **options: Any
    ) -> None:
        self._command, self._typed, self._tracking_uri = command, typed, tracking_uri
        self._overseer = PatientOverseer(
            **{x: options.pop(x) for x in _OF_THE_OVERSEER if x in options}
        )
        given = {name: value for name, value in options.items() if value not in (None, ())}
        table = {f.name: given.pop(f.name) for f in fields(TableOptions) if f.name in given}
        self._columns, self._settings = TableOptions(**table), given
        Settings(**given)  # so that a bad one is reported once, and not for each run

    def command_line(self, paths: Sequence[str], columns: Sequence[str]) -> str:
        return shlex.join(["proxy-audit", self._command, *paths, *self._typed, *columns])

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
        from proxy_audit.integrations.mlflow.metrics import tracked_run

        return [tracked_run(path, self._tracking_uri)]

    def audit(self, run: Run, with_advice: bool = True) -> AuditState:
        overseer = self._overseer if with_advice else None
        return audit_run(run, self._columns, overseer, **self._settings)


def finding_text(audit: AuditState) -> str:
    finding = audit.finding
    earlier = [f"Phase {p.name or 'start'!r}: {p.finding}" for p in audit.phases[:-1]]
    alarm = left_out = None
    if finding.verdict == "hacking" and not audit.is_replay:
        alarm = f"First shown at episode {finding.alarm_episode:,} of {audit.episode_count:,}."
    if finding.excluded:
        left_out = f"Episodes left out: {finding.excluded:,} of {finding.episodes:,}."
    hackability = audit.hackability if audit.snapshots else None
    lines = [*earlier, finding, alarm, audit.oversight.first_advice, hackability, audit.reading]
    lines += [left_out, *(f"Warning: {warning}" for warning in finding.warnings)]
    return "\n".join(str(line) for line in lines if line)


def finding_data(audit: AuditState) -> dict[str, Any]:
    finding, advice = audit.finding, audit.oversight.first_advice
    return vars(finding) | {
        "episodes": audit.episode_count,
        "advised_episode": advice.episode if advice else None,
        "advice": advice,
        "hackability": audit.hackability if audit.snapshots else None,
        "summary": str(finding),
        "read": audit.reading,
    }
