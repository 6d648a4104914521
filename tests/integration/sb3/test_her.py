"""These tests sample the batches that SAC with HER learns from, under new weights."""

from functools import partial

import numpy as np
import pytest
from goal_envs import Itemised, Reach, reward_at
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

from proxy_audit import AuditError, ReweightReward
from proxy_audit.repairing.vec_reweighting import reweighted
from proxy_audit.repairing.weights_file import RewardWeights

WEIGHTS = {"distance": 2, "zone": 0, "alive": 0.1}
make = partial(Reach, dict.fromkeys(WEIGHTS, 1))


def each_wrapped(vec, weights=WEIGHTS):
    return vec([lambda: ReweightReward(make(), weights)] * 2)


def as_zoo_wraps():
    from rl_zoo3.utils import get_wrapper_class

    wrap = get_wrapper_class(
        {"env_wrapper": [{"proxy_audit.ReweightReward": {"weights": WEIGHTS}}]}
    )
    return wrap(make())


def all_wrapped(env, weights=WEIGHTS):
    return reweighted(env, RewardWeights(weights))


def sac(env, **buffer):
    return SAC(
        "MultiInputPolicy",
        env,
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs=buffer,
        buffer_size=400,
        learning_starts=196,
        policy_kwargs={"net_arch": [4]},
        seed=0,
    )


def assert_batches_pay(weights, model):
    batch = model.replay_buffer.sample(1000)
    achieved = batch.next_observations["achieved_goal"].numpy()
    desired = batch.next_observations["desired_goal"].numpy()
    expected = reward_at(weights, achieved, desired, batch.actions.numpy())
    assert (achieved == desired).all(axis=1).any()
    assert batch.rewards.numpy()[:, 0] == pytest.approx(expected, abs=1e-4)


Forked = partial(SubprocVecEnv, start_method="fork")
ENVS = {
    "Gymnasium": lambda: each_wrapped(DummyVecEnv),
    "Gymnasium in processes": lambda: each_wrapped(Forked),
    "vector": lambda: all_wrapped(VecNormalize(DummyVecEnv([make] * 2))),
    "vector of processes": lambda: all_wrapped(Forked([make] * 2)),
    "both": lambda: all_wrapped(each_wrapped(Forked, {"distance": 0, "zone": 5, "alive": 1})),
    "rl-zoo3": as_zoo_wraps,
}


@pytest.mark.parametrize("name", ENVS)
def test_every_sample_is_paid_at_the_new_weights(name):
    model = sac(ENVS[name]()).learn(200)
    assert_batches_pay(WEIGHTS, model)
    model.env.close()


@pytest.mark.parametrize("env_class", [Reach, Itemised])
def test_a_cost_of_actions_is_refused_before_any_update_unless_infos_are_copied(env_class):
    weights = {"distance": 1, "effort": 4}
    make = partial(env_class, dict.fromkeys(weights, 1), ["effort"])
    model = sac(all_wrapped(DummyVecEnv([make] * 2), weights))
    with pytest.raises(AuditError, match=r"'effort'.*copy_info_dict"):
        model.learn(200)
    assert not model.critic.optimizer.state
    model = sac(all_wrapped(DummyVecEnv([make] * 2), weights), copy_info_dict=True)
    assert_batches_pay(weights, model.learn(200))


@pytest.mark.parametrize("discrete", [False, True])
def test_goals_may_be_bits_or_whole_numbers(discrete):
    class Reports(BitFlippingEnv):
        def step(self, action):
            obs, reward, terminated, truncated, _ = super().step(action)
            return obs, reward, terminated, truncated, {"goal": reward}

    env = ReweightReward(Reports(3, discrete_obs_space=discrete), {"goal": 3})
    model = DQN(
        "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=99, seed=0
    )
    batch = model.learn(60).replay_buffer.sample(200)
    after = batch.next_observations
    missed = (after["achieved_goal"] != after["desired_goal"]).any(dim=1).numpy()
    assert np.array_equal(batch.rewards.numpy()[:, 0], -3.0 * missed)
