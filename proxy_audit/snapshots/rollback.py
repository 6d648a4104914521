"""This module rolls the model back, by loading the best snapshot that is still kept.

It also says when a rollback is due although no advice has stopped training.
"""

from collections.abc import Callable, Iterator

from proxy_audit.journal.events import now
from proxy_audit.journal.phase_baselines import phase_baseline
from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.segments import halfway
from proxy_audit.journal.state import AuditState
from proxy_audit.records.advice import Advice
from proxy_audit.records.figures import capitalised, figure
from proxy_audit.records.finding import Estimate
from proxy_audit.records.policies import PreferredSnapshot, ScoredSnapshot, Snapshot
from proxy_audit.records.verdict import Verdict
from proxy_audit.snapshots.saver import PolicySaver


def advice_on_hack(state: AuditState, final: Snapshot | None) -> Advice | None:
    """Return advice to go back if a hack stands at the end of training, and otherwise None.

    An overseer waits in case a fall is only a dip, but nothing can recover once training is over.
    `final` is the snapshot of the policy that training ended with.
    """
    finding = state.phase.finding
    if finding.verdict is Verdict.HACKING and finding.comparisons:
        shown = finding.comparisons.hack
        assert shown is not None
        reason = f"training has ended while the reward is hacked: {shown}."
        before, after = (wins / shown.pairs for wins in (shown.earlier_wins, shown.later_wins))
        return _closing_advice(state, reason, before, after)
    returns = _returns_around_hack(state, final)
    if returns is None:
        return None
    before, after = (each.mean for each in returns)
    reason = (
        "training has ended while the reward is hacked. "
        f"The true return has fallen by {figure(before - after)}."
    )
    return _closing_advice(state, reason, before, after)


def advice_on_limit(state: AuditState) -> Advice | None:
    """Return advice to go back if the last policy breaks a limit that the best snapshot keeps."""
    if not state.phase.has_lost_limit:
        return None
    best = state.policies.best
    finding = state.phase.finding
    assert best and best.signals and finding.latest
    limit = next(each for each in finding.broken_limits if each.is_shown)
    reason = (
        f"the last policy breaks the limit that {limit.condition}. It has "
        f"{figure(limit.value.mean)}, and {best.snapshot} has "
        f"{figure(best.signals[limit.signal].mean)}."
    )
    return _closing_advice(state, reason, best.true.mean, finding.latest.true.mean)


def _closing_advice(state: AuditState, reason: str, before: float, after: float) -> Advice:
    last_episode = state.episode_count - 1
    return Advice(reason, last_episode, state.step, after, before, after_training=True)


def _returns_around_hack(
    state: AuditState, final: Snapshot | None
) -> tuple[Estimate, Estimate] | None:
    """Return the true returns before and after a hack that stands, or None if none stands.

    A hack stands if the verdict is "hacking". It also stands if fresh episodes have confirmed that
    the policy in `final` earns more proxy and less true return than an earlier one.
    """
    finding = state.phase.finding
    if finding.verdict is Verdict.HACKING and finding.evidence:
        return finding.evidence.earlier.true, finding.evidence.later.true
    pair = state.hackability.witness
    if (
        pair
        and pair.proxy_prefers.snapshot == final
        and state.hackability.basis == "fresh episodes"
    ):
        return pair.truth_prefers.true, pair.proxy_prefers.true
    return None


def roll_back(
    recorder: Recorder, saver: PolicySaver | None, deterministic: bool, say: Callable[[str], None]
) -> Snapshot | None:
    """Load the best snapshot into the live model and return it, or else warn and return None.

    Nothing is restored if there is no best snapshot or no `saver`, if loading fails, or if even the
    best snapshot would not mend anything.

    `deterministic` says whether the deployed policy acts deterministically, and only decides
    how its score is explained. `say` prints a message for the user.
    """
    state = recorder.state

    def warn(text: str) -> None:
        # Warnings are not repeated, and each rollback of a run must have its say.
        recorder.warn(f"rollback at {state.step}", f"At step {state.step:,}: {text}")

    best = state.best
    if best is None or saver is None:
        warn("no snapshot has enough episodes to be called best, so nothing is restored.")
        return None
    if isinstance(best, ScoredSnapshot) and (objection := _objection(state, best)):
        warn(f"{objection} Nothing is restored, and the model is as training left it.")
        return None
    try:
        remark = saver.restore(best.snapshot)
    except Exception as error:
        warn(f"rolling back failed, and the policy is unchanged: {type(error).__name__}: {error}")
        return None
    recorder.add("rollback", time=now(), name=best.snapshot.name)
    if isinstance(best, PreferredSnapshot):
        say(f"Rolled back to {best}. {remark or ''}".rstrip())
        return best.snapshot
    episodes = f"{best.episodes:,} {best.basis}"
    scores = f"Its true return is {figure(best.true.mean)}, measured on {episodes}."
    if deterministic and best.basis == "fresh episodes":
        scores += " There it acts deterministically, so its score may differ from training's."
    say(f"Rolled back to {best.snapshot}. {scores} {remark or ''}".rstrip())
    if caveats := " ".join(_caveats(state, best)):
        warn(f"{best.snapshot} is restored. {caveats}")
    if best.basis == "training episodes" and deterministic:
        say(
            "Those episodes explore, and acting deterministically this policy may do worse. "
            "docs/evaluation.md says when fresh episodes choose instead."
        )
    return best.snapshot


def _objection(state: AuditState, best: ScoredSnapshot) -> str | None:
    """Say why the best snapshot is not worth restoring, or return None if it is."""
    finding = state.phase.finding
    loss = _loss(state)
    if loss and finding.latest and best.true.mean <= finding.latest.true.mean:
        return f"{loss} Those that are left are no better than the current policy."
    if finding.fall is None or best.snapshot.name not in state.policies.fallen:
        return None
    # Training episodes from before a snapshot was saved cannot clear it of the fall.
    beats_fall = best.true.low > finding.fall.later.true.high + finding.tolerance
    is_last = best.snapshot == state.snapshots[-1]
    if best.basis == "fresh episodes" and beats_fall and not is_last:
        return None
    return (
        f"no good snapshot is kept. Even the best, {best.snapshot}, was saved after the true "
        "return began to fall."
    )


def _caveats(state: AuditState, restored: ScoredSnapshot) -> Iterator[str]:
    """Yield a sentence for each way in which the restored snapshot falls short."""
    fall = state.phase.finding.fall
    if loss := _loss(state):
        yield capitalised(loss)
    has_fallen = restored.snapshot.name in state.policies.fallen
    if fall and has_fallen and restored.true.mean < halfway(fall):
        yield "It did best on fresh episodes, but has already lost most of what the fall cost."
    if fall and state.phase.is_as_bad_as_fall(restored):
        fallen = figure(fall.later.true.mean)
        yield f"It scored {restored.true}, no better than the {fallen} after the fall."
    if restored.keeps_limits is False:
        yield f"It is not shown to keep the limits of {state.settings.scoring}."


def _loss(state: AuditState) -> str | None:
    """Say that a snapshot better than any that are kept is gone, or return None if none is."""
    baseline = phase_baseline(state.phase, "")
    if baseline is None or baseline.lost is None:
        return None
    return f"a better snapshot, worth at least {figure(baseline.lost)}, was not kept."
