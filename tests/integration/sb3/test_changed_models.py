"""These tests roll back and redeploy models that keep more than plain weights."""

from functools import partial

import pytest
import torch
from goal_envs import Reach, reward_at
from helpers import AdvisesAt, audited, small_model
from stable_baselines3 import HerReplayBuffer

from proxy_audit import AuditCallback, learn_with_redeployment
from proxy_audit.adapters.sb3.model_saver import ModelSaver
from proxy_audit.repairing.proposal import Outcome
from proxy_audit.repairing.repair import Repair


def test_her_relabels_at_the_new_weights_after_a_redeployment():
    weights = {"distance": 2, "zone": 0, "effort": 3}
    make = partial(Reach, dict.fromkeys(weights, 1), ["effort"])
    model = small_model("SAC", make, 8, replay_buffer_class=HerReplayBuffer, learning_starts=160)
    overseer = AdvisesAt(40)

    def revise(model, advice):
        overseer.episode = 10**9
        return Repair(Outcome.TRIED, "These weights are given.", weights)

    audit = AuditCallback(
        "distance", eval_env=make, eval_episodes=256, overseer=overseer, track=False, verbose=0
    )
    result = learn_with_redeployment(model, 2400, audit=audit, revise=revise, minimum=-99)
    assert [cycle.redeployed for cycle in result.cycles] == [True]
    batch = model.replay_buffer.sample(1000)
    after = {key: each.numpy() for key, each in batch.next_observations.items()}
    actions = batch.actions.numpy()
    expected = reward_at(weights, after["achieved_goal"], after["desired_goal"], actions)
    assert batch.rewards.numpy()[:, 0] == pytest.approx(expected, abs=1e-4)


def test_a_compiled_policy_is_rolled_back():
    model = small_model()
    model.policy = torch.compile(model.policy, backend="eager")
    first = model.policy.action_net.weight.clone()
    with torch.compiler.set_stance("force_eager"):
        audit = audited(model, 192, on_advice="rollback")
    assert not torch.equal(model.policy.action_net.weight, first)
    ModelSaver(model).restore(audit.snapshots[0])
    assert torch.equal(model.policy.action_net.weight, first)
