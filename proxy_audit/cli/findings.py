"""This module audits runs with the options of `check`, and formats a result as text or JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from proxy_audit.cli.catching_up import catch_up_mlflow
from proxy_audit.console import command
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.check import audit_with_unused
from proxy_audit.logs.discovery.gathering import gather_runs
from proxy_audit.logs.handles import Run
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.unused_options import Unused
from proxy_audit.oversight.patient_overseer import PatientOverseer
from proxy_audit.records.exits import Failure, exit_in_words, exit_status_for, gravest
from proxy_audit.records.finding import Finding
from proxy_audit.records.settings import Settings
from proxy_audit.records.summary import Summary
from proxy_audit.report.summarising import policy_to_keep

OVERSEER_OPTIONS = ("patience", "on_collapse", "min_steps", "stall_steps")
"""These options of a command are the arguments of the stopping rule."""


class Checker:
    """A `Checker` finds runs and audits them, with the options of one command.

    `name` is the command's name, and `typed` maps each flag that the user typed to its shell words.
    """

    def __init__(
        self,
        name: str,
        typed: Mapping[str, Sequence[str]],
        tracking_uri: str | None,
        **options: Any,
    ) -> None:
        self._command = name
        self.typed = typed
        self._tracking_uri = tracking_uri
        self._overseer = PatientOverseer(**_take(options, OVERSEER_OPTIONS))
        given = {option: value for option, value in options.items() if value not in (None, ())}
        table_options = [field.name for field in fields(TableOptions)]
        self._columns = TableOptions(**_take(given, table_options))
        self._settings = given
        Settings(**given)  # This reports a bad setting once, and not for each run.

    def command_line(self, paths: Sequence[str], suggested: Sequence[str]) -> str:
        """Return the user's command line for `paths`, with the `suggested` options added.

        A suggested option, such as "--proxy=reward", replaces a typed one of the same name.
        """
        replaced = {option.partition("=")[0] for option in suggested}
        kept = [
            word for name, words in self.typed.items() if name not in replaced for word in words
        ]
        # A report is on one run, so a log that has to be split needs `check`.
        name = "check" if self._command == "report" and "--split" in replaced else self._command
        return command("proxy-audit", name, *paths, *kept, *suggested)

    def runs(self, paths: Sequence[str]) -> list[Run]:
        """Return the runs at these paths."""
        runs = gather_runs(paths, self._columns, self._tracking_uri)
        for run in runs:
            if not (run.logs or run.problem or run.uri):
                catch_up_mlflow(run.path)
        return runs

    def audit(self, run: Run, with_advice: bool = True) -> tuple[AuditState, Unused]:
        """Audit one run, and return its state with the options that had no effect on it."""
        overseer = self._overseer if with_advice else None
        return audit_with_unused(run, self._columns, overseer, **self._settings)


def _take(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Remove the entries with these names from `options`, and return them in a new dict."""
    return {name: options.pop(name) for name in names if name in options}


def summary_text(summary: Summary) -> str:
    """Return the verdict, then what happened, since when, what is to blame and what to do.

    The run's outcome, such as "hacked, repaired", comes first if it adds to the latest verdict.
    """
    verdict = summary.now.verdict
    if summary.only_repeats_verdict:
        return f"{verdict.capitalize()}: {summary.answers}"
    return f"{summary.outcome.capitalize()} (latest verdict: {verdict}): {summary.answers}"


def finding_text(audit: AuditState, summary: Summary) -> str:
    """Return what `check` prints for one run."""
    finding = audit.finding
    has_scores = audit.snapshots and not finding.is_without_truth
    hackability = audit.hackability if has_scores else None
    lines: list[object] = [summary_text(summary), audit.oversight.first_advice, hackability]
    if finding.is_without_truth and not finding.comparisons:
        lines += [f"Also: {change}" for change in finding.changes[1:]]
    lines += [finding.comparisons and finding.comparisons.agreement, audit.reading]
    if finding.excluded:
        lines.append(f"Episodes left out: {finding.excluded:,} of {finding.episodes:,}.")
    lines += [f"Warning: {warning}" for warning in finding.warnings]
    return "\n".join(str(line) for line in lines if line)


def failure_of(audit: AuditState, fail_on: Sequence[str], summary: Summary) -> Failure | None:
    """Return why a run fails the check, or None.

    It also fails if `fail_on` has its verdict, or has "limit" while the mean of the last policy
    that was trained is beyond a limit of the user's objective.
    """
    finding = audit.finding
    is_named = finding.verdict in fail_on or ("limit" in fail_on and bool(finding.broken_limits))
    named = Failure.FAIL_ON if is_named else None
    return gravest([summary.failure, named])


def exit_lines(failure: Failure | None) -> list[str]:
    """Return a line that explains the exit status, or no line if the status is 0."""
    return [f"{exit_in_words(failure)}."] if failure else []


def exit_data(failure: Failure | None) -> dict[str, Any]:
    """Return the JSON fields that give the exit status and its reason."""
    return {"exit_status": exit_status_for(failure), "failure": failure}


def finding_data(audit: AuditState, failure: Failure | None, summary: Summary) -> dict[str, Any]:
    """Return what `check --json` gives for one run, which fails for the reason `failure`."""
    finding = audit.finding
    advice = audit.oversight.first_advice
    kept = policy_to_keep(audit.phase)
    checkpoint = finding.checkpoint
    go_back_to = checkpoint.place.number if checkpoint else finding.go_back_to
    return {
        **_finding_fields(finding),
        "go_back_to": kept.step if kept else go_back_to,
        "kept_policy": kept,
        "next_step": summary.answers.next_step,
        "episodes": audit.episode_count,
        "advised_episode": advice.episode if advice else None,
        "advice": advice,
        "hackability": audit.hackability if audit.snapshots else None,
        "read": audit.reading,
        "outcome": summary.outcome,
        "last_heard": summary.answers.last_heard,
        **exit_data(failure),
        "phases": [
            {"name": phase.name, "step": phase.step, **_finding_fields(phase.finding)}
            for phase in audit.phases
        ],
    }


def _finding_fields(finding: Finding) -> dict[str, Any]:
    return vars(finding) | {
        "onset": finding.onset,
        "part": finding.part,
        "checkpoint": finding.checkpoint.source if finding.checkpoint else None,
        "summary": str(finding),
    }
