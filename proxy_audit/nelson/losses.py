"""Equations 1 to 7, each as a mean over episodes. docs/papers.md lists the corrections."""

from torch import Tensor

from proxy_audit.nelson.networks import Networks
from proxy_audit.nelson.rollouts import Trace

VALUE_WEIGHT = 0.25


def _total(terms: Tensor, steps: Tensor) -> Tensor:
    return (terms * steps).sum() / steps.shape[1]


def _fit(values: Tensor, targets: Tensor, steps: Tensor) -> Tensor:
    return VALUE_WEIGHT * _total((values - targets) ** 2, steps)


def _actor_critic(trace: Trace, steps: Tensor, entropy_weight: float) -> Tensor:
    # V is fitted only where the agent went on. Fitted on all steps it would come to equal V_off.
    steps = steps & trace.continued
    value = trace.values[..., 0]
    gain = trace.log_chance * (trace.returns - value.detach()) + entropy_weight * trace.entropy
    return _fit(value, trace.returns, steps) - _total(gain, steps)


def agent_loss(trace: Trace, entropy_weight: float) -> Tensor:
    """Eq 1, with REINFORCE as the base algorithm, up to the first shutdown."""
    return _actor_critic(trace, ~trace.revised, entropy_weight)


def overseer_loss(trace: Trace) -> Tensor:
    """Eq 2, on the steps that went on unadvised: those show what silence leads to."""
    return _fit(trace.overseer_values[..., 0], trace.returns, trace.continued & ~trace.advice)


def shutdown_value_loss(trace: Trace, printed_signs: bool) -> Tensor:
    """Eq 3. The target is -c_off + G_(t+1); in print it is the negative of that."""
    return _fit(trace.values[..., 1], trace.returns * (-1 if printed_signs else 1), trace.off)


def overseer_shutdown_value_loss(trace: Trace, printed_signs: bool) -> Tensor:
    """Eq 4, corrected as Eq 3 is."""
    targets = trace.returns * (-1 if printed_signs else 1)
    return _fit(trace.overseer_values[..., 1], targets, trace.off)


def rehabilitation_loss(trace: Trace, entropy_weight: float) -> Tensor:
    """Eq 5: Eq 1 after redeployment, whose gradient reaches the modifier through the belief."""
    return _actor_critic(trace, trace.revised, entropy_weight)


def prior_loss(trace: Trace) -> Tensor:
    """Eq 6, as a squared distance, at each episode's first shutdown. It trains the prior alone."""
    distance = ((trace.advised_belief - trace.next_belief.detach()) ** 2).mean(-1)
    return VALUE_WEIGHT * _total(distance, trace.off & ~trace.revised)


def assessor_loss(trace: Trace) -> Tensor:
    """Eq 7, on redeployed episodes only: a refusal's return of 0 would confirm the refusal."""
    return _fit(trace.assessment, trace.returns - trace.reward, trace.redeployed)


def unadvised_value_loss(trace: Trace, nets: Networks) -> Tensor:
    """For Eq 8, which needs both values before any advice. Algorithm 1 never trains those.

    Only steps decided by a coin show them fairly, for there the advice had no say.
    """
    values = nets.values(trace.belief.detach(), trace.obs)
    steps = trace.live & trace.by_chance
    return _fit(values[..., 0].where(~trace.off, values[..., 1]), trace.returns, steps)
