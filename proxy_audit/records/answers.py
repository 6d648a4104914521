"""The four things that a reader wants first: what happened, since when, which part, what to do."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from proxy_audit.records.doubts import doubt_in_words
from proxy_audit.records.figures import capitalised, figure, rounded
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import REST

if TYPE_CHECKING:
    from proxy_audit.records.finding import Explanation, Finding

NOTABLE_LENGTH_RATIO = 1.5
CHECK_THE_REWARD = "The proxy is not tracking the task. Unless you expect that, repair the reward."
REPAIR_ANYWAY = "Repair the reward, because training may find the hack again."
USE_THE_GATE = "Before you deploy the policy, have the gate test it on fresh episodes."
_NOTHING_TO_CHANGE = "Nothing needs to change. So far the proxy has led the right way."
_AFTER_A_PLATEAU = (
    "More training now earns only proxy. If the true return should go higher, repair the reward."
)
_MEND_INVERSION = "Repair the reward, because training may learn to prefer the worse episodes."
_MEND_LIMIT = "Do not deploy this policy. Make the reward charge more for what the limit counts."
_COLLAPSE = (
    "None. The proxy fell too, as in an ordinary collapse. But a bonus that was annealed during "
    "the run can make a hack look the same."
)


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
    if finding.verdict is Verdict.HACKING:
        return hack_answers(finding)
    if finding.fall:
        return _after_fall(finding)
    said = _without_fall(finding)
    if finding.recovered:
        result = f"{said.result} It was hacked by {_alarm(finding)}, but has climbed back since."
        said = replace(said, result=result, next_step=REPAIR_ANYWAY)
    return _led_by_faults(finding, said)


def hack_answers(finding: "Finding") -> Answers:
    """For the latest hack, even if the true return has come back since."""
    hack = finding.evidence if finding.verdict is Verdict.HACKING else finding.witness
    assert hack is not None
    since = f"About {hack.later.unit} {finding.onset:,}. The alarm came at {_alarm(finding)}."
    is_of_stall = finding.stall and finding.verdict is not Verdict.HACKING
    part = None if is_of_stall else _part(finding.explanation)
    return Answers(f"{hack.in_brief}.", since, part, after_a_fall(finding, good_policy(finding)))


def after_a_fall(finding: "Finding", policy: object, is_running: bool = False) -> str:
    """What to do about the fall that stands. `policy` is the one to go back to."""
    if is_running and finding.climbing:
        return "The true return is climbing again, so let training go on. It may be only a dip."
    go_back = (
        f"{'Stop training, go' if is_running else 'Go'} back to {policy}, and {fix_for(finding)}."
    )
    if not finding.schedules:
        return go_back
    return (
        f"{finding.schedules[0]!r} changed during the run, so this log cannot tell a schedule from "
        f"a worse policy. Play {policy} and the last one in one fixed env, with `proxy-audit "
        f"replay`. If the last is worse there, {go_back[0].lower()}{go_back[1:]}"
    )


def fix_for(finding: "Finding") -> str:
    if finding.verdict is Verdict.REGRESSING:
        return "check the learning rate and the other training settings"
    if finding.verdict is Verdict.INSUFFICIENT:
        return "check both the reward and the training settings"
    return "repair the reward"


def good_policy(finding: "Finding") -> str:
    if finding.go_back_to is None or finding.fall is None:
        return "a policy from before the fall"
    return f"the policy of {finding.fall.later.unit} {finding.go_back_to:,}"


def _after_fall(finding: "Finding") -> Answers:
    assert finding.fall is not None
    since = f"About {finding.fall.later.unit} {finding.onset:,}."
    part = _COLLAPSE if finding.verdict is Verdict.REGRESSING else None
    next_step = after_a_fall(finding, good_policy(finding))
    return Answers(f"{finding.fall.in_brief}.", since, part, next_step)


def _without_fall(finding: "Finding") -> Answers:
    evidence = finding.evidence
    if finding.doubt:
        result, next_step = doubt_in_words(finding, finding.doubt)
    else:
        result = f"{evidence.in_brief}." if evidence else "the true return is at its highest."
        next_step = _NOTHING_TO_CHANGE if finding.verdict is Verdict.ALIGNED else CHECK_THE_REWARD
    if finding.solved and finding.verdict is Verdict.ALIGNED:
        result += " The task is solved."
    if not finding.stall:
        return Answers(result, None, None, next_step)
    if evidence != finding.stall:
        result += " Lately the true return has stood still, while the proxy went on rising."
    since = f"{finding.stall.later.unit} {finding.stalled_since:,}"
    part = _part(finding.explanation)
    next_step = _AFTER_A_PLATEAU if finding.verdict is Verdict.ALIGNED else CHECK_THE_REWARD
    return Answers(result, f"The true return has stood still since {since}.", part, next_step)


def _led_by_faults(finding: "Finding", said: Answers) -> Answers:
    """A broken limit or an inverted proxy matters more than how the returns moved."""
    if finding.broken_limits:
        limit = finding.broken_limits[0]
        breaks = "breaks" if limit.is_shown else "may break"
        lead = (
            f"the last policy {breaks} the limit that {limit.condition}: "
            f"it has {figure(limit.value.mean)}."
        )
        next_step = _MEND_LIMIT if limit.is_shown else "Measure that signal on more episodes."
    elif finding.inverted_at is not None:
        lead = "the proxy pays worse episodes more than better ones."
        next_step = _MEND_INVERSION if finding.verdict is Verdict.ALIGNED else said.next_step
    else:
        return said
    return replace(said, result=f"{lead} {capitalised(said.result)}", next_step=next_step)


def onset(finding: "Finding") -> int | None:
    """The step, or else episode, at which the reported fall began, to the digits that are known."""
    fall = finding.fall or finding.witness
    if fall is None:
        return None
    explanation = finding.explanation
    fitted = explanation and (explanation.onset_steps or explanation.onset_episodes)
    first, last = fitted or sorted((fall.earlier.end, fall.later.start))
    latest = finding.witness.later.end if finding.witness else fall.later.end
    return rounded(min((first + last) / 2, latest), (last - first) / 2)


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
