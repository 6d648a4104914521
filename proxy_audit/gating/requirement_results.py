"""This module sums up how a trial's policies did on each requirement of the registered model."""

from collections.abc import Mapping
from dataclasses import replace

from proxy_audit.gating.decision import RequirementResult
from proxy_audit.gating.gate_trial import Trial
from proxy_audit.gating.requirements import Requirement
from proxy_audit.gating.signal_estimates import Unmeasurable
from proxy_audit.stats.intervals import DISPLAY_LEVEL
from proxy_audit.stats.sequential import ClaimResult


def unmeasured(requirement: Requirement) -> RequirementResult:
    """Return the result for a requirement that has not been measured."""
    return RequirementResult(
        str(requirement), str(requirement.signal), requirement.limit, requirement.is_upper_limit
    )


def unmeasurable_requirements(trial: Trial) -> dict[Requirement, str]:
    """Return each requirement that has no value in some episode of the candidate, with why."""
    problems = {}
    for requirement in trial.terms.requirements:
        try:
            trial.signals.values(trial.candidate, requirement.signal, trial.candidate.played)
        except Unmeasurable as problem:
            problems[requirement] = str(problem)
    return problems


def measured_results(
    trial: Trial, tested: Mapping[Requirement, ClaimResult]
) -> tuple[RequirementResult, ...]:
    """Return a result for each requirement. `tested` holds the results of those that were tested.

    The estimates have 95% confidence intervals, on all the episodes that each policy has played.
    """
    unmeasurable = unmeasurable_requirements(trial)
    results = []
    for requirement in trial.terms.requirements:
        result = unmeasured(requirement)
        if requirement not in unmeasurable:
            episodes = trial.candidate.played
            estimate = trial.signals.against_limit(
                trial.candidate, requirement, episodes, DISPLAY_LEVEL
            )
            result = replace(result, estimate=estimate, episodes=episodes)
        if requirement in tested:
            result = replace(result, holds=tested[requirement].holds)
            result = _with_champion(trial, requirement, result)
        results.append(result)
    return tuple(results)


def _with_champion(
    trial: Trial, requirement: Requirement, result: RequirementResult
) -> RequirementResult:
    if "champion" not in trial.policies:
        return result
    champion = trial.served(trial.policies["champion"])
    breach = trial.breaches(champion).get(requirement)
    if breach is None:
        return result
    estimate = trial.signals.against_limit(champion, requirement, breach.episodes, DISPLAY_LEVEL)
    return replace(result, champion=estimate, champion_breaks=bool(breach.holds))
