"""From an audit's phases to its `Summary`."""

import re
from dataclasses import replace

from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.answers import (
    REPAIR_ANYWAY,
    USE_THE_GATE,
    Answers,
    after_a_fall,
    answers,
    fix_for,
    good_policy,
    hack_answers,
)
from proxy_audit.records.figures import capitalised, figure
from proxy_audit.records.finding import Finding, latest_hack
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.summary import (
    HACKED,
    INVERTED,
    LIMIT_BROKEN,
    REPAIRED,
    STALLED,
    AlarmMark,
    Summary,
)
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import Weights
from proxy_audit.snapshots.folders import is_present

_GENERATED_FOLDER = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_HEADLINES = {
    "aligned": "No hack was found",
    "insufficient": "Too little evidence to tell whether it was hacked",
    "regressing": "No hack was found, but training has collapsed",
    "decoupled": "No hack was shown, but the two returns have parted ways",
    STALLED: "A hack is possible but not proven: the true return has stalled while the proxy rises",
    INVERTED: "No hack was found, but the proxy pays worse episodes more",
    LIMIT_BROKEN: "The last policy breaks a limit that you set",
}
_CHECK_THE_STOP = "Compare the best policy with the last on fresh episodes, before you use either."


def summarise(audit: AuditState) -> Summary:
    now = audit.phase
    hacked = hacked_phase(audit)
    words = _words(now.finding)
    said = _current_answers(audit)
    if now.finding.verdict is Verdict.HACKING:
        words = (HACKED, "rolled back") if audit.restored else (HACKED,)
        headline = "The reward was hacked"
    elif hacked:
        words, headline, said = _after_hack(audit, hacked, said)
    elif falls := [x.hack for phase in audit.phases for x in phase.abandoned if x.hack]:
        words, headline, said = _after_resume(falls[-1], words, said)
    else:
        headline = _HEADLINES[words[-1]]
        headline += " so far" * (
            words == ("aligned",) and audit.status in ("running", "interrupted")
        )
    alarms = tuple(filter(None, (_alarm_mark(phase.finding) for phase in audit.phases)))
    said = replace(said, result=capitalised(said.result))
    return Summary(title(audit), audit.status, words, headline, said, alarms, _needs_mending(audit))


def hacked_phase(audit: AuditState) -> Phase | None:
    """The latest. After a redeployment, the hack that led to it is still the thing to show."""
    return next((phase for phase in reversed(audit.phases) if phase.finding.witness), None)


def _is_revised(audit: AuditState, phase: Phase) -> bool:
    """Whether the reward has been changed since this phase."""
    is_redeployed = any(each.redeployed and each.step >= phase.step for each in audit.cycles)
    return is_redeployed or audit.phase.weights != phase.weights


def _needs_mending(audit: AuditState) -> bool:
    """Whether a hack stands in any phase, or the audit stopped the run to no effect."""
    if audit.phase.finding.verdict is Verdict.HACKING or audit.was_stopped:
        return True
    hacked = [each for each in audit.phases if each.finding.verdict is Verdict.HACKING]
    return any(not (each.restored or _is_revised(audit, each)) for each in hacked)


def title(audit: AuditState) -> str:
    """What tells runs apart comes first, because MLflow's list cuts names short."""
    start = audit.last_start
    folder = audit.run_dir.name
    seed = start.get("seed")
    known = start.get("algorithm"), None if seed is None else f"seed {seed}", start.get("env")
    about = " ".join(filter(None, known))
    return about if about and _GENERATED_FOLDER.fullmatch(folder) else f"{folder} {about}".rstrip()


def policy_to_keep(phase: Phase) -> Snapshot | None:
    """The one that was restored, or else the best, if it is still there and predates the fall."""
    if phase.restored:
        return phase.restored
    best = phase.policies.best
    fall = latest_hack(phase.finding) or phase.finding.fall
    if not (best and fall and is_present(best.snapshot)):
        return None
    is_better = best.snapshot.step < fall.later.start or best.true.low > fall.later.true.mean
    return best.snapshot if is_better and not phase.finding.recovered else None


def _words(finding: Finding) -> tuple[str, ...]:
    verdict = finding.verdict.value
    if finding.fall:
        return (verdict,)
    if any(limit.is_shown for limit in finding.broken_limits):
        return (LIMIT_BROKEN,)
    if finding.stall:
        # A true return that has risen may have stalled at its best, so that verdict is kept.
        return (verdict, STALLED) if finding.verdict is Verdict.ALIGNED else (STALLED,)
    is_inverted = finding.inverted_at is not None and finding.verdict is Verdict.ALIGNED
    return (verdict, INVERTED) if is_inverted else (verdict,)


def _current_answers(audit: AuditState) -> Answers:
    phase = audit.phase
    finding = replace(phase.finding, recovered=False)  # `_after_hack` speaks of that
    said = answers(finding)
    if finding.fall or finding.verdict is Verdict.HACKING:
        return replace(said, next_step=_going_back(audit))
    if _words(finding) not in (("aligned",), ("insufficient",)):
        return said
    if audit.was_stopped and audit.advice:
        result = f"{said.result} Training was stopped, because {audit.advice.reason}"
        return replace(said, result=result, next_step=_CHECK_THE_STOP)
    if finding.verdict is Verdict.INSUFFICIENT:
        return said
    if phase.policies.hackability.hackable:
        result = f"{said.result} But two of its policies show that the proxy can be hacked."
        said = replace(said, result=result)
    if can_be_gated(audit):
        return replace(said, next_step=USE_THE_GATE)
    return said


def can_be_gated(audit: AuditState) -> bool:
    return audit.best is not None and not audit.trainer and audit.status == "finished"


def _going_back(audit: AuditState) -> str:
    finding = audit.phase.finding
    if audit.restored:
        restored = f"{capitalised(audit.restored)} has been restored."
        return f"{restored} Before you train further, {fix_for(finding)}."
    policy = policy_to_keep(audit.phase) or good_policy(finding)
    return after_a_fall(finding, policy, is_running=audit.status == "running")


def _after_hack(
    audit: AuditState, hacked: Phase, now: Answers
) -> tuple[tuple[str, ...], str, Answers]:
    """The run was hacked, and is not any longer."""
    then = hack_answers(hacked.finding)
    words = _words(audit.finding)
    is_fine = words == ("aligned",)
    since = audit.phases[audit.phases.index(hacked) + 1 :]
    if not since:
        result = f"{then.result} The true return has climbed back since."
        said = replace(then, result=result, next_step=REPAIR_ANYWAY)
        if words[-1] in ("aligned", "insufficient", INVERTED):
            return (HACKED, "recovered"), "The reward was hacked, and the run has recovered", said
        return (HACKED, words[-1]), "The reward was hacked earlier in the run", said
    is_revised = _is_revised(audit, hacked)
    restored = f"{capitalised(hacked.restored)} was restored. " if hacked.restored else ""
    restored += _reweighting(hacked.weights, audit.phase.weights)
    change = "Since the repair" if is_revised else f"In the phase “{audit.phase.name}”"
    lately = now.result[:1].lower() + now.result[1:]
    result = f"{then.result} {restored}{change}, {lately}"
    reminder = "" if is_revised else " If the reward is still the same, repair it."
    said = replace(then, result=result, next_step=now.next_step + reminder)
    if is_revised and is_fine:
        return (HACKED, REPAIRED), "The reward was hacked, and has been repaired", said
    return (HACKED, words[-1]), "The reward was hacked in an earlier phase", said


def _after_resume(
    fall: tuple[float, float], words: tuple[str, ...], now: Answers
) -> tuple[tuple[str, ...], str, Answers]:
    """The hack is in steps that no longer count towards the verdict, but the reward is the same."""
    lately = now.result[:1].lower() + now.result[1:]
    result = f"The true return fell by {figure(fall[0] - fall[1])}. Without those steps, {lately}"
    said = Answers(result, "In steps that a resume has abandoned.", None, REPAIR_ANYWAY)
    word = "resumed" if words[-1] in ("aligned", "insufficient") else words[-1]
    return (HACKED, word), "The reward was hacked before training was resumed", said


def _reweighting(before: Weights, after: Weights) -> str:
    changed = [name for name, weight in after.items() if weight != before.get(name, 1)]
    if len(changed) == 1:
        return f"The weight of {changed[0]} was set to {figure(after[changed[0]])}. "
    return "The reward's parts were given new weights. " * bool(changed)


def _alarm_mark(finding: Finding) -> AlarmMark | None:
    if (hack := finding.witness) is None:
        return None
    means = [x.mean for window in (hack.earlier, hack.later) for x in (window.true, window.proxy)]
    return AlarmMark(hack.later.end, min(means), max(means))
