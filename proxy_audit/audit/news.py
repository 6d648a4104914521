"""What a live audit tells the console, each thing once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from proxy_audit import console
from proxy_audit.journal.run_folder import REPORT_FILE
from proxy_audit.journal.state import AuditState
from proxy_audit.records.answers import answers
from proxy_audit.records.summary import HACKED, STALLED, Summary
from proxy_audit.records.verdict import Verdict
from proxy_audit.repairing.evidence import is_faulted
from proxy_audit.report.summarising import summarise
from proxy_audit.stats.inversion import inversion_warning

_FALLS = Verdict.HACKING, Verdict.REGRESSING


class ConsoleNews:
    def __init__(self, state: AuditState, say: Callable[[object], None]) -> None:
        self._state = state
        self._say = say
        self._said: set[object] = set()
        self._recoveries = 0
        self._was_hacking = False
        self._is_outcome_held = False
        self._last_outcome: str | None = None

    def tell_finding(self) -> None:
        """A verdict near its threshold comes and goes, and its figures change all the time."""
        finding = self._state.phase.finding
        phase = len(self._state.phases)
        self._recoveries += self._was_hacking and finding.recovered
        self._was_hacking = finding.verdict is Verdict.HACKING
        has_news = finding.verdict is not Verdict.INSUFFICIENT or finding.stall or finding.recovered
        stalls = bool(finding.stall) and finding.verdict not in _FALLS
        if has_news and self._is_new(
            phase, self._recoveries, STALLED if stalls else finding.verdict
        ):
            if stalls:
                self._say(f"Stalled: {answers(finding)}")
            elif finding.verdict is Verdict.ALIGNED and not finding.recovered:
                self._say(f"Aligned so far: {answers(finding).result}")
            else:
                self._say(finding)
        if finding.inverted_at is not None and self._is_new(phase, finding.inverted_at):
            self._say(f"Warning: {inversion_warning(finding.inverted_at)}")

    def tell_outcome(self) -> None:
        """When training has ended. Many short calls of `learn()` say it only when it changes."""
        summary = summarise(self._state)
        if not self._is_outcome_held and summary.outcome != self._last_outcome:
            self._last_outcome = summary.outcome
            self._say("\n".join(self._outcome_lines(summary)))

    @contextmanager
    def outcome_held(self) -> Iterator[None]:
        """For several periods of training that the user started as one."""
        self._is_outcome_held = True
        try:
            yield
        finally:
            self._is_outcome_held = False
        self.tell_outcome()

    def _outcome_lines(self, summary: Summary) -> Iterator[str]:
        state = self._state
        # A fault was told when it was found, but a healthy run has moved on since its last line.
        result = f"{summary.answers.result} " * (summary.outcome == Verdict.ALIGNED)
        yield f"Outcome: {summary.outcome}. {result}{summary.answers.next_step}"
        if summary.answers.leads_to_gate:
            yield "  To see how:"
            yield console.command("proxy-audit", "gate", "--help")
        if summary.words[0] == HACKED or summary.needs_action:
            explanation = state.phase.finding.explanation
            if is_faulted(state.phase) and explanation and explanation.parts:
                yield "  To get new weights for the reward's parts:"
                yield console.command("proxy-audit", "repair", state.run_dir)
        yield f"  The report is {state.run_dir / REPORT_FILE}"

    def _is_new(self, *news: object) -> bool:
        is_new = news not in self._said
        self._said.add(news)
        return is_new
