import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from proxy_audit import AtEnd, AuditedVectorEnv, AuditError

QUIET = {"track": False, "verbose": 0}
SAME_STEP = AutoresetMode.SAME_STEP


def episodes_of(inner, true="true_reward", steps=30, after_step=lambda envs, step: None):
    with AuditedVectorEnv(inner, true, **QUIET) as envs:
        envs.reset(seed=0)
        for step in range(steps):
            envs.step(np.ones(envs.num_envs, int))
            after_step(envs, step)
    return envs.audit.episodes


class Reusing(gym.Env):
    """Its five steps reuse one observation and one nested dict, and only its reset pays a bonus."""

    observation_space = gym.spaces.Box(0, 5, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.obs = np.zeros(1, np.float32)
        self.stats = {}

    def reset(self, *, seed=None, options=None):
        self.obs[0] = 0
        self.stats["steps"] = 0
        return self.obs, {"reward_bonus": 100.0}

    def step(self, action):
        self.obs += 1
        self.stats["steps"] += 1
        return self.obs, 1.0, self.stats["steps"] == 5, False, {"stats": self.stats}


class Paying(gym.vector.VectorWrapper):
    def step(self, actions):
        *rest, infos = self.env.step(actions)
        return *rest, infos | {"true_reward": np.full(self.num_envs, 2.0)}


@pytest.mark.parametrize("true", [AtEnd("stats.steps"), lambda step: step.next_obs[0] * step.done])
def test_a_reset_that_writes_into_the_last_steps_buffers_changes_no_return(true):
    episodes = episodes_of(SyncVectorEnv([Reusing] * 2, autoreset_mode=SAME_STEP), true)
    assert episodes.true_return.tolist() == [5] * 12


class PayingWithAMask(Paying):
    def step(self, actions):
        *rest, infos = super().step(actions)
        return *rest, infos | {"_true_reward": np.ones(self.num_envs, bool)}


def paying_in_a_list(envs):
    return gym.wrappers.vector.DictInfoToList(PayingWithAMask(envs))


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("wrap", [Paying, paying_in_a_list])
def test_the_last_step_has_a_wrappers_keys_and_none_of_the_resets(kind, wrap):
    episodes = episodes_of(wrap(kind([Reusing] * 2, autoreset_mode=SAME_STEP)))
    assert episodes.true_return.tolist() == [10] * 12 and "reward_bonus" not in episodes


def test_a_tensor_may_say_which_envs_to_reset():
    class TakesTensors(gym.vector.VectorWrapper):
        def reset(self, *, seed=None, options=None):
            arrays = {key: np.asarray(value) for key, value in (options or {}).items()}
            return self.env.reset(seed=seed, options=arrays)

    def reset_two(envs, step):
        if step == 1:
            envs.reset(options={"reset_mask": torch.tensor([False, True, True])})

    episodes = episodes_of(TakesTensors(Paying(SyncVectorEnv([Reusing] * 3))), after_step=reset_two)
    assert set(episodes.proxy_return) == {5} and set(episodes.env) == {0, 1, 2}


def test_gymnasiums_native_envs_reset_all_whatever_the_mask():
    def reset_first(envs, step):
        if step == 5:
            envs.reset(options={"reset_mask": np.array([True, False])})

    native = gym.make_vec("CartPole-v1", 2, "vector_entry_point")
    episodes = episodes_of(native, lambda step: 1, after_step=reset_first)
    assert episodes.groupby("env").start_step.min().tolist() == [12, 12]


class Undeclared(gym.vector.VectorEnv):
    """Env n ends after n + 2 steps and is reset at once. It gives columns, and floats for flags."""

    num_envs = 2

    def __init__(self, gives_final_obs=True):
        self.gives_final_obs = gives_final_obs

    def reset(self, *, seed=None, options=None):
        self.steps = np.zeros(2)
        return self.steps, {}

    def step(self, actions):
        self.steps += 1
        ended = self.steps == [2, 3]
        info = {"score": self.steps * ~ended}
        if ended.any():
            info |= {"final_info": {"score": self.steps * ended}, "_final_info": ended}
            if self.gives_final_obs:
                info["final_obs"] = self.steps.copy()
        self.steps[ended] = 0
        return self.steps, np.ones((2, 1)), ended[:, None].astype(float), np.zeros((2, 1)), info


@pytest.mark.parametrize("true", ["score", lambda step: step.next_obs])
def test_a_native_env_that_gives_a_final_info_has_reset_on_the_same_step(true):
    episodes = episodes_of(Undeclared(), true)
    returns = episodes[["env", "proxy_return", "true_return"]].drop_duplicates()
    assert returns.to_numpy().tolist() == [[0, 2, 3], [1, 3, 6]] and len(episodes) == 25


def test_a_last_observation_that_is_not_given_is_refused_at_the_first_episodes_end():
    with pytest.raises(AuditError, match="final_obs"):
        episodes_of(Undeclared(gives_final_obs=False), lambda step: step.next_obs, steps=2)


def breakout(count=1, **options):
    ale = pytest.importorskip("ale_py.vector_env")
    return ale.AtariVectorEnv("breakout", count, num_threads=1, **options)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("lives", [{}, {"episodic_life": True}, {"life_loss_info": True}])
def test_ale_counts_each_step_of_the_game_once(mode, lives):
    expected = []
    steps = 0
    is_reset = False
    with AuditedVectorEnv(breakout(autoreset_mode=mode, **lives), lambda _: 1, **QUIET) as envs:
        envs.reset(seed=0)
        for _ in range(260):
            _, _, (ended,), _, info = envs.step(np.ones(1, int))
            if not is_reset:
                steps += 1
            if ended:
                expected.append(steps)
                steps = 0
            is_over = info["lives"][0] == 0 or "episodic_life" in lives
            is_reset = ended and is_over and mode == "NextStep"
    assert len(expected) > 1 and envs.audit.episodes.true_return.tolist() == expected


@pytest.mark.parametrize(
    ("options", "true", "quoted"),
    [
        ({"batch_size": 1}, "lives", "batch_size=2"),
        ({"autoreset_mode": "SameStep"}, AtEnd("episode_frame_number"), "NextStep"),
        ({"autoreset_mode": "SameStep"}, lambda step: step.info["lives"], "NextStep"),
    ],
)
def test_what_ale_does_not_give_is_refused_by_the_first_step(options, true, quoted):
    with pytest.raises(AuditError, match=quoted):
        episodes_of(breakout(2, **options), true, steps=1)
