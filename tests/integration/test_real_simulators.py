"""These tests compare the audit with a count made step by step, in other libraries' real envs.

Each skips without its library. ManiSkill also needs a Vulkan driver, even if nothing is rendered.
Without a GPU, install conda-forge's mesa-lavapipe and point VK_ICD_FILENAMES at its lvp_icd file.
"""

import gymnasium as gym
import numpy as np
import pytest
import torch
from simulators import ManiSkillTask
from stable_baselines3 import A2C

from proxy_audit import AtEnd, AuditCallback, AuditedVectorEnv, AuditError

pytestmark = pytest.mark.heavy
QUIET = {"track": False, "verbose": 0}


def assert_same(episodes, counted, least):
    """Compare the audit's episodes with rows of (env, proxy return, true return, length)."""
    columns = ["env", "proxy_return", "true_return", "length"]
    recorded = episodes.sort_values(["step", "env"])[columns].to_numpy()
    assert len(recorded) == len(counted) >= least
    largest = np.abs(recorded - np.array(counted)).max()
    print(f"{len(counted)} episodes, largest difference {largest:.1e}")
    assert largest < 1e-9


class Tally(gym.Wrapper):
    """This adds a true reward to one ManiSkill env, and sums each episode beneath any reset."""

    def __init__(self, env):
        super().__init__(env)
        self.counted = []
        self.successes = []
        self.has_ended = False

    def reset(self, *, seed=None, options=None):
        if self.has_ended:
            self.counted.append([0, *self.sums])
            self.successes.append(self.success)
        self.has_ended = False
        self.sums = np.zeros(3)
        return self.env.reset(seed=seed, options=options)

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        info["true_reward"] = obs[:, 0] + float(np.ravel(action)[1])
        info["success"] = obs[:, 0] > 0.15  # Random actions hardly ever really succeed.
        self.success = info["success"].item()
        self.sums += [reward.item(), info["true_reward"].item(), 1]
        terminated = terminated | info["success"]
        self.has_ended = bool(terminated | truncated)
        return obs, reward, terminated, truncated, info


def from_observation(step):
    return step.next_obs[0] + float(step.action[1])


@pytest.mark.parametrize("task", ["PushCube-v1", "PickCube-v1"])
@pytest.mark.parametrize("true", ["true_reward", from_observation])
@pytest.mark.parametrize(
    "vector",
    [None, {}, {"ignore_terminations": True, "record_metrics": True}, {"auto_reset": False}],
)
def test_maniskill_on_the_cpu(task, true, vector):
    pytest.importorskip("mani_skill.envs")
    from mani_skill.vector.wrappers.gymnasium import ManiSkillVectorEnv

    settings = {"obs_mode": "state", "sim_backend": "cpu", "render_backend": "none"}
    tally = Tally(gym.make(task, num_envs=1, **settings))
    inner = tally if vector is None else ManiSkillVectorEnv(tally, **vector)
    resets_itself = getattr(inner, "auto_reset", False)
    with AuditedVectorEnv(inner, true, **QUIET) as envs:
        envs.action_space.seed(0)
        envs.reset(seed=0)
        for step in range(600):
            _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
            if (terminated | truncated) and not resets_itself:
                envs.reset(options={"env_idx": torch.tensor([0])})
            elif step == 222:
                tally.has_ended = False
                envs.reset()
    assert_same(envs.audit.episodes, tally.counted, least=10)


@pytest.mark.parametrize("ignore_terminations", [False, True])
def test_maniskills_own_vector_env_resets_part_of_a_batch(ignore_terminations):
    """ManiSkill's CPU backend has room for only one env, so the task here is a stand-in."""
    module = pytest.importorskip("mani_skill.vector.wrappers.gymnasium")
    task = ManiSkillTask(16)
    task.reconfiguration_freq = 0
    inner = module.ManiSkillVectorEnv(task, 16, True, ignore_terminations, record_metrics=True)
    with AuditedVectorEnv(inner, **QUIET) as envs:
        envs.reset()
        for _ in range(100):
            envs.step(torch.zeros(16, 2))
    counted = [[env, *each] for env, totals in enumerate(task.totals) for each in totals]
    by_env = envs.audit.episodes.assign(step=lambda x: x.env * 10**6 + x.step)
    assert_same(by_env, counted, least=200)


class AsBatch(gym.Wrapper):
    """This offers the attributes that ManiSkill's SB3 wrapper reads from the env that it wraps."""

    def __init__(self, env):
        super().__init__(env)
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            setattr(self, name, getattr(env.unwrapped, name))


@pytest.mark.filterwarnings("ignore:The `render_mode` attribute")
@pytest.mark.parametrize("place", ["beneath", "above"])
def test_maniskills_sb3_wrapper(place):
    pytest.importorskip("mani_skill.envs")
    from mani_skill.vector.wrappers.sb3 import ManiSkillSB3VectorEnv

    settings = {"obs_mode": "state", "sim_backend": "cpu", "render_backend": "none"}
    tally = Tally(gym.make("PushCube-v1", num_envs=1, **settings))
    if place == "beneath":
        with AuditedVectorEnv(tally, from_observation, **QUIET) as envs:
            A2C("MlpPolicy", ManiSkillSB3VectorEnv(envs), seed=0).learn(300)
        assert_same(envs.audit.episodes, tally.counted, least=6)
        return
    model = A2C("MlpPolicy", ManiSkillSB3VectorEnv(AsBatch(tally)), seed=0)
    audit = AuditCallback(AtEnd("is_success"), **QUIET)
    model.learn(300, audit)
    counted = [
        [0, proxy, success, length]
        for (_, proxy, _, length), success in zip(tally.counted, tally.successes, strict=True)
    ]
    assert_same(audit.episodes, counted, least=6)
    with pytest.raises(AuditError, match="last observation"):
        model.learn(300, AuditCallback(from_observation, **QUIET))


def compare_in_next_step_mode(inner, actions, reset_at=None):
    """Audit the sum of each env's first observed number, and count it in the loop as well."""
    counted = []
    sums = np.zeros((inner.num_envs, 3))
    is_reset = np.zeros(inner.num_envs, bool)
    first = np.arange(inner.num_envs) < 2
    with AuditedVectorEnv(inner, lambda step: step.obs[0], **QUIET) as envs:
        position = np.array(envs.reset()[0].tolist())[:, 0]
        for step in range(150):
            obs, reward, terminated, truncated, _ = envs.step(actions)
            row = np.stack([reward.tolist(), position, np.ones(inner.num_envs)], 1)
            sums[~is_reset] += row[~is_reset]
            position = np.array(obs.tolist())[:, 0]
            is_reset = np.array((terminated | truncated).tolist())
            counted += [[env, *sums[env]] for env in np.flatnonzero(is_reset)]
            sums[is_reset] = 0
            if step == reset_at:
                obs, _ = envs.reset(options={"reset_mask": first})
                position[first] = obs[:2, 0]
                sums[first] = 0
                is_reset[first] = False
    assert_same(envs.audit.episodes, counted, least=30)


@pytest.mark.parametrize("mode", ["sync", "vector_entry_point"])
def test_gymnasiums_torch_envs(mode):
    pytest.importorskip("array_api_compat")
    inner = gym.wrappers.vector.NumpyToTorch(gym.make_vec("CartPole-v1", 8, mode))
    compare_in_next_step_mode(inner, torch.ones(8, dtype=torch.long))


def test_gymnasiums_jax_env():
    pytest.importorskip("flax")
    inner = gym.make_vec("phys2d/CartPole-v1", 4, "vector_entry_point")
    compare_in_next_step_mode(inner, np.ones(4, int))


def test_envpool():
    envpool = pytest.importorskip("envpool")
    inner = envpool.make_gymnasium("CartPole-v1", num_envs=8, seed=0)
    compare_in_next_step_mode(inner, np.ones(8, int), reset_at=24)
    with pytest.raises(AuditError, match="batch_size=8"):
        AuditedVectorEnv(envpool.make_gymnasium("CartPole-v1", num_envs=8, batch_size=4))


def test_envpools_atari_with_a_life_for_an_episode():
    envpool = pytest.importorskip("envpool")
    inner = envpool.make_gymnasium("Breakout-v5", num_envs=2, episodic_life=True, seed=0)
    lives = []
    with AuditedVectorEnv(inner, AtEnd("lives"), **QUIET) as envs:
        envs.reset()
        for _ in range(200):
            *_, terminated, _, info = envs.step(np.ones(2, int))
            lives += info["lives"][terminated].tolist()
    recorded = envs.audit.episodes.sort_values(["step", "env"]).true_return.tolist()
    assert recorded == lives and set(lives) == {0, 1, 2, 3, 4}
