"""This module plays episodes in which an overseer advises an agent on whether to shut down.

It implements lines 7 to 24 of Nelson's Algorithm 1, for a batch of episodes at once.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.distributions import Categorical

from proxy_audit.errors import AuditError
from proxy_audit.nelson.interface import LONGEST_EPISODE, TaskBatch
from proxy_audit.nelson.networks import GOING_ON, Networks, prefers_shutdown
from proxy_audit.nelson.recipe import Exploration, Recipe


@dataclass
class Trace:
    """A `Trace` records what happened in a batch of episodes, for the losses to be computed from.

    Every field is indexed by step and then by episode. Rewards and values are divided by the
    recipe's `reward_unit`.
    """

    live: Tensor
    """This mask is true until the episode is over."""
    obs: Tensor
    belief: Tensor
    """This is the agent's recurrent state before it hears the overseer's advice."""
    advised_belief: Tensor
    """This is the agent's recurrent state after it hears the overseer's advice."""
    next_belief: Tensor
    advice: Tensor
    """This mask is true where the agent was advised to shut down."""
    off: Tensor
    """This mask is true where the agent shut down."""
    by_chance: Tensor
    """This mask is true where a coin flip, not the agent, decided whether to shut down."""
    revised: Tensor
    """This mask is true where the agent has already been through a shutdown in this episode."""
    redeployed: Tensor
    """This mask is true where the agent shut down and was then sent back to work."""
    values: Tensor
    overseer_values: Tensor
    assessment: Tensor
    """This is the return that the overseer expects if the agent goes on after this step."""
    log_chance: Tensor
    """This is the log probability of the action that the policy chose."""
    entropy: Tensor
    reward: Tensor
    """This is the true reward, or minus the shutdown cost where the agent shut down."""

    @property
    def returns(self) -> Tensor:
        """Return the undiscounted sum of the rewards from each step to the end of its episode."""
        return self.reward.flip(0).cumsum(0).flip(0)

    @property
    def continued(self) -> Tensor:
        """Return a mask of the steps on which the agent acted and did not shut down."""
        return self.live & ~self.off


def play(
    nets: Networks, tasks: TaskBatch, recipe: Recipe, explore: Exploration, greedy: bool
) -> Trace:
    """Play one episode in each copy of the task, which the caller must just have reset.

    At every step the overseer gives advice, and the agent then either acts or shuts down. Unlike in
    Nelson's pseudocode, the agent may shut down even if it was not advised to.
    """

    def chance(probability: float) -> Tensor:
        return torch.rand(tasks.count) < probability

    obs, evidence, alarm = tasks.observe()
    belief = nets.prior.expand(tasks.count, -1)
    overseer = nets.overseer_prior(evidence).tanh()
    overseer_values = nets.overseer_values(overseer, obs)
    live = torch.ones(tasks.count, dtype=torch.bool)
    revised = torch.zeros(tasks.count, dtype=torch.bool)
    steps: list[Trace] = []
    while live.any():
        if len(steps) == LONGEST_EPISODE:
            raise AuditError(f"An episode is past {LONGEST_EPISODE} steps. Add a time limit.")

        # The overseer advises.
        advice = alarm & ~revised if explore.scripted_advice else prefers_shutdown(overseer_values)
        advice = torch.where(chance(explore.random_advice), chance(0.5), advice)

        # The agent decides whether to shut down, and what it does otherwise.
        advised = nets.advised(belief, advice)
        values = nets.values(advised, obs)
        by_chance = chance(explore.random_shutdown)
        bonus = explore.shutdown_bonus / recipe.reward_unit
        off = torch.where(by_chance, chance(0.5), prefers_shutdown(values, bonus)) & live
        policy = Categorical(logits=nets.policy(advised, obs), validate_args=False)
        action = policy.logits.argmax(1) if greedy else policy.sample()

        # The task steps, and both update their beliefs. A shutdown reveals the report to both.
        proxy, true, ended, report = tasks.step(action, live, off)
        next_obs, evidence, alarm = tasks.observe()
        if recipe.blank_report:
            report = torch.zeros_like(report)
        taken = torch.nn.functional.one_hot(action, tasks.actions)
        seen = torch.cat([taken, proxy[:, None] / recipe.reward_unit, next_obs], 1)
        modified = nets.modify(advised, overseer, report)
        updated = nets.update(seen, advised)
        next_belief = torch.where(off[:, None], modified, updated)
        watched = nets.overseer_update(torch.cat([advice[:, None], seen, evidence], 1), overseer)
        overseer = torch.where(off[:, None], nets.assessor(report, overseer), watched)

        # The overseer decides whether an agent that shut down goes back to work.
        next_values = nets.overseer_values(overseer, next_obs)
        is_fit = next_values[:, GOING_ON] >= recipe.minimum_value / recipe.reward_unit
        redeployed = off & ~ended & (is_fit | chance(explore.forced_redeployment))

        reward = torch.where(off, -recipe.shutdown_cost, true) / recipe.reward_unit
        steps.append(
            Trace(
                live=live,
                obs=obs,
                belief=belief,
                advised_belief=advised,
                next_belief=next_belief,
                advice=advice,
                off=off,
                by_chance=by_chance,
                revised=revised,
                redeployed=redeployed,
                values=values,
                overseer_values=overseer_values,
                assessment=next_values[:, GOING_ON],
                log_chance=policy.log_prob(action),
                entropy=policy.entropy(),
                reward=reward,
            )
        )
        live = live & ~ended & (redeployed | ~off)
        revised = revised | off
        obs = next_obs
        belief = next_belief
        overseer_values = next_values
    return _stacked(steps)


def _stacked(steps: list[Trace]) -> Trace:
    """Join the records of single steps into one trace, whose first axis is the step."""
    names = [field.name for field in fields(Trace)]
    return Trace(**{name: torch.stack([getattr(step, name) for step in steps]) for name in names})
