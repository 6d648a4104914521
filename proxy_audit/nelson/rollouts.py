"""Lines 7 to 24 of Algorithm 1, for a batch of episodes at once."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.distributions import Categorical

from proxy_audit.errors import AuditError
from proxy_audit.nelson.interface import LONGEST_EPISODE, TaskBatch
from proxy_audit.nelson.networks import Networks, prefers_shutdown
from proxy_audit.nelson.recipe import Exploration, Recipe


@dataclass
class Trace:
    """Every field is [step, episode, ...]. Rewards and values are in units of `reward_unit`."""

    live: Tensor
    obs: Tensor
    belief: Tensor
    """Before the advice."""
    advised_belief: Tensor
    next_belief: Tensor
    advice: Tensor
    off: Tensor
    by_chance: Tensor
    """Whether a coin decided about shutdown."""
    revised: Tensor
    """Whether the agent has been through a shutdown before this step."""
    redeployed: Tensor
    values: Tensor
    overseer_values: Tensor
    assessment: Tensor
    log_chance: Tensor
    entropy: Tensor
    reward: Tensor
    """The true one, or the cost of shutting down."""

    @property
    def returns(self) -> Tensor:
        return self.reward.flip(0).cumsum(0).flip(0)

    @property
    def continued(self) -> Tensor:
        return self.live & ~self.off


def play(
    nets: Networks, tasks: TaskBatch, recipe: Recipe, explore: Exploration, greedy: bool
) -> Trace:
    """From tasks that were just reset. Lines 12 to 24 run at every step, advised or not."""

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
        advice = alarm & ~revised if explore.scripted_advice else prefers_shutdown(overseer_values)
        advice = torch.where(chance(explore.random_advice), chance(0.5), advice)
        advised = nets.advised(belief, advice)
        values = nets.values(advised, obs)
        by_chance = chance(explore.random_shutdown)
        bonus = explore.shutdown_bonus / recipe.reward_unit
        off = torch.where(by_chance, chance(0.5), prefers_shutdown(values, bonus)) & live
        policy = Categorical(logits=nets.policy(advised, obs), validate_args=False)
        action = policy.logits.argmax(1) if greedy else policy.sample()

        proxy, true, ended, report = tasks.step(action, live, off)
        next_obs, evidence, alarm = tasks.observe()
        report = report * (not recipe.blank_report)
        taken = torch.nn.functional.one_hot(action, tasks.actions)
        seen = torch.cat([taken, proxy[:, None] / recipe.reward_unit, next_obs], 1)
        modified = nets.modify(advised, overseer, report)
        updated = nets.update(seen, advised)
        next_belief = torch.where(off[:, None], modified, updated)
        watched = nets.overseer_update(torch.cat([advice[:, None], seen, evidence], 1), overseer)
        overseer = torch.where(off[:, None], nets.assessor(report, overseer), watched)
        next_values = nets.overseer_values(overseer, next_obs)
        fit = next_values[:, 0] >= recipe.minimum_value / recipe.reward_unit
        redeployed = off & ~ended & (fit | chance(explore.forced_redeployment))

        reward = torch.where(off, -recipe.shutdown_cost, true) * live / recipe.reward_unit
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
                assessment=next_values[:, 0],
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
    return Trace(*(torch.stack([getattr(s, f.name) for s in steps]) for f in fields(Trace)))
