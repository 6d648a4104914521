"""These tests put `AuditCallback` above envs that look like the SB3 wrappers of simulators."""

from types import SimpleNamespace

import pytest
from helpers import Walk, audited, small_model
from simulators import IsaacTask
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import AtEnd, AuditError, Labels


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
