"""This module builds the claims that the gate tests about the candidate, the policy to be promoted.

`reaches` and `leads` are for the true return, and `within_limit` is for any other measure.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass

from proxy_audit.evaluation.engine import Series
from proxy_audit.gating.decision import Comparison
from proxy_audit.gating.gate_trial import Trial
from proxy_audit.gating.requirements import Requirement
from proxy_audit.gating.rounding_noise import without_noise
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.intervals import DISPLAY_LEVEL
from proxy_audit.stats.sequential import Claim, ClaimResult, at_least

RETRAIN = "Repair the reward if it was hacked, and train again."
ACCEPT = "To accept the loss, pass a wider margin."


@dataclass(frozen=True)
class GateClaim:
    """A `GateClaim` is one statement that has to hold on new episodes for a policy to pass."""

    text: str
    """This completes the sentence "The gate requires that ..."."""
    claim: Claim
    next_step: str
    """This tells the user what to do if the claim is not shown to hold."""
    compare: Callable[[ClaimResult], Comparison]
    """This function turns the result of testing the claim into a row of the decision's table."""
    requirement: Requirement | None = None
    """If the claim is a requirement of the registered model, this is that requirement."""
    may_refuse: bool = True
    """If this is false, a claim that is shown false leaves the gate undecided."""


def reaches(
    trial: Trial, baseline: float, title: str, lead: float, text: str, next_step: str
) -> GateClaim:
    """Claim that the candidate's true return is at least `baseline + lead`.

    The candidate is the policy to be promoted. A negative `lead` lets it fall short by that much.
    `title` names the baseline in the decision's table. `text` states the claim in words, and
    `next_step` tells the user what to do if it is not shown to hold.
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
    """Claim that the candidate's true return is at least that of the policy `rival` plus `lead`.

    The candidate is the policy to be promoted. A negative `lead` lets it trail by that much.
    `title` names the rival in the decision's table. With `strict`, a difference of exactly `lead`
    is not enough. If `needs_proof` is false, only the mean difference has to reach `lead`, and not
    its whole confidence interval.
    """

    def measure(episodes: int, level: float) -> Estimate:
        ours = trial.candidate.first(episodes)
        theirs = rival.first(episodes)
        difference = trial.criteria_at(episodes).difference(ours, theirs, TRUE, level)
        returns = [ours[:, TRUE], theirs[:, TRUE]]
        return Estimate(*(without_noise(each, returns) for each in astuple(difference)))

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
    """Claim that some measured quantity of the policy to be promoted does not break `limit`.

    `measure` takes a number of episodes and a one-sided error rate. It returns an estimate of the
    quantity with a confidence interval, as `stats.intervals.students_interval(values, level)` does
    for a plain mean.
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
