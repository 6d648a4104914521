"""This check compares the policy to be promoted with the best that its run reached in training.

A new phase of a run begins when the reward or the task changes. Earlier phases are checked too, so
that such a change cannot hide a hack. In a stress test, the saved policies are played as usual, but
training's own returns set no bar, because they come from an easier env.
"""

from collections.abc import Iterator

from proxy_audit.evaluation.engine import Series
from proxy_audit.gating.claims import ACCEPT, RETRAIN, GateClaim, leads, reaches
from proxy_audit.gating.gate_trial import Trial
from proxy_audit.records.baselines import Baseline

_FIX = f"{RETRAIN} {ACCEPT}"


def claims(trial: Trial) -> Iterator[GateClaim]:
    if current := trial.training.baseline:
        yield from _lives_up_to(trial, current, is_current=True)
    for baseline in trial.training.earlier_baselines:
        yield from _lives_up_to(trial, baseline, is_current=False)


def _clear_difference(trial: Trial, baseline: Baseline) -> float:
    """Return how far one mean true return must lie below another to be clearly worse."""
    return max(trial.margin, baseline.deviation / 2)


def _best_has_proved_itself(trial: Trial, baseline: Baseline) -> bool:
    """Return whether the "best" snapshot also did well in training, just after it was saved.

    The mean true return of those training episodes must not be clearly below `baseline.peak`, which
    is the highest mean of the training phase. The snapshot must not break a requirement.
    """
    best = trial.policies["best"]
    record = trial.training.records.get(best.snapshot.name)
    if record is None or not record.own_episodes:
        return False
    if trial.broken_by(trial.served(best)):
        return False
    return record.true.mean >= baseline.peak - _clear_difference(trial, baseline)


def _lives_up_to(trial: Trial, baseline: Baseline, is_current: bool) -> Iterator[GateClaim]:
    """Yield claims that the policy to be promoted is not far below one training phase's best.

    `baseline` records the phase's best true return, and `is_current` is true for the last phase. If
    the phase's best snapshot breaks a requirement of the model, what it earned sets no bar.
    """
    rival = trial.by_name(baseline.rival)
    title = f"the policy of step {rival.snapshot.step:,}" if rival else ""
    is_disqualified = rival is not None and trial.is_disqualified(rival, title)
    if baseline.hack and not is_disqualified:
        yield from _won_back(trial, baseline, baseline.hack, rival, is_current)
    if baseline.lost is not None and not trial.options.stress_test:
        yield _no_worse_than_lost(trial, baseline.lost, baseline.where)
    if rival is None or is_disqualified:
        return
    # Another check holds the candidate to "best", which is enough if that has proved itself.
    if is_current and _best_has_proved_itself(trial, baseline):
        return
    text = (
        f"the candidate is not clearly worse than {title}, "
        f"which did best in the training of {baseline.where}"
    )
    fix = _FIX
    if is_current:
        fix = f"Train on with an eval_env, which picks the best on fresh episodes. {ACCEPT}"
    lead = -_clear_difference(trial, baseline)
    yield leads(trial, rival, title, lead, text, fix, needs_proof=False)


def _won_back(
    trial: Trial,
    baseline: Baseline,
    hack: tuple[float, float],
    rival: Series | None,
    is_current: bool,
) -> Iterator[GateClaim]:
    """Yield the claim that the policy to be promoted has won back half of a hack's fall.

    `hack` holds the true returns before and after the hack. `rival` supplies new episodes of the
    phase's best snapshot, and is None if that cannot be played.
    """
    before, after = hack
    slack = max(trial.margin, (before - after) / 2)
    title = f"{baseline.where} before its hack"
    text = f"the candidate has won back half of what the hack in {baseline.where} cost"
    is_stress_test = trial.options.stress_test
    # An earlier phase may have had another task, so its figures count only without a rival.
    if rival and (is_stress_test or not is_current):
        text += f", beside the policy of step {rival.snapshot.step:,}"
        yield leads(trial, rival, title, -slack, text, _FIX)
    elif not is_stress_test:
        yield reaches(trial, before, title, -slack, text, _FIX)


def _no_worse_than_lost(trial: Trial, lost: float, where: str) -> GateClaim:
    """Claim that the policy to be promoted earns `lost`, as a snapshot that is gone once did."""
    return reaches(
        trial,
        lost,
        f"the lost best snapshot of {where}",
        -trial.margin,
        f"the candidate is no worse than the best snapshot of {where}, which was lost",
        "Train again, with room for snapshots. To accept the loss, or if the task has "
        "changed since, pass a wider margin.",
    )
