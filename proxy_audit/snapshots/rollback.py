"""This module rolls the model back, by loading the best snapshot that is still kept."""

from collections.abc import Callable

from proxy_audit.journal.events import now
from proxy_audit.journal.phase_baselines import phase_baseline
from proxy_audit.journal.recorder import Recorder
from proxy_audit.records.figures import figure
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.saver import PolicySaver


def roll_back(
    recorder: Recorder, saver: PolicySaver | None, deterministic: bool, say: Callable[[str], None]
) -> Snapshot | None:
    """Load the best snapshot into the live model and return it, or else warn and return None.

    Nothing is restored if there is no best snapshot or no `saver`, or if loading fails. Nor is
    anything restored if a better snapshot was deleted, and the best that is left does not beat the
    current policy in mean true return.

    `deterministic` says whether the deployed policy acts deterministically, and only decides
    whether a caution is printed. `say` prints a message for the user.
    """
    state = recorder.state
    best = state.best
    if best is None or saver is None:
        text = "No snapshot has enough episodes to be called best: nothing is restored."
        recorder.warn("rollback", text)
        return None
    baseline = phase_baseline(state.phase, "")
    latest = state.finding.latest
    loss = None
    if baseline and baseline.lost is not None:
        loss = f"A better snapshot, worth at least {figure(baseline.lost)}, was not kept."
        if latest and best.true.mean <= latest.true.mean:
            text = "Those that are left are no better than the current policy: nothing is restored."
            recorder.warn("rollback", f"{loss} {text}")
            return None
    try:
        remark = saver.restore(best.snapshot)
    except Exception as error:
        text = f"Rolling back failed, and the policy is unchanged: {type(error).__name__}: {error}"
        recorder.warn("rollback", text)
        return None
    recorder.add("rollback", time=now(), name=best.snapshot.name)
    scores = f"Its true return is {figure(best.true.mean)}, measured on {best.basis}."
    say(f"Rolled back to {best.snapshot}. {scores} {remark or ''}".rstrip())
    if loss:
        recorder.warn("rollback", f"{loss} The rollback is to the best one that is left.")
    if best.basis == "training episodes" and deterministic:
        say(
            "Those episodes explore, and acting deterministically this policy may do worse. "
            "docs/evaluation.md says when fresh episodes choose instead."
        )
    return best.snapshot
