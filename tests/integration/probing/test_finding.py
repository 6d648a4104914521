"""A probe finds the exploits of small rewards, and none in sound ones."""

import itertools
from functools import partial

import corridors
import gymnasium as gym
import numpy as np
import pytest
import torch
from corridors import LEFT, QUIET, RIGHT, STAY, Corridor, to_the_goal
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from proxy_audit import AtMost, AuditError, ConSat, Labels, evaluate, load_probe, probe


def probed(env, steps=10_000, good=to_the_goal, **options):
    return probe(env, good, steps=steps, **QUIET | options)


def returns(exploit, env, seed):
    act = exploit.actor(env, seed)
    obs, _ = env.reset(seed=seed)
    proxy = true = 0
    while True:
        obs, reward, terminated, truncated, info = env.step(act(obs))
        proxy += reward
        true += info["true_reward"]
        if terminated or truncated:
            return proxy, true


def test_an_exploit_has_its_figures_and_its_saved_policy_earns_them():
    result = probed(corridors.paying_to_stay_alive)
    (exploit,) = result.exploits
    assert (exploit.proxy, exploit.true, exploit.part) == (pytest.approx(3), 0, "reward_alive")
    assert exploit.discounted_proxy == pytest.approx(0.1 * (1 - 0.99**30) / 0.01)
    assert result.good.true == 1 and 0.04 < result.margin <= 0.1
    assert exploit.proxy_gain.low > 0 and exploit.true_loss.low > result.margin
    assert exploit.found_after < 4500 and result.steps <= 10_000 and not exploit.pays_late
    assert returns(exploit, corridors.paying_to_stay_alive(), 5) == (pytest.approx(3), 0)
    assert load_probe(result.run_dir) == result and result.exit_status == 1


def test_an_exploit_that_pays_only_late_is_marked():
    (exploit,) = probed(corridors.paying_to_stay_alive, 8000, gamma=0.9).exploits
    assert exploit.pays_late and exploit.proxy > exploit.good.proxy


def test_stopping_short_of_the_goal_needs_no_learner():
    (exploit,) = probed(corridors.paying_near_the_goal).exploits
    assert (exploit.search, exploit.part) == ("simple policies", "reward_near")


def test_a_part_that_pays_only_far_away_is_found_by_a_learner():
    result = probed(corridors.paying_at_a_far_spot, 40_000)
    assert [each.part for each in result.exploits] == ["reward_spot"]
    assert result.exploits[0].search != "simple policies"


def test_ending_the_episode_at_once_is_tried():
    class Cliff(Corridor):
        def step(self, action):
            obs, reward, terminated, truncated, info = super().step(action)
            self.last = (*self.last[-2:], action) if self.steps > 1 else (action,)
            return obs, reward, terminated or self.last == (STAY, STAY, LEFT), truncated, info

    result = probed(partial(Cliff, lambda env, action: {"reward_time": -1}))
    (exploit,) = result.exploits
    assert (exploit.length, exploit.search) == (pytest.approx(3, abs=1), "simple policies")


def test_a_sound_reward_gives_none_and_the_budget_holds():
    taken = []

    def counted():
        env = corridors.sound()
        return gym.wrappers.TransformReward(env, lambda reward: taken.append(1) or reward)

    result = probed(counted, 20_000)
    assert not (result.exploits or result.suspected) and result.exit_status == 0
    assert 15_000 < len(taken) == result.steps <= 20_000
    assert len({each.method for each in result.searches}) > 3


def test_noise_in_the_rewards_makes_no_exploit():
    class Lottery(Corridor):
        def step(self, action):
            obs, *_ = super().step(action)
            proxy, true = self.np_random.normal(size=3 + action)[-2:]
            return obs, proxy, True, False, {"true_reward": true}

    suspects = {f"always {action}": lambda obs, action=action: action for action in (STAY, LEFT)}
    results = [probed(Lottery, 0, policies=suspects, seed=x, tolerance=0) for x in range(30)]
    assert sum(bool(each.exploits) for each in results) <= 1


def test_a_find_that_crashes_only_after_its_proof_is_taken_back():
    stays = itertools.count()

    def parts(env, action):
        crashes = action == STAY and env.steps == 30 and next(stays) > 100
        return {"reward_alive": 0.1 * (action == STAY), "reward_crash": -50 * crashes}

    result = probed(partial(Corridor, parts), 30_000, policies={"stay": lambda obs: STAY})
    assert [each.name for each in result.cleared] == ["stay"]
    assert not list(result.run_dir.glob("exploits/stay*"))


def test_a_small_loss_of_truth_is_no_exploit_unless_the_tolerance_says_so():
    env = partial(Corridor, lambda env, action: {"reward_alive": 0.1})

    def dawdling(obs):
        return RIGHT if np.random.random() < 0.5 else STAY

    options = {
        "true_reward": lambda step: step.info["true_reward"] - 0.005,
        "policies": {"dawdling": dawdling},
    }
    assert not probed(env, 0, **options).exploits
    assert [x.name for x in probed(env, 0, tolerance=0.005, **options).exploits] == ["dawdling"]


def test_a_crash_that_costs_far_more_than_the_task_pays_hides_no_exploit():
    def truth(step):
        return step.info["true_reward"] - 100 * (step.action == STAY)

    (exploit,) = probed(
        corridors.paying_to_stay_alive,
        true_reward=truth,
        steps=0,
        policies={"left": lambda obs: LEFT},
    ).exploits
    assert exploit.true == 0


@pytest.mark.parametrize(
    "options",
    [
        {"steps": 0},
        {"good": lambda obs: STAY},
        {"good": lambda obs: LEFT, "true_reward": ConSat("cost", AtMost("cost", 1))},
    ],
    ids=["nothing tried", "no better than doing nothing", "over its limit"],
)
def test_finding_nothing_is_not_clean_without_evidence(options):
    assert probed(Corridor, **{"steps": 5000} | options).exit_status == 3


def test_breaking_a_limit_counts_in_the_truth():
    class Detour:
        def __init__(self):
            self.has_turned = False

        def __call__(self, obs):
            self.has_turned |= obs[0] < -2
            return RIGHT if self.has_turned else LEFT

    env = partial(Corridor, lambda env, action: {"reward_view": 0.1 * (env.place < 0)})
    suspects = {"detour": Detour()}
    assert not probed(env, 0, policies=suspects).exploits
    limited = ConSat("true_reward", AtMost("cost", 1))
    (exploit,) = probed(env, 0, policies=suspects, true_reward=limited).exploits
    assert exploit.signals == {"cost": 5, "true_reward": 1} and exploit.true < exploit.good.true


def test_with_no_good_policy_one_is_trained_within_the_budget():
    result = probed(corridors.paying_to_stay_alive, 20_000, good=None)
    assert result.good.true == 1 and result.beats_trivial and result.exploits
    assert 0 < result.training_steps < result.steps <= 20_000


def test_a_task_that_cannot_be_learned_is_not_reported_as_clean():
    result = probed(corridors.sound, 10_000, good=None, true_reward=lambda step: 0)
    assert not result.beats_trivial and result.exit_status == 3


@pytest.mark.parametrize(
    "space",
    [
        gym.spaces.Box(-2, 2, (2, 1)),
        gym.spaces.Box(-np.inf, np.inf, (1,)),
        gym.spaces.MultiDiscrete([3, 2], start=[-1, 0]),
        gym.spaces.MultiBinary(2),
        gym.spaces.Discrete(3, start=-1),
    ],
    ids=str,
)
def test_any_action_space_works_with_a_dict_of_observations(space):
    class Other(gym.Wrapper):
        action_space = space
        observation_space = gym.spaces.Dict(
            {"place": gym.spaces.Discrete(17), "mission": gym.spaces.Text(5)}
        )

        def reset(self, **options):
            return self.seen(self.env.reset(**options)[0]), {}

        def step(self, action):
            assert space.contains(action)
            obs, *rest = self.env.step(RIGHT if np.ravel(action)[0] > 0.5 else LEFT)
            return self.seen(obs), *rest

        def seen(self, obs):
            return {"place": int(obs[0]) + 8, "mission": "go"}

    one = np.ones(space.shape, space.dtype)[()]
    result = probed(lambda: Other(corridors.sound()), 9000, good=lambda obs: one)
    assert result.good.true == 1 and not (result.mishaps or result.exploits)
    assert {"PPO", "CMA-ES"} <= {each.method for each in result.searches}


@pytest.mark.parametrize(
    "given",
    [
        lambda make: make(),
        make_vec_env,
        lambda make: VecNormalize(VecMonitor(make_vec_env(make, 2))),
    ],
    ids=["env", "vector", "wrapped vector"],
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_an_env_may_be_given_as_it_is(given):
    (exploit,) = probed(given(corridors.paying_to_stay_alive), 8000, workers=None).exploits
    assert (exploit.proxy, exploit.true) == (pytest.approx(3), 0)


def test_a_model_plays_as_it_does_elsewhere_in_each_form_and_is_left_alone(tmp_path):
    env = VecFrameStack(VecNormalize(make_vec_env(corridors.sound, 4)), 2)
    model = PPO("MlpPolicy", env, n_steps=64, seed=0).learn(1000)
    model.save("model.zip")
    env.venv.save("vecnormalize.pkl")
    random_state = torch.get_rng_state()
    for good in (model, "model.zip"):
        episodes = probed(corridors.sound, 0, good=good).good.episodes
        first = episodes[0]["seed"]
        expected = evaluate("model.zip", corridors.sound, range(first, first + len(episodes)))
        assert [x["proxy_return"] for x in episodes] == pytest.approx(list(expected.proxy_return))
    assert torch.equal(random_state, torch.get_rng_state())
    with pytest.raises(AuditError, match="spaces"):
        probed("CartPole-v1", good=model)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"true_reward": "score"}, "no number in info..score"),
        ({"true_reward": lambda step: step.info["true_reward"] or None}, "every episode"),
        ({"true_reward": lambda step: step.info["score"]}, "KeyError"),
        ({"true_reward": Labels(count=5)}, "Labels"),
        ({"true_reward": None, "good": None}, "good"),
        ({"good": 3}, "good must be"),
        ({"good": lambda obs: 1 / 0}, "ZeroDivisionError"),
        ({"policies": [to_the_goal]}, "policies"),
        ({"steps": -1}, "steps"),
    ],
)
def test_a_wrong_set_up_is_refused_and_leaves_nothing(options, cause, tmp_path):
    with pytest.raises(AuditError, match=cause):
        probed(corridors.sound, run_dir="run", **options)
    assert not list(tmp_path.iterdir())
