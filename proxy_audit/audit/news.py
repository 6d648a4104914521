"""This module decides what a live audit tells the console, so that each thing is said once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from proxy_audit import console
from proxy_audit.journal.run_folder import REPORT_FILE
from proxy_audit.journal.state import AuditState
from proxy_audit.records.answers import answers
from proxy_audit.records.finding import Finding
from proxy_audit.records.outcome import Condition, NextStep
from proxy_audit.records.summary import Summary
from proxy_audit.records.verdict import Verdict
from proxy_audit.repairing.rounds import is_faulted
from proxy_audit.report.summarising import summarise
from proxy_audit.stats.inversion import inversion_warning


class ConsoleNews:
    """This class announces new findings during training, and the outcome at the end."""

    def __init__(self, state: AuditState, say: Callable[[object], None]) -> None:
        self._state = state
        self._say = say
        self._said: set[object] = set()
        self._recoveries = 0
        self._was_hacking = False
        self._is_outcome_held = False
        self._last_outcome: str | None = None

    def tell_of_review(self) -> None:
        """Say, once, how to open the page on which people answer comparisons."""
        if self._is_new("review"):
            command = console.command("proxy-audit", "review", self._state.run_dir)
            self._say(f"To say which episodes are better, during training or after it:\n{command}")

    def tell_finding(self) -> None:
        """Print the current finding, unless the same verdict has been printed already.

        A verdict near its threshold comes and goes, so each verdict is printed once in a phase, and
        once more after each recovery from a hack.
        """
        finding = self._state.phase.finding
        phase = len(self._state.phases)
        if self._was_hacking and finding.recovered:
            self._recoveries += 1
        self._was_hacking = finding.verdict is Verdict.HACKING
        kind = _kind_of_news(finding)
        if kind and self._is_new(phase, self._recoveries, kind):
            self._say(_news(kind, finding, self._state.step))
        if finding.inverted_at is not None and self._is_new(phase, finding.inverted_at):
            self._say(f"Warning: {inversion_warning(finding.inverted_at)}")

    def tell_outcome(self) -> None:
        """Print the run's outcome when training ends, unless the last one printed was the same."""
        if self._is_outcome_held:
            return
        summary = summarise(self._state)
        if summary.outcome != self._last_outcome:
            self._last_outcome = summary.outcome
            self._say("\n".join(self._outcome_lines(summary)))

    @contextmanager
    def outcome_held(self) -> Iterator[None]:
        """Hold the outcome back during a `with` block, and announce it once when the block ends."""
        self._is_outcome_held = True
        try:
            yield
        finally:
            self._is_outcome_held = False
        self.tell_outcome()

    def _outcome_lines(self, summary: Summary) -> Iterator[str]:
        run_dir = self._state.run_dir
        said = summary.answers
        yield f"Outcome: {summary.outcome}. {said}"
        if summary.next_step is NextStep.ANSWER_PAIRS:
            yield console.command("proxy-audit", "review", run_dir)
        if summary.leads_to_gate:
            yield "  To see how:"
            yield console.command("proxy-audit", "gate", "--help")
        if (summary.was_hacked or summary.needs_action) and self._can_reweight():
            yield "  To get new weights for the reward's parts:"
            yield console.command("proxy-audit", "repair", run_dir)
        yield f"  The report is {run_dir / REPORT_FILE}"

    def _can_reweight(self) -> bool:
        """Return whether the current reward is shown to be faulty, and its terms are recorded."""
        explanation = self._state.phase.finding.explanation
        has_parts = explanation is not None and bool(explanation.parts)
        return has_parts and is_faulted(self._state.phase)

    def _is_new(self, *news: object) -> bool:
        """Return whether this news has yet to be announced, and mark it as announced."""
        is_new = news not in self._said
        self._said.add(news)
        return is_new


def _kind_of_news(finding: Finding) -> Verdict | Condition | None:
    """Return the verdict to announce for a finding, or None if there is too little evidence.

    If the true return has stalled and has not fallen, the result is `Condition.STALLED` instead.
    """
    if finding.stall and finding.verdict not in (Verdict.HACKING, Verdict.REGRESSING):
        return Condition.STALLED
    if finding.verdict is Verdict.INSUFFICIENT and not finding.recovered:
        return None
    return finding.verdict


def _news(kind: Verdict | Condition, finding: Finding, step: int) -> str:
    """Word a finding during training, whose figures may yet change."""
    if kind is Verdict.ALIGNED and not finding.recovered:
        return f"Aligned so far, at step {step:,}."
    return (
        f"{kind.capitalize()}: {answers(finding)}\n"
        f"  These figures are as of step {step:,}. The outcome and the report have the final ones."
    )
