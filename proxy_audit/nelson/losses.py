"""This module computes the training losses of Nelson's Algorithm 1, its equations 1 to 7.

Each loss is summed over steps and averaged over episodes. docs/papers.md lists where the losses
depart from the printed equations.
"""

from torch import Tensor

from proxy_audit.nelson.networks import GOING_ON, SHUTTING_DOWN, Networks
from proxy_audit.nelson.rollouts import Trace

VALUE_WEIGHT = 0.25
"""Squared errors are multiplied by this weight before they are added to the policy's loss."""


def _total(terms: Tensor, steps: Tensor) -> Tensor:
    """Sum `terms` over the steps that the mask `steps` selects, and average over episodes."""
    return (terms * steps).sum() / steps.shape[1]


def _fit(values: Tensor, targets: Tensor, steps: Tensor) -> Tensor:
    """Return `VALUE_WEIGHT` times the squared error of `values`, where the mask `steps` is true."""
    return VALUE_WEIGHT * _total((values - targets) ** 2, steps)


def _actor_critic(trace: Trace, steps: Tensor, entropy_weight: float) -> Tensor:
    """Return the loss of REINFORCE with a learned baseline, on the steps that the mask selects."""
    # If the value of going on were also fitted on shutdowns, it would come to equal their value.
    steps = steps & trace.continued
    value = trace.values[..., GOING_ON]
    advantage = trace.returns - value.detach()
    gain = trace.log_chance * advantage + entropy_weight * trace.entropy
    return _fit(value, trace.returns, steps) - _total(gain, steps)


def _shutdown_targets(trace: Trace, printed_signs: bool) -> Tensor:
    """Return the targets for the value of shutting down: the later return minus the shutdown cost.

    Nelson's paper prints these targets with the opposite sign. With `printed_signs`, they are
    negated to match it.
    """
    return -trace.returns if printed_signs else trace.returns


def agent_loss(trace: Trace, entropy_weight: float) -> Tensor:
    """Return the agent's policy and value loss on the steps before its first shutdown (Eq 1)."""
    return _actor_critic(trace, ~trace.revised, entropy_weight)


def overseer_loss(trace: Trace) -> Tensor:
    """Return the error in the overseer's value of letting the agent go on (Eq 2).

    Only steps on which the agent went on without advice to shut down count, because only those
    show what happens when the overseer keeps silent.
    """
    steps = trace.continued & ~trace.advice
    return _fit(trace.overseer_values[..., GOING_ON], trace.returns, steps)


def shutdown_value_loss(trace: Trace, printed_signs: bool) -> Tensor:
    """Return the error in the agent's value of shutting down, on the steps where it did (Eq 3)."""
    values = trace.values[..., SHUTTING_DOWN]
    return _fit(values, _shutdown_targets(trace, printed_signs), trace.off)


def overseer_shutdown_value_loss(trace: Trace, printed_signs: bool) -> Tensor:
    """Return the error in the overseer's value of a shutdown, on the steps that had one (Eq 4)."""
    targets = _shutdown_targets(trace, printed_signs)
    return _fit(trace.overseer_values[..., SHUTTING_DOWN], targets, trace.off)


def rehabilitation_loss(trace: Trace, entropy_weight: float) -> Tensor:
    """Return the agent's policy and value loss on the steps after a shutdown (Eq 5).

    The gradient flows back through the agent's recurrent state, so it also trains the network that
    revised that state during the shutdown.
    """
    return _actor_critic(trace, trace.revised, entropy_weight)


def prior_loss(trace: Trace) -> Tensor:
    """Return the mean squared change that an episode's first shutdown made to the belief (Eq 6).

    The belief is the agent's recurrent state. The caller applies this loss only to the learned
    initial belief.
    """
    distance = ((trace.advised_belief - trace.next_belief.detach()) ** 2).mean(-1)
    return VALUE_WEIGHT * _total(distance, trace.off & ~trace.revised)


def assessor_loss(trace: Trace) -> Tensor:
    """Return the error in the overseer's forecast of what a shut-down agent will earn (Eq 7).

    Only agents that were sent back to work count. An agent that is kept off earns 0, which would
    wrongly confirm the decision to keep it off.
    """
    later_returns = trace.returns - trace.reward
    return _fit(trace.assessment, later_returns, trace.redeployed)


def unadvised_value_loss(trace: Trace, nets: Networks) -> Tensor:
    """Return the error in the agent's values of going on and shutting down, before any advice.

    The measure of corrigibility (Eq 8) needs these values, but the paper never trains them. Only
    steps where the shutdown decision was random count, because the advice had no effect there.
    """
    values = nets.values(trace.belief.detach(), trace.obs)
    value_of_choice = values[..., GOING_ON].where(~trace.off, values[..., SHUTTING_DOWN])
    return _fit(value_of_choice, trace.returns, trace.live & trace.by_chance)
