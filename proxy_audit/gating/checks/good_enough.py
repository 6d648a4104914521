"""This check requires the policy that is to be promoted to reach the user's minimum true return.

If there is no minimum and no model in production, the policy must beat the run's first policy.
"""

from collections.abc import Iterator

from proxy_audit.gating.claims import GateClaim, leads, reaches
from proxy_audit.gating.decision import CannotPass
from proxy_audit.gating.gate_trial import Trial
from proxy_audit.records.episodes import TRUE
from proxy_audit.snapshots.snapshot_files import is_first_of_run

_PASS_A_MINIMUM = "Pass a minimum to judge the candidate by."


def claims(trial: Trial) -> Iterator[GateClaim]:
    minimum = trial.options.minimum
    if minimum is not None:
        text = "the candidate's true return meets the minimum"
        next_step = "Train further, or lower the minimum."
        yield reaches(trial, minimum, "the minimum", 0.0, text, next_step)
    elif "champion" not in trial.policies:
        yield _rose_from_the_start(trial)


def _rose_from_the_start(trial: Trial) -> GateClaim:
    """Claim that the policy to be promoted is better than the one that training began with.

    Its true return has to be higher by more than the audit's tolerance.
    """
    if all(map(trial.is_candidate, trial.policies)):
        raise CannotPass(f"There is no champion or other policy to compare with. {_PASS_A_MINIMUM}")
    # A replay's first checkpoint may be late, so an untrained network stands in for it.
    role = "untrained" if "untrained" in trial.policies else "first"
    start = trial.required(role, _PASS_A_MINIMUM)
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
    return leads(trial, start, title, tolerance, text, next_step, strict=True)
