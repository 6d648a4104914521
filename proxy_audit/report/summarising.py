"""This module reads a run's `Summary` from the state of its audit. It composes no sentences."""

import re
import time
from dataclasses import replace

from proxy_audit.journal.encoding import storable_text
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.episodes import PROXY
from proxy_audit.records.exits import Failure, gravest
from proxy_audit.records.finding import hack_of
from proxy_audit.records.outcome import HackFate, PastHack, Policy, Status
from proxy_audit.records.policies import Snapshot, policy_of
from proxy_audit.records.summary import AlarmMark, Summary
from proxy_audit.records.verdict import Verdict
from proxy_audit.snapshots.snapshot_files import is_present

_GENERATED_FOLDER = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
"""A run folder has a name of this form if the user chose none."""


def summarise(audit: AuditState) -> Summary:
    """Return what has become of the whole run so far."""
    status = Status(audit.status)
    fate = _hack_fate(audit)
    summary = Summary(
        title=_title(audit),
        alarms=tuple(_alarm_mark(phase) for phase in audit.phases if phase.finding.was_hacked),
        status=status,
        heard_at=audit.heard_at,
        # A hack from which the phase has recovered is told as the run's past hack.
        now=replace(audit.phase.finding.diagnosis, past_alarm=None),
        phase_name=_phase_name(audit.phase),
        fate=fate,
        past_hack=_past_hack(audit),
        abandoned_loss=_abandoned_loss(audit) if fate is HackFate.ABANDONED else None,
        kept=_policy(policy_to_keep(audit.phase)),
        restored=_policy(audit.restored) if audit.phase.is_mended else None,
        restored_in_vain=None if audit.phase.is_mended else _policy(audit.restored),
        stop_reason=_stop_reason(audit),
        is_hackable=audit.phase.policies.hackability.hackable,
        can_be_gated=status is Status.FINISHED and audit.best is not None and not audit.trainer,
        unmended=gravest(_unmended(audit, index) for index in range(len(audit.phases))),
    )
    return summary.as_of(time.time())


def hacked_phase(audit: AuditState) -> Phase | None:
    """Return the latest phase that raised an alarm, even if training has moved on since."""
    return next((phase for phase in reversed(audit.phases) if phase.finding.was_hacked), None)


def policy_to_keep(phase: Phase) -> Snapshot | None:
    """Return the snapshot that was restored or is to go back to, unless its files are gone."""
    refuge = phase.refuge
    return refuge if refuge and (phase.restored or is_present(refuge)) else None


def _hack_fate(audit: AuditState) -> HackFate | None:
    if _is_hacking(audit.phase):
        return HackFate.ROLLED_BACK if audit.phase.is_mended else HackFate.STANDING
    hacked = hacked_phase(audit)
    if hacked is None:
        return None if _abandoned_loss(audit) is None else HackFate.ABANDONED
    if hacked is audit.phase:
        return HackFate.CLIMBED_BACK
    return HackFate.REWARD_CHANGED if _has_reward_changed(audit, hacked) else HackFate.NEW_PHASE


def _past_hack(audit: AuditState) -> PastHack | None:
    hacked = hacked_phase(audit)
    if hacked is None or _is_hacking(audit.phase):
        return None
    new_weights = {
        part: weight
        for part, weight in audit.phase.weights.items()
        if weight != hacked.weights.get(part, 1)
    }
    return PastHack(hack_of(hacked.finding), _policy(hacked.restored), new_weights)


def _abandoned_loss(audit: AuditState) -> float | None:
    """Return how far the true return fell in the latest abandoned hack, or None if there is none.

    A hack is abandoned when training is resumed from a checkpoint that is older than it.
    """
    hacks = [branch.hack for phase in audit.phases for branch in phase.abandoned if branch.hack]
    if not hacks:
        return None
    before, after = hacks[-1]
    return before - after


def _is_hacking(phase: Phase) -> bool:
    return phase.finding.verdict is Verdict.HACKING


def _has_reward_changed(audit: AuditState, since: Phase) -> bool:
    is_redeployed = any(cycle.redeployed and cycle.step >= since.step for cycle in audit.cycles)
    return is_redeployed or audit.phase.weights != since.weights


def _phase_name(phase: Phase) -> str | None:
    """Return the phase's name for display. An earlier release may have stored a huge one."""
    return None if phase.name is None else storable_text(phase.name)


def _stop_reason(audit: AuditState) -> str | None:
    """Return why the stopping rule ended the latest training, or None if it did not."""
    advice = audit.advice
    return advice.reason if advice and audit.was_stopped else None


def _unmended(audit: AuditState, index: int) -> Failure | None:
    """Return the hack, lost limit or stop with which a phase ended, unless that was mended.

    `index` is the phase's position in the run. A phase is mended by a rollback that did some good,
    or if a later phase is aligned under other reward weights. A lost limit counts only in the last
    phase, because it speaks of the policy that the user holds.
    """
    phase = audit.phases[index]
    is_last = phase is audit.phase
    if is_last:
        was_stopped = _stop_reason(audit) is not None
    else:
        stop = phase.oversight.advice.stop
        was_stopped = stop is not None and not stop.is_from_person
    if _is_hacking(phase):
        trouble = Failure.HACK if is_last else Failure.EARLIER_HACK
    elif is_last and phase.has_lost_limit:
        trouble = Failure.LOST_LIMIT
    elif was_stopped:
        trouble = Failure.STOPPED
    else:
        return None
    is_repaired = any(
        later.weights != phase.weights and later.finding.verdict is Verdict.ALIGNED
        for later in audit.phases[index + 1 :]
    )
    return None if phase.is_mended or is_repaired else trouble


def _title(audit: AuditState) -> str:
    """Return a title made of the run's folder name, algorithm, seed and env.

    A generated folder name is left out. The parts that best tell runs apart come first,
    because MLflow cuts long names short.
    """
    start = audit.last_start
    folder = audit.run_dir.name
    seed = None if start.get("seed") is None else f"seed {start['seed']}"
    env = re.sub(r"^[\w.-]+/", "", start.get("env") or "")  # An id may begin with a namespace.
    about = " ".join(filter(None, [start.get("algorithm"), seed, env]))
    if _GENERATED_FOLDER.fullmatch(folder):
        return about or audit.trainer or "Auditor"
    return f"{folder} {about}".rstrip()


def _policy(snapshot: Snapshot | None) -> Policy | None:
    return policy_of(snapshot) if snapshot else None


def _alarm_mark(phase: Phase) -> AlarmMark:
    hack = phase.finding.witness
    if hack is None:  # Comparisons have raised the alarm, so the chart has only the proxy.
        assert phase.finding.alarm_step is not None
        proxy = phase.points(PROXY).mean
        return AlarmMark(phase.finding.alarm_step, float(proxy.min()), float(proxy.max()))
    estimates = [hack.earlier.true, hack.earlier.proxy, hack.later.true, hack.later.proxy]
    means = [estimate.mean for estimate in estimates]
    return AlarmMark(hack.later.end, min(means), max(means))
