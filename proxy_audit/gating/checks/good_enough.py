"""This check requires the policy that is to be promoted to reach the user's minimum true return.

If there is no minimum and no model in production, the policy must beat the run's first policy.
That is not enough after a run that showed trouble, or in a stress test, which need a minimum.
"""

from collections.abc import Iterator
from dataclasses import replace

from proxy_audit.gating.claims import GateClaim, leads, reaches
from proxy_audit.gating.gate_trial import PASS_A_MINIMUM, Trial
from proxy_audit.records.episodes import TRUE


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
    troubles = trial.training.troubles
    if troubles:
        trial.ask_for_minimum(
            f"The run showed trouble ({', '.join(troubles)}), and there is no champion to compare "
            "with. The best policy of such a run may still be a poor one."
        )
    if all(trial.is_candidate(role) for role in trial.policies if role != "champion"):
        trial.ask_for_minimum("There is no champion or other policy to compare with.")
    else:
        yield _rose_from_the_start(trial)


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
    else:
        title = f"the first kept policy (step {start.snapshot.step:,})"
        hint = "Train further. If that policy was good already,"
    text = f"the true return rose from {title} to the candidate"
    next_step = f"{hint} pass a minimum to judge the candidate by."
    tolerance = float(trial.training.criteria.tolerances[TRUE])
    claim = leads(trial, start, title, tolerance, text, next_step, strict=True)
    # To trail a start that breaks a requirement is no fault, but it is no evidence either.
    return replace(claim, may_refuse=not trial.broken_by(start))
