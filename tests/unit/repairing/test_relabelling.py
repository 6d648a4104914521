"""These tests ask a reweighted goal env for the rewards of other goals, as HER does."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from goal_envs import OF_GOALS, Itemised, Reach, reward_at
from hypothesis import given, strategies as st

from proxy_audit import AuditError, AuditWarning, ReweightReward


def play(env, steps=200, seed=0):
    """Return the achieved goals, desired goals, actions, rewards and infos of random steps."""
    env.reset(seed=seed)
    env.action_space.seed(seed)
    rows = []
    for _ in range(steps):
        action = env.action_space.sample()
        obs, reward, _, truncated, info = env.step(action)
        rows.append((obs["achieved_goal"], obs["desired_goal"], action, reward, info))
        if truncated:
            env.reset()
    return [np.array(column) for column in zip(*rows, strict=True)]


def assert_exact(env, weights, with_infos=False, **options):
    achieved, desired, actions, rewards, infos = play(env, **options)
    infos = infos if with_infos else [{} for _ in infos]
    assert env.compute_reward(achieved, desired, infos) == pytest.approx(rewards, abs=1e-4)
    for goals in (achieved, np.roll(achieved, -1, axis=0), desired[::-1]):
        expected = reward_at(weights, achieved, goals, actions)
        assert env.compute_reward(achieved, goals, infos) == pytest.approx(expected, abs=1e-4)


def unit_paid(weights):
    return {key: 1 for key in weights if key != "reward_each_step"}


@pytest.mark.parametrize(
    "weights",
    [
        {"distance": 1, "alive": 0},
        {"distance": 3, "alive": 0.5, "zone": -1, "reward_each_step": -2},
        {"success": 5, "zone": 0, "time": 1},
        {"closeness": 2, "height": 0.1},
        {"missed": 2, "alive": 0, "zone": 0},
        {"bullseye": 7, "height": 0},
        {"distance": 2, "success": 2, "zone": 0, "height": 0},
        {"distance": 2, "bullseye": 2, "time": 2},
        {"distance": 0, "height": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("with_infos", [False, True])
def test_the_common_rewards_are_exact_with_or_without_infos(weights, with_infos):
    assert_exact(ReweightReward(Reach(unit_paid(weights)), weights), weights, with_infos)


@pytest.mark.parametrize(
    ("weights", "left_out"),
    [
        ({"distance": 1, "effort": 5}, ["effort"]),
        ({"distance": 1, "zone": 0, "height": 2}, []),
        ({"missed": 1, "zone": -3}, ["zone"]),
    ],
    ids=str,
)
def test_parts_that_only_info_gives_need_the_infos(weights, left_out):
    env = ReweightReward(Reach(unit_paid(weights), left_out), weights)
    with pytest.raises(AuditError, match="copy_info_dict"):
        assert_exact(env, weights)
    assert_exact(env, weights, with_infos=True)


@pytest.mark.parametrize(
    ("weights", "left_out"),
    [
        ({"distance": 1, "success": 5}, []),
        ({"distance": 1, "bullseye": 5}, []),
        ({"closeness": 1, "missed": 5}, []),
        ({"bullseye": 1, "time": 0}, []),
        ({"distance": 1, "success": 1}, ["success"]),
    ],
    ids=str,
)
def test_goal_parts_that_cannot_be_told_apart_need_the_envs_own_word(weights, left_out):
    env = ReweightReward(Reach(unit_paid(weights), left_out), weights)
    with pytest.raises(AuditError, match="compute_reward_parts"):
        assert_exact(env, weights, with_infos=True)
    assert_exact(ReweightReward(Itemised(unit_paid(weights), left_out), weights), weights)


@given(
    weights=st.dictionaries(
        st.sampled_from([*OF_GOALS, "effort"]),
        st.sampled_from([0, 1, 1, 3]),
        min_size=1,
        max_size=4,
    ),
    own_weight=st.sampled_from([1, 0.5]),
    steps=st.sampled_from([1, 3, 60]),
    seed=st.integers(0, 99),
)
def test_any_reward_is_exact_or_refused(weights, own_weight, steps, seed):
    paid = dict.fromkeys(weights, own_weight)
    env = ReweightReward(Reach(paid), weights, paid=paid)
    try:
        assert_exact(env, weights, with_infos=True, steps=steps, seed=seed)
    except AuditError:
        assert len(set(weights.values())) > 1


def test_a_removed_part_needs_no_infos_even_if_it_was_never_named():
    weights = {"distance": 2, "effort": 0}
    assert_exact(ReweightReward(Reach(unit_paid(weights), ["effort"]), weights), weights)
    with pytest.warns(AuditWarning):
        env = ReweightReward(Reach({"distance": 1, "zone": 1}), {"distance": 2})
        assert_exact(env, {"distance": 2})


def test_a_second_wrapper_starts_from_the_envs_own_reward_and_survives_pickling():
    inner = ReweightReward(Reach({"distance": 1, "zone": 1}), {"distance": 0, "zone": 9})
    weights = {"distance": 2, "zone": 1}
    assert_exact(pickle.loads(pickle.dumps(ReweightReward(inner, weights))), weights)


def test_a_rare_part_is_remembered_long_after_it_paid():
    env = ReweightReward(Reach({"distance": 1, "zone": 1}, ["zone"]), {"distance": 1, "zone": -5})
    achieved, desired, *_ = play(env)
    env.unwrapped.position = np.float32([-1, 0])
    for _ in range(2100):
        env.step(np.float32([0, 0]))
    with pytest.raises(AuditError, match=r"'zone'.*copy_info_dict"):
        env.compute_reward(achieved, desired, [{}] * len(achieved))


def test_later_steps_are_checked_too():
    weights = {"distance": 2, "alive": 0}
    env = ReweightReward(Reach(unit_paid(weights)), weights)
    assert_exact(env, weights)
    env.unwrapped.compute_reward = lambda a, g, _: -np.square(a - g).sum(axis=-1)
    with pytest.raises(AuditError, match="compute_reward"):
        assert_exact(env, weights)


def test_the_steps_of_another_env_are_learned_from_their_infos():
    weights = {"distance": 1, "zone": -5}
    asked, other = (ReweightReward(Reach(unit_paid(weights), ["zone"]), weights) for _ in "ab")
    assert not play(asked, steps=3, seed=3)[4][0]["zone"]
    achieved, desired, _, rewards, infos = play(other)
    assert asked.compute_reward(achieved, desired, infos) == pytest.approx(rewards, abs=1e-4)


def test_a_rare_step_on_the_edge_of_a_threshold_stops_nothing():
    weights = {"success": 2, "height": 0}
    env = ReweightReward(Reach(unit_paid(weights)), weights)
    assert_exact(env, weights, steps=1100)
    real_step = env.unwrapped.step

    def rounded_the_other_way(action):
        obs, reward, terminated, truncated, info = real_step(action)
        change = 1 - 2 * info["success"]
        info["success"] += change
        return obs, reward + change, terminated, truncated, info

    env.unwrapped.step = rounded_the_other_way
    play(env, steps=1)
    env.unwrapped.step = real_step
    assert_exact(env, weights)


def test_one_goal_gives_one_number_but_not_before_the_first_step():
    env = ReweightReward(Reach({"distance": 1, "alive": 1}), {"distance": 2, "alive": 0})
    obs, _ = env.reset(seed=0)
    with pytest.raises(AuditError, match="compute_reward"):
        env.compute_reward(obs["achieved_goal"], obs["desired_goal"], {})
    obs, reward, _, _, info = env.step(np.float32([1, 0]))
    again = env.compute_reward(obs["achieved_goal"], obs["desired_goal"], info)
    assert np.ndim(again) == 0 and again == pytest.approx(reward, abs=1e-5)


def test_an_env_without_goals_keeps_its_own_method_of_that_name():
    env = ReweightReward(gym.make("ProxyAudit/FrozenLakeAlive-v0"), {"reward_goal": 1})
    assert not env.has_wrapper_attr("compute_reward")
    env.unwrapped.compute_reward = lambda: 7
    assert env.get_wrapper_attr("compute_reward")() == 7
