"""These tests put `AuditCallback` above envs that look like the SB3 wrappers of simulators."""

from types import SimpleNamespace

import numpy as np
import pytest
from goal_envs import Reach
from helpers import Walk, audited, small_model
from simulators import IsaacTask
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import AtEnd, AuditCallback, AuditError, Labels


class LikeIsaacLabs(DummyVecEnv):
    unwrapped = IsaacTask()


class LikeManiSkills(DummyVecEnv):
    base_env = SimpleNamespace(elapsed_steps=0)


@pytest.mark.parametrize("normalise", [False, True])
def test_isaac_labs_wrapper_is_refused_before_any_step(normalise):
    model = small_model(vec=LikeIsaacLabs, normalise=normalise)
    with pytest.raises(AuditError, match=r"Sb3VecEnvWrapper\(AuditedVectorEnv"):
        audited(model, 96)
    assert model.num_timesteps == 0


def test_isaac_labs_wrapper_is_refused_as_the_eval_env():
    with pytest.raises(AuditError, match="Sb3VecEnvWrapper"):
        audited(small_model(), 96, eval_env=LikeIsaacLabs([Walk]))


@pytest.mark.parametrize(
    "true", [lambda step: step.next_obs[0], Labels(share=0.5), AtEnd("episode.r")]
)
def test_what_maniskills_wrapper_loses_is_refused_by_the_first_step(true):
    model = small_model(vec=LikeManiSkills, normalise=True)
    with pytest.raises(AuditError, match=r"ManiSkillSB3VectorEnv\(AuditedVectorEnv"):
        audited(model, 96, true_reward=true)
    assert model.num_timesteps <= model.n_envs


def test_an_audit_may_join_late_above_maniskills_wrapper():
    class WithAllLengths(LikeManiSkills):
        def step_wait(self):
            *rest, infos = super().step_wait()
            for info in infos:
                info["episode"] = {"r": np.zeros(self.num_envs), "l": np.ones(self.num_envs)}
            return *rest, infos

    model = small_model("SAC", lambda: Reach({"distance": 1}), vec=WithAllLengths).learn(12)
    audit = AuditCallback("distance", track=False, verbose=0)
    model.learn(48, audit, log_interval=None, reset_num_timesteps=False)
    assert audit.episodes.length.tolist() == [10, 10, 10]
