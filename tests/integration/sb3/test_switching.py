"""These tests move trained models to new weights, rightly and wrongly."""

from functools import partial

import numpy as np
import pytest
from goal_envs import Reach, reward_at
from helpers import AdvisesAt, audited, same_weights, small_model, weights
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import (
    AuditCallback,
    AuditError,
    AuditWarning,
    learn_with_redeployment,
    load,
    switch_reward,
)
from proxy_audit.repairing.proposal import Outcome
from proxy_audit.repairing.repair import Repair

WEIGHTS = {"distance": 2, "zone": 0, "effort": 3}
FIX = Repair(Outcome.TRIED, "These weights are given.", WEIGHTS)
OTHER_FIX = Repair(Outcome.TRIED, "These weights are given.", WEIGHTS | {"effort": 5})
make = partial(Reach, dict.fromkeys(WEIGHTS, 1), ["effort"])
BUFFERS = {
    "plain": {},
    "HER": {
        "replay_buffer_class": HerReplayBuffer,
        "replay_buffer_kwargs": {"copy_info_dict": True},
    },
}
each_buffer = pytest.mark.parametrize("buffer", BUFFERS.values(), ids=BUFFERS)


def wrapped_together(fix=FIX):
    return fix.wrap(DummyVecEnv([make] * 2))


def wrapped_apart(fix=FIX):
    return DummyVecEnv([lambda: fix.wrap(make())] * 2)


def sac(env=None, **more):
    vec = None if env is None else lambda _: env
    return small_model("SAC", make, 2, vec=vec, buffer_size=600, **more)


def train(model, steps=80, **options):
    return audited(model, steps, true_reward="distance", **options)


def saved_and_loaded(model, env, folder):
    model.save(folder / "model")
    model.save_replay_buffer(folder / "buffer")
    loaded = SAC.load(folder / "model", env)
    loaded.load_replay_buffer(folder / "buffer")
    return loaded


def assert_pays_new_weights(model):
    batch = model.replay_buffer.sample(1000)
    after = {key: each.numpy() for key, each in batch.next_observations.items()}
    actions = batch.actions.numpy()
    expected = reward_at(WEIGHTS, after["achieved_goal"], after["desired_goal"], actions)
    assert batch.rewards.numpy()[:, 0] == pytest.approx(expected, abs=1e-4)


def assert_refused(model, fix="switch_reward"):
    before = weights(model)
    rewards = model.replay_buffer.rewards.copy()
    with pytest.raises(AuditError, match=fix):
        train(model)
    assert np.array_equal(weights(model), before)
    assert np.array_equal(model.replay_buffer.rewards, rewards)


@each_buffer
@pytest.mark.parametrize("wrapped", [wrapped_together, wrapped_apart])
def test_a_buffer_of_the_old_reward_is_refused_until_the_model_is_switched(
    buffer, wrapped, tmp_path
):
    model = sac(**buffer)
    train(model)
    assert_refused(saved_and_loaded(model, wrapped(), tmp_path))
    model.set_env(wrapped())
    assert_refused(model)
    switch_reward(model, model.get_env())
    train(model)
    assert_pays_new_weights(model)


@each_buffer
def test_a_saved_buffer_resumes_only_at_its_own_weights(buffer, tmp_path):
    model = sac(wrapped_together(), **buffer)
    train(model)
    assert_refused(saved_and_loaded(model, wrapped_together(OTHER_FIX), tmp_path))
    assert_refused(saved_and_loaded(model, DummyVecEnv([make] * 2), tmp_path))
    resumed = saved_and_loaded(model, wrapped_apart(), tmp_path)
    audit = AuditCallback("distance", track=False, verbose=0)
    resumed.learn(40, audit, reset_num_timesteps=False)
    assert resumed.replay_buffer.size() * 2 == 120 and not same_weights(resumed, model)
    assert_pays_new_weights(resumed)


def test_a_buffer_that_no_audit_has_seen_is_kept_with_a_warning(tmp_path):
    resumed = saved_and_loaded(sac(wrapped_together()).learn(40), wrapped_together(), tmp_path)
    with pytest.warns(AuditWarning, match="switch_reward"):
        train(resumed, 40)
    assert resumed.replay_buffer.size() * 2 == 80


@pytest.mark.parametrize("steps", [0, 40])
def test_her_is_refused_while_it_relabels_in_another_env(steps):
    model = sac(**BUFFERS["HER"]).learn(steps)
    model.set_env(wrapped_together())
    assert_refused(model)


def test_her_is_refused_if_its_own_reset_has_left_old_episodes():
    model = sac(**BUFFERS["HER"])
    train(model)
    model.set_env(wrapped_together())
    model.replay_buffer.reset()
    model.replay_buffer.env = model.get_env()
    assert_refused(model)


def test_her_is_refused_if_only_the_first_envs_steps_would_be_checked():
    assert_refused(sac(wrapped_apart(), replay_buffer_class=HerReplayBuffer), "copy_info_dict")


@pytest.mark.parametrize("normalise", [False, True])
def test_a_switched_model_learns_on_at_once_in_a_phase_of_its_own(normalise, tmp_path):
    model = sac(replay_buffer_class=HerReplayBuffer, normalise=normalise)
    audit = train(model)
    before = weights(model)
    switch_reward(model, FIX.wrap(model.get_env()))
    assert np.array_equal(weights(model), before) and model.gradient_steps == 1
    model.learn(48, audit, reset_num_timesteps=False)
    assert not np.array_equal(weights(model), before)
    assert_pays_new_weights(model)
    model.learn(48, audit, reset_num_timesteps=False)
    assert [phase.weights for phase in load(audit.run_dir).phases] == [{}, WEIGHTS]
    model.save(tmp_path / "model")
    assert SAC.load(tmp_path / "model", model.get_env()).replay_buffer.copy_info_dict


def test_new_weights_begin_a_phase_in_an_old_folder():
    model = small_model("PPO", make, 2)
    first = train(model, 64)
    model.set_env(wrapped_apart())
    train(model, 64, run_dir=first.run_dir)
    assert [phase.weights for phase in load(first.run_dir).phases] == [{}, WEIGHTS]


def test_a_checkpoint_that_is_saved_during_a_refill_can_still_learn():
    class Watch(BaseCallback):
        def _on_step(self):
            seen.append((self.model.gradient_steps, self.model._n_updates))
            return True

    def revise(model, advice):
        overseer.episode = 10**9
        seen.clear()
        return FIX

    seen = []
    overseer = AdvisesAt(16)
    audit = AuditCallback(
        "distance", eval_env=make, eval_episodes=256, overseer=overseer, track=False, verbose=0
    )
    model = small_model("SAC", make, 8, learning_starts=160)
    options = {"revise": revise, "minimum": -99, "callbacks": [Watch()]}
    assert learn_with_redeployment(model, 1600, audit=audit, **options).cycles[0].redeployed
    gradient_steps, updates = np.array(seen).T
    assert (gradient_steps == 1).all()
    assert np.argmax(updates > updates[0]) * 8 == 160
