"""This check requires the policy that is to be promoted to meet every requirement of the model."""

from collections.abc import Iterator
from dataclasses import replace

from proxy_audit.gating.claims import GateClaim, within_limit
from proxy_audit.gating.gate_trial import Trial


def claims(trial: Trial) -> Iterator[GateClaim]:
    for requirement in trial.terms.requirements:
        claim = within_limit(
            text=str(requirement),
            title=f"the limit on {requirement.signal}",
            measure=trial.measure_of(trial.candidate, requirement),
            limit=requirement.limit,
            is_upper_limit=requirement.is_upper_limit,
            next_step=(
                "Make the reward favour keeping the limit, and train again. To change the "
                "requirement on purpose, state a new limit with --require."
            ),
        )
        yield replace(claim, requirement=requirement)
