"""A proposal in the terms of a TRL trainer, which takes a weight for each reward function."""

from dataclasses import replace

from proxy_audit.records.weights import RewardFunctions
from proxy_audit.repairing.proposal import Proposal


def for_reward_functions(proposal: Proposal, functions: RewardFunctions) -> Proposal:
    """A function that is no part, because it is the truth, stays unpaid."""
    if proposal.weights is None:
        return proposal
    weights = {name: proposal.weights.get(name, 0.0) for name in functions.names}
    if lacking := [name for name, x in proposal.weights.items() if x and name not in weights]:
        warning = f"These weights pay {lacking[0]!r}, which only an earlier run had. Add it last."
        weights |= {name: proposal.weights[name] for name in lacking}
        proposal = replace(proposal, warnings=(*proposal.warnings, warning))
    return replace(proposal, weights=weights, reward_weights=list(weights.values()))
