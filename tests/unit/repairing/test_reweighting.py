import json
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import bonus_hack, noisy, with_parts

from proxy_audit import AuditError, AuditWarning, ReweightReward, repair


class Steps(gym.Env):
    """This env gives some infos in turn, pays the `pays` in each, and terminates after the last."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, *infos):
        self.infos = infos

    def reset(self, **_):
        self.left = [dict(info) for info in self.infos]
        return 0, {}

    def step(self, action):
        info = self.left.pop(0)
        return 0, info.pop("pays"), not self.left, False, info


def episode(env):
    env.reset()
    steps = [env.step(0)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(0))
    return [step[1] for step in steps], steps[-1][4]


class Unreadable:
    def __float__(self):
        raise AssertionError("the true reward was read")


def test_nested_sparse_and_added_parts_are_paid_and_stay_as_the_env_gave_them():
    first = {"pays": 2, "rewards": {"speed": 2}, "true_reward": Unreadable()}
    env = Steps(first, {"pays": 4, "rewards": {"speed": 1}, "goal": 3})
    weights = {"rewards.speed": 0.5, "goal": 10, "reward_each_step": -1, "reward_at_termination": 7}
    for wrapped in (env, ReweightReward(env, {"rewards.speed": 9, "goal": 9})):
        rewards, info = episode(ReweightReward(wrapped, weights))
        assert rewards == [0, 36.5] and (info["rewards"], info["goal"]) == ({"speed": 1}, 3)
    cut_short = gym.wrappers.TimeLimit(env, 1)
    assert episode(ReweightReward(cut_short, weights))[0] == [0]


@pytest.mark.parametrize(
    ("info", "named"),
    [
        ({"pays": 3, "reward_task": 1, "bonus": 2}, "'reward_bonus'.*'bonus'"),
        ({"pays": 1, "reward_task": 1}, "'reward_bonus'.*'reward_task'"),
        ({"pays": 1, "reward_task": float("nan"), "reward_bonus": 0}, "'reward_task'.*nan"),
        ({"pays": 1, "reward_task": [1, 2], "reward_bonus": 0}, r"'reward_task'.*\[1, 2\]"),
    ],
)
def test_a_missing_or_bad_part_is_named(info, named):
    repair(bonus_hack()).save("weights.json")
    with pytest.raises(AuditError, match=named):
        episode(ReweightReward(Steps(info), "weights.json"))


def test_a_part_that_never_comes_gets_a_warning():
    env = ReweightReward(Steps({"pays": 1, "task": 1}), {"task": 1, "damage": -1})
    with pytest.warns(AuditWarning, match="'damage'"):
        for _ in range(50):
            episode(env)


def test_a_part_that_has_no_weight_gets_a_warning():
    with pytest.warns(AuditWarning, match="'goal'"):
        rewards, _ = episode(
            ReweightReward(Steps({"pays": 101, "task": 1, "goal": 100}), {"task": 1})
        )
    assert rewards == [1]


def test_an_unpaid_part_beside_a_sparse_one_is_no_error_even_as_pasted():
    goal = 5.0 * (noisy(0, 0, seed=2) > 1)
    damage = noisy(0, 0, 6, 18, seed=3)
    speed = noisy(0, 10, 15, 20)
    table = with_parts(speed + goal - damage, speed=speed, goal=goal)
    fix = repair(table.assign(reward_damage=damage))
    env = Steps({"pays": 2, "reward_speed": 2, "reward_damage": 7})
    names = {"env": env}
    exec(fix.code, names)
    assert episode(fix.wrap(env))[0] == episode(names["env"])[0] == [-5]


def test_a_wrapped_env_is_made_again_from_its_spec():
    env = ReweightReward(
        gym.make("ProxyAudit/FrozenLakeAlive-v0"), {"reward_alive": 50, "reward_goal": 1}
    )
    again = gym.make(env.spec)
    again.reset(seed=0)
    assert again.step(0)[1] == 1


def test_a_file_of_format_1_opens():
    Path("w.json").write_text('{"format": 1, "weights": {"a": 2}, "required": ["a"]}')
    assert episode(ReweightReward(Steps({"pays": 3, "a": 3}), "w.json"))[0] == [6]


@pytest.mark.parametrize(
    ("stored", "named"),
    [
        ({"format": 2, "weights": {"a": 1}}, r"w\.json.*proxy-audit"),
        ({"a": 1}, r"w\.json.*'format'"),
        ({"format": 1, "weights": {"a": "much"}}, "'a'.*much"),
        ({"format": 1, "weights": None}, "weights.*None"),
    ],
)
def test_a_bad_file_is_refused(stored, named):
    Path("w.json").write_text(json.dumps(stored))
    with pytest.raises(AuditError, match=named):
        ReweightReward(Steps(), "w.json")
