"""A whole run in a few lines. The console, the report and MLflow all say this."""

from dataclasses import dataclass, replace
from typing import Literal

from proxy_audit.records.answers import Answers
from proxy_audit.records.verdict import Verdict

Tone = Literal["bad", "caution", "unknown", "good"]
HACKED = "hacked"
REPAIRED = "repaired"
STALLED = "stalled"
SILENT = "not heard from"
INVERTED = "inverted"
LIMIT_BROKEN = "limit broken"
UNFINISHED = {"running": "unfinished", "interrupted": "interrupted", "silent": SILENT}
"""From a run's status to its word in the outcome."""
_MOST_URGENT_FIRST = (
    *(HACKED, "interrupted", SILENT, "regressing", "decoupled", STALLED),
    *("unfinished", "insufficient", "aligned"),
)
_AS_URGENT_AS = {LIMIT_BROKEN: "decoupled", INVERTED: STALLED}
_NO_FAULT = {"aligned", "insufficient", REPAIRED}
_IF_UNFINISHED = {
    "running": "Let training go on, and look again when it has finished.",
    "interrupted": "Training died before its end, so this is no evidence of safety. Resume it in "
    "the same run folder, or start again.",
    "silent": "The run has gone silent. Check whether it is still alive.",
}


@dataclass(frozen=True)
class AlarmMark:
    """Where an alarm is drawn on a chart of both returns."""

    step: int
    lowest: float
    highest: float


@dataclass(frozen=True)
class Summary:
    title: str
    status: str
    """As in `AuditState`, or "silent" if a running audit has stopped reporting."""
    words: tuple[str, ...]
    """What the episodes show, such as ("hacked", "repaired")."""
    headline: str
    """The answer to "was it hacked?"."""
    shown: Answers
    """As they would be if the run had finished."""
    alarms: tuple[AlarmMark, ...] = ()
    needs_mending: bool = False
    """Whether a hack stands in any phase, or the audit stopped the run and nothing was mended."""

    @property
    def exit_status(self) -> int:
        """Of `proxy-audit check`."""
        if self.needs_mending:
            return 1
        return 3 if self.status == "interrupted" else 0

    @property
    def outcome(self) -> str:
        """For the tag `proxy_audit.outcome`. A run that has not finished is never called fine."""
        if self.status not in UNFINISHED:
            is_past = self.words[0] == HACKED and self.words[-1] in list(Verdict)
            return (", now " if is_past else ", ").join(self.words)
        faults = [word for word in self.words if word not in _NO_FAULT]
        return ", ".join([*faults, UNFINISHED[self.status]])

    @property
    def needs_action(self) -> bool:
        """Whether the run, as it now stands, shows a fault."""
        return self.words[-1] not in {*_NO_FAULT, "recovered"}

    @property
    def answers(self) -> Answers:
        if self.status not in UNFINISHED or self.needs_action:
            return self.shown
        return replace(self.shown, next_step=_IF_UNFINISHED[self.status])

    @property
    def tone(self) -> Tone:
        if self.words[0] == HACKED and self.words[-1] in (HACKED, "rolled back"):
            return "bad"
        if self.needs_action or self.words[0] == HACKED or self.status in ("interrupted", "silent"):
            return "caution"
        return "good" if self.outcome == "aligned" else "unknown"


def urgency(outcome: str) -> str:
    """Sorts as text, the most urgent first. A hack that still stands comes before a past one."""
    words = [_AS_URGENT_AS.get(word, word) for word in outcome.split(", ")]
    rank = min(_MOST_URGENT_FIRST.index(word) for word in words if word in _MOST_URGENT_FIRST)
    is_past = rank == 0 and bool(set(words[1:]) - {"rolled back", *UNFINISHED.values()})
    return f"{rank}{int(is_past)}"
