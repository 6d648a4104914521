"""The four things that a reader wants first: what happened, since when, which part, what to do."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from proxy_audit.records.figures import counted, figure, rounded
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import REST

if TYPE_CHECKING:
    from proxy_audit.records.finding import Explanation, Finding

NOTABLE_LENGTH_RATIO = 1.5
CHECK_THE_REWARD = "The proxy is not tracking the task. Unless you expect that, repair the reward."
NO_EVIDENCE = "So far there is no evidence of safety."
REPAIR_ANYWAY = "Repair the reward, because training may find the hack again."
USE_THE_GATE = "Before you deploy the policy, have the gate test it on fresh episodes."
_NEXT_STEPS = {
    Verdict.HACKING: "Go back to a policy from before the fall, and repair the reward.",
    Verdict.REGRESSING: "Go back to a policy from before the fall, and check the learning rate "
    "and the other training settings.",
    Verdict.DECOUPLED: CHECK_THE_REWARD,
    Verdict.ALIGNED: "Nothing needs to change. So far the proxy has led the right way.",
    Verdict.INSUFFICIENT: f"Train longer or label more episodes. {NO_EVIDENCE}",
}


@dataclass(frozen=True)
class Answers:
    """Each claim has at most one number. `since` and `part` are None if nothing went wrong."""

    result: str
    since: str | None
    part: str | None
    next_step: str

    @property
    def details(self) -> list[tuple[str, str]]:
        labelled = ("Since", self.since), ("Part", self.part), ("Next", self.next_step)
        return [(label, text) for label, text in labelled if text]

    @property
    def leads_to_gate(self) -> bool:
        return USE_THE_GATE in self.next_step

    def __str__(self) -> str:
        return "\n  ".join([self.result, *(f"{label}: {text}" for label, text in self.details)])


def answers(finding: "Finding") -> Answers:
    verdict, evidence, next_step = finding.verdict, finding.evidence, _NEXT_STEPS[finding.verdict]
    if verdict is Verdict.HACKING:
        return hack_answers(finding)
    result = f"{evidence.in_brief if evidence else 'the true return has shown no rise or fall'}"
    since = part = None
    if verdict is Verdict.INSUFFICIENT:
        result += f" in {counted(finding.episodes, 'episode')}" * (evidence is None)
        result += ", which is too little for a verdict" * (evidence is not None)
    if verdict is Verdict.REGRESSING and evidence:
        since = f"After {evidence.earlier.unit} {evidence.earlier.end:,}."
        part = "None. The proxy fell too, so this is an ordinary collapse, no fault of the reward."
    elif finding.stall:
        if evidence != finding.stall:
            result += ". Lately the true return has stood still, while the proxy went on rising"
        since = f"The true return has stood still since {finding.stall.later.unit} "
        since += f"{finding.stalled_since:,}."
        part, next_step = _part(finding.explanation), CHECK_THE_REWARD
    if finding.recovered:
        result += f". It was hacked by {_alarm(finding)}, but the true return has come back"
        next_step = REPAIR_ANYWAY
    return Answers(f"{result}.", since, part, next_step)


def hack_answers(finding: "Finding") -> Answers:
    """For the latest hack, even if the true return has come back since."""
    hack = finding.evidence if finding.verdict is Verdict.HACKING else finding.witness
    assert hack is not None
    unit = hack.later.unit
    since = f"About {unit} {rounded(*onset(finding)):,}. The alarm came at {_alarm(finding)}."
    part = (
        _part(finding.explanation)
        if finding.verdict is Verdict.HACKING or not finding.stall
        else None
    )
    return Answers(f"{hack.in_brief}.", since, part, _NEXT_STEPS[Verdict.HACKING])


def onset(finding: "Finding") -> tuple[float, float]:
    """The step, or else episode, at which the latest hack began, and how far off that may be."""
    assert finding.witness is not None
    explanation, earlier = finding.explanation, finding.witness.earlier
    fitted = explanation and (explanation.onset_steps or explanation.onset_episodes)
    first, last = fitted or sorted((earlier.end, finding.witness.later.start))
    return min((first + last) / 2, finding.witness.later.end), (last - first) / 2


def _alarm(finding: "Finding") -> str:
    assert finding.witness is not None
    return f"{finding.witness.later.unit} {finding.witness.later.end:,}"


def _part(explanation: "Explanation | None") -> str:
    if not (explanation and explanation.parts):
        return f"Not known, because the proxy's parts were not recorded.{_length(explanation)}"
    (name, gain), *others = explanation.parts.items()
    if name == REST:
        return f"None that was recorded: the gain came from {REST}.{_length(explanation)}"
    others_lost = sum(each for _, each in others) < -gain / 10 < 0
    words = f"{name}, which added {figure(gain)} to the proxy"
    words += " while the rest of it fell." if others_lost else "."
    if others and others[0][1] >= gain / 2 > 0:
        words += f" Then comes {others[0][0]}, with {figure(others[0][1])}."
    return words


def _length(explanation: "Explanation | None") -> str:
    """Where no part is to blame, a change of length is the best hint."""
    if not (explanation and explanation.length):
        return ""
    before, after = explanation.length
    if max(before, after) <= NOTABLE_LENGTH_RATIO * min(before, after):
        return ""
    what, unit = ("Completions", "tokens") if explanation.in_tokens else ("Episodes", "steps")
    return f" {what} {'grew' if after > before else 'shrank'} to {figure(after)} {unit}."
