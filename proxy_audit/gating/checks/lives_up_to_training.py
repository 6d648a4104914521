"""This check compares the policy to be promoted with the best that its run reached in training.

A new phase of a run begins when the reward or the task changes. Earlier phases are checked too, so
that such a change cannot hide a hack.
"""

from collections.abc import Iterator

from proxy_audit.evaluation.engine import Series
from proxy_audit.gating.claims import ACCEPT, RETRAIN, GateClaim, leads, reaches
from proxy_audit.gating.gate_trial import Trial
from proxy_audit.records.baselines import Baseline

_FIX = f"{RETRAIN} {ACCEPT}"


def claims(trial: Trial) -> Iterator[GateClaim]:
    if current := trial.training.baseline:
        # Another check holds the candidate to "best", which is enough if that has proved itself.
        rival = None if _best_has_proved_itself(trial, current) else trial.by_name(current.rival)
        yield from _lives_up_to(trial, current, rival, is_current=True)
    for baseline in trial.training.earlier_baselines:
        rival = trial.by_name(baseline.rival)
        yield from _lives_up_to(trial, baseline, rival, is_current=False)


def _clear_difference(trial: Trial, baseline: Baseline) -> float:
    """Return how far one mean true return must lie below another to be clearly worse."""
    return max(trial.margin, baseline.deviation / 2)


def _best_has_proved_itself(trial: Trial, baseline: Baseline) -> bool:
    """Return whether the "best" snapshot also did well in training, just after it was saved.

    The mean true return of those training episodes must not be clearly below `baseline.peak`, which
    is the highest mean of the training phase.
    """
    record = trial.training.records.get(trial.policies["best"].snapshot.name)
    if record is None or not record.own_episodes:
        return False
    return record.true.mean >= baseline.peak - _clear_difference(trial, baseline)


def _lives_up_to(
    trial: Trial, baseline: Baseline, rival: Series | None, is_current: bool
) -> Iterator[GateClaim]:
    """Yield claims that the policy to be promoted is not far below one training phase's best.

    `baseline` records the phase's best true return. If the phase had a hack, the policy must have
    won back half of the fall. `rival` supplies new episodes of the phase's best snapshot, and is
    None if no such comparison is to be made. `is_current` is true for the run's last phase.
    """
    where = baseline.where
    if baseline.hack:
        before, after = baseline.hack
        slack = max(trial.margin, (before - after) / 2)
        title = f"{where} before its hack"
        text = f"the candidate has won back half of what the hack in {where} cost"
        # An earlier phase may have had another task, so its figures count only without a rival.
        if is_current or rival is None:
            yield reaches(trial, before, title, -slack, text, _FIX)
        else:
            text += f", beside the policy of step {rival.snapshot.step:,}"
            yield leads(trial, rival, title, -slack, text, _FIX)
    if baseline.lost is not None:
        yield reaches(
            trial,
            baseline.lost,
            f"the lost best snapshot of {where}",
            -trial.margin,
            f"the candidate is no worse than the best snapshot of {where}, which was lost",
            "Train again, with room for snapshots. To accept the loss, or if the task has "
            "changed since, pass a wider margin.",
        )
    if rival:
        title = f"the policy of step {rival.snapshot.step:,}"
        text = (
            f"the candidate is not clearly worse than {title}, "
            f"which did best in the training of {where}"
        )
        fix = _FIX
        if is_current:
            fix = f"Train on with an eval_env, which picks the best on fresh episodes. {ACCEPT}"
        lead = -_clear_difference(trial, baseline)
        yield leads(trial, rival, title, lead, text, fix, needs_proof=False)
