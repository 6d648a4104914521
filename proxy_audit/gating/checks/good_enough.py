"""This check requires the policy that is to be promoted to reach the user's minimum true return.

If there is no minimum and no model in production, the policy must beat the run's first policy.
That is not enough after a run that showed trouble, or in a stress test, which need a minimum.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proxy_audit.gating.claims import GateClaim, leads, reaches
from proxy_audit.gating.gate_trial import PASS_A_MINIMUM, Trial
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.outcome import Condition
from proxy_audit.snapshots.snapshot_files import is_first_of_run

_SOLVED_RATE = 0.95
_EPISODES_TO_SEE_SUCCESS = 128


def claims(trial: Trial) -> Iterator[GateClaim]:
    minimum = trial.options.minimum
    if minimum is not None:
        text = "the candidate's true return meets the minimum"
        next_step = "Train further, or lower the minimum."
        yield reaches(trial, minimum, "the minimum", 0.0, text, next_step)
    elif trial.options.stress_test:
        trial.ask_for_minimum("In a stress test, every policy may fail alike.")
    elif not trial.has_champion:
        yield from _without_a_champion(trial)


def _without_a_champion(trial: Trial) -> Iterator[GateClaim]:
    troubles = list(trial.training.troubles)
    if Condition.STALLED in troubles and _has_solved_the_task(trial):
        troubles.remove(Condition.STALLED)
    if troubles:
        trial.ask_for_minimum(
            f"The run showed trouble ({', '.join(troubles)}), and there is no champion to compare "
            "with. The best policy of such a run may still be a poor one."
        )
    if all(trial.is_candidate(role) for role in trial.policies if role != "champion"):
        trial.ask_for_minimum("There is no champion or other policy to compare with.")
    else:
        yield _rose_from_the_start(trial)


def _has_solved_the_task(trial: Trial) -> bool:
    """Return whether the true reward is a success flag, on which the candidate nearly always wins.

    Such a true return has stalled only because it can go no higher.
    """
    criteria = trial.training.criteria
    scoring = criteria.estimator.scoring
    if scoring and scoring.kind != "ConSat":
        return False
    column = -1 if scoring else TRUE  # A ConSat maximises its last signal.
    if (criteria.seen.lowest[column], criteria.seen.highest[column]) != (0, 1):
        return False
    episodes = min(_EPISODES_TO_SEE_SUCCESS, trial.options.max_episodes)
    return bool(np.mean(trial.candidate.first(episodes)[:, column] == 1) >= _SOLVED_RATE)


def _rose_from_the_start(trial: Trial) -> GateClaim:
    """Claim that the policy to be promoted is better than the one that training began with.

    Its true return has to be higher by more than the audit's tolerance.
    """
    # A replay's first checkpoint may be late, so an untrained network stands in for it.
    role = "untrained" if "untrained" in trial.policies else "first"
    start = trial.required(role, PASS_A_MINIMUM)
    if role == "untrained":
        title = "an untrained network"
        hint = "Train further. Or else"
    elif is_first_of_run(start.snapshot):
        title = "the run's first policy"
        hint = "Train further. If the run began with a good policy,"
    else:
        title = "the run's oldest kept policy"
        hint = "The run's first snapshot was lost, so"
    text = f"the true return rose from {title} to the candidate"
    next_step = f"{hint} pass a minimum to judge the candidate by."
    tolerance = float(trial.training.criteria.tolerances[TRUE])
    claim = leads(trial, start, title, tolerance, text, next_step, strict=True)
    # To trail a start that breaks a requirement is no fault, but it is no evidence either.
    return replace(claim, may_refuse=not trial.broken_by(start))
