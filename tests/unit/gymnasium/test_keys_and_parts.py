import numpy as np
import pytest

from proxy_audit import AtEnd, AtMost, AuditError, ConSat
from proxy_audit.envs.info_keys import ABSENT, look_up
from proxy_audit.envs.returns import EpisodeReturns
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.running_totals import RunningTotalWatcher
from proxy_audit.envs.sources import VectorStep

INFO = {
    "cost": 2,
    "-odd": 3,
    "odd": 1,
    "a.b": 4,
    "a": {"b": 0, "c": {"d": [5, 6]}},
    "hit": np.True_,
}


@pytest.mark.parametrize(
    ("key", "value"),
    [("-cost", -2), ("-odd", 3), ("a.b", 4), ("-a.c.d[1]", -6), ("-hit", -1), ("-a.x", ABSENT)],
)
def test_a_minus_and_dots_apply_unless_the_key_exists_as_written(key, value):
    assert look_up(INFO, key) == value


def play(episodes, true="true", parts="reward_*"):
    """Play episodes that are lists of infos, and return their events and the parts' warnings."""
    said = []
    events = []
    returns = EpisodeReturns(
        RewardSources.of(true, None, parts), 1, print, lambda key, *_: said.append(key)
    )
    for infos in episodes:
        for info in infos:
            done = info is infos[-1]
            quick = returns.quick_for([info])
            if done or not (quick and quick.add_infos([1.0], [info], ())):
                returns.add_step(VectorStep([info], [1.0], np.array([done])))
        events.append({})
        returns.finish_episode(0, infos[-1], events[-1])
    return events, said + returns.part_warnings()


def test_a_part_that_appears_late_and_now_and_then_is_recorded():
    steps = [{"true": 1, "reward_task": 1.0} for _ in range(9)]
    steps[4]["reward_bonus"] = 7
    events, said = play([steps[:3], steps[3:6], steps[6:]])
    assert [event["parts"].get("reward_bonus", 0) for event in events] == [0, 7, 0]
    assert [event["parts"]["reward_task"] for event in events] == [3, 3, 3] and not said


def test_nested_parts_past_the_sixteenth_are_recorded():
    infos = [{"rewards": {f"n{index}": index for index in range(40)}} for _ in range(2)]
    (event,), _ = play([infos], "-rewards.n3", "rewards.*")
    assert event["true_return"] == -6
    assert len(event["parts"]) == 40 and event["parts"]["rewards.n39"] == 78


def test_an_invalid_part_is_reported_and_not_taken_for_zero():
    events, said = play([[{"true": 1, "reward_a": value}] for value in (1.0, np.nan, 2.0)])
    assert [event["parts"]["reward_a"] for event in events] == [1, None, 2] and said == ["reward_a"]


def test_a_bad_reward_is_reported_under_the_name_of_its_argument():
    reports = []
    rewards = RewardSources.of("true", "paid")
    returns = EpisodeReturns(rewards, 2, lambda argument, env, _: reports.append((argument, env)))
    infos = [{"true": np.nan, "paid": 1}, {"true": 1, "paid": np.inf}]
    returns.add_step(VectorStep(infos, [0.0, 0.0], np.zeros(2, bool)))
    assert reports == [("proxy_reward", 1), ("true_reward", 0)]


def test_a_pattern_that_matches_nothing_is_named():
    _, (warning,) = play([[{"true": 1, "rewards": {"speed": 1}}]], parts=["speed*", "rewards.*"])
    assert "'speed*'" in warning


def test_a_dict_given_as_the_truth_gets_advice_on_dots():
    with pytest.raises(AuditError, match=r"true_reward.*\{'speed': 1\}.*'key\.name'"):
        play([[{"true": {"speed": 1}}]])


@pytest.mark.parametrize(
    ("true", "fix"),
    [
        ("cost", "'-cost'"),
        (AtEnd("crashed"), "AtEnd('-crashed')"),
        ("stats.numCollisions", "'-stats.numCollisions'"),
        ("-cost", None),
        ("collision_reward", None),
        ("costume_score", None),
        (ConSat("success", subject_to=AtMost("cost", 5)), None),
    ],
)
def test_a_truth_that_is_named_like_a_cost_gets_a_warning(true, fix):
    warnings = RewardSources.of(true).cost_warnings()
    assert [fix in warning for warning in warnings] == ([True] if fix else [])


@pytest.mark.parametrize(
    ("key", "series", "is_total"),
    [
        ("profit", lambda rewards, rng: rewards.cumsum(), True),
        ("coins", lambda rewards, rng: rng.poisson(1, len(rewards)).cumsum(), True),
        ("fuel", lambda rewards, rng: -rng.poisson(1, len(rewards)).cumsum(), True),
        ("equity", lambda rewards, rng: rng.normal(size=len(rewards)).cumsum(), True),
        ("profit", lambda rewards, rng: rewards, False),
        ("height", lambda rewards, rng: rng.normal(size=len(rewards)).cumsum(), False),
        ("alive", lambda rewards, rng: np.ones(len(rewards)), False),
    ],
)
def test_a_running_total_is_told_from_a_reward(key, series, is_total):
    watcher = RunningTotalWatcher(key)
    rng = np.random.default_rng(0)
    while not watcher.is_done:
        rewards = rng.normal(size=30)
        for index, value in enumerate(series(rewards, rng)):
            watcher.add_step(VectorStep([{key: value}], [rewards[index]], np.array([index == 29])))
    assert watcher.is_total == is_total
