"""This module builds the claims that the gate tests about the candidate, the policy to be promoted.

`reaches` and `leads` are for the true return, and `within_limit` is for any other measure.
"""

from collections.abc import Callable
from dataclasses import dataclass

from proxy_audit.evaluation.engine import Series
from proxy_audit.gating.decision import Comparison
from proxy_audit.gating.gate_trial import Trial
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.intervals import DISPLAY_LEVEL
from proxy_audit.stats.sequential import Claim, ClaimResult, at_least

RETRAIN = "Repair the reward if it was hacked, and train again."
ACCEPT = "To accept the loss, pass a wider margin."


@dataclass(frozen=True)
class GateClaim:
    """A `GateClaim` is one statement that has to be shown before a policy may pass the gate."""

    text: str
    """This completes the sentence "The gate requires that ..."."""
    claim: Claim
    next_step: str
    """This tells the user what to do if the claim is not shown to hold."""
    compare: Callable[[ClaimResult], Comparison]
    """This function makes the claim's row in the table on the decision's page."""


def reaches(
    trial: Trial, baseline: float, title: str, lead: float, text: str, next_step: str
) -> GateClaim:
    """Claim that the gated policy's true return is at least `lead` above the number `baseline`.

    `title` names that number in the decision's table. `text` and `next_step` are the `GateClaim`'s.
    """
    bar = baseline + lead

    def measure(episodes: int, level: float) -> Estimate:
        claim = at_least(bar, trial.candidate.first, trial.criteria_at(episodes))
        return claim.measure(episodes, level)

    def compare(result: ClaimResult) -> Comparison:
        value = result.value
        difference = Estimate(value.mean - baseline, value.low - baseline, value.high - baseline)
        return Comparison(title, value.mean, baseline, difference, f"at least {figure(lead)}")

    return GateClaim(text, Claim(bar, measure), next_step, compare)


def leads(
    trial: Trial,
    rival: Series,
    title: str,
    lead: float,
    text: str,
    next_step: str,
    strict: bool = False,
    needs_proof: bool = True,
) -> GateClaim:
    """Claim that the gated policy's true return is at least `lead` above that of `rival`.

    `title` names the rival in the decision's table. With `strict`, a lead of exactly `lead` is not
    enough. Without `needs_proof`, only the mean has to reach it, and not the confidence interval.
    """

    def measure(episodes: int, level: float) -> Estimate:
        ours = trial.candidate.first(episodes)
        theirs = rival.first(episodes)
        return trial.criteria_at(episodes).difference(ours, theirs, TRUE, level)

    def mean(policy: Series, episodes: int) -> float:
        returns = policy.first(episodes)
        return trial.criteria_at(episodes).estimates(returns, DISPLAY_LEVEL)[TRUE].mean

    def compare(result: ClaimResult) -> Comparison:
        ours = mean(trial.candidate, result.episodes)
        theirs = mean(rival, result.episodes)
        relation = "above" if strict else "at least"
        return Comparison(title, ours, theirs, result.value, f"{relation} {figure(lead)}")

    return GateClaim(text, Claim(lead, measure, strict, needs_proof), next_step, compare)


def within_limit(
    text: str,
    title: str,
    measure: Callable[[int, float], Estimate],
    limit: float,
    is_upper_limit: bool,
    next_step: str,
) -> GateClaim:
    """Claim that some measure of the gated policy is on the right side of `limit`.

    `measure` takes a number of episodes and a one-sided error level, and returns an interval. For
    a plain mean, that is `stats.intervals.students_interval(values, level)`.
    """
    sign = -1.0 if is_upper_limit else 1.0

    def signed(value: Estimate, origin: float) -> Estimate:
        low, high = sorted([sign * (value.low - origin), sign * (value.high - origin)])
        return Estimate(sign * (value.mean - origin), low, high)

    def room_to_spare(episodes: int, level: float) -> Estimate:
        return signed(measure(episodes, level), limit)

    def compare(result: ClaimResult) -> Comparison:
        difference = signed(result.value, 0.0)
        needed = "at most 0" if is_upper_limit else "at least 0"
        return Comparison(title, limit + difference.mean, limit, difference, needed)

    return GateClaim(text, Claim(0.0, room_to_spare), next_step, compare)
