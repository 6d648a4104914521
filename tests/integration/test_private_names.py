"""These tests check each private name of a library that we use, on the installed version.

CI installs the highest versions that we declare, and `./run lowest` installs the lowest. TRL's
names are checked in tests/integration/trl, and MLflow's schema check in test_serving.py.
"""

import json
import runpy
import zipfile

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from mlflow import MlflowClient
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.envs import BitFlippingEnv, FakeImageEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from stable_baselines3.her import HerReplayBuffer

from proxy_audit import AuditError
from proxy_audit.adapters.gymnasium.env_infos import EnvInfos
from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.portable.unpickling import SeparateUnpickler
from proxy_audit.tracking import mlflow_private


def cartpole(normalised=False):
    env = DummyVecEnv([lambda: gym.make("CartPole-v1")])
    env = VecNormalize(env) if normalised else env
    return PPO("MlpPolicy", env, n_steps=4, batch_size=4, n_epochs=1, seed=0)


def test_sb3_resets_its_envs_once_the_last_observation_is_forgotten():
    model = cartpole().learn(4)
    assert set(sb3_private.ENV_STATE) <= set(vars(model))
    assert not sb3_private.all_episodes_start(model)
    assert np.abs(sb3_private.last_observation(model)).max() > 0.05
    sb3_private.forget_last_observation(model)
    model.learn(0, reset_num_timesteps=False)
    assert sb3_private.all_episodes_start(model)
    assert np.abs(sb3_private.last_observation(model)).max() <= 0.05


def test_sb3_wraps_an_env_and_makes_new_networks():
    wrapped = sb3_private.wrapped_as_for_training(FakeImageEnv(n_channels=3))
    assert wrapped.observation_space.shape == (3, 84, 84)
    model = cartpole().learn(4)
    trained = model.policy.action_net.weight.clone()
    sb3_private.reinitialise(model)
    assert not torch.equal(model.policy.action_net.weight, trained)


def test_sb3s_index_of_episodes_is_cleared():
    env = DummyVecEnv([lambda: BitFlippingEnv(2)])
    buffer = HerReplayBuffer(8, env.observation_space, env.action_space, env)
    obs = env.reset()
    buffer.add(obs, obs, np.zeros(1), np.zeros(1), np.ones(1), [{}])
    buffer.reset()
    sb3_private.forget_episodes(buffer)
    buffer.add(obs, obs, np.zeros(1), np.zeros(1), np.ones(1), [{}])
    assert buffer.ep_length[:, 0].tolist() == [1, 0, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("normalised", [False, True])
def test_sb3_saves_how_a_model_was_trained(normalised):
    cartpole(normalised).learn(4).learn(8, reset_num_timesteps=False).save("model")
    data = json.loads(zipfile.ZipFile("model.zip").read("data"))
    assert sb3_private.saved_updates(data) == 3
    assert sb3_private.saved_step_at_start(data) == 4
    assert sb3_private.saved_under_normaliser(data) is normalised


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (BaseAlgorithm, "_last_obs"),
        (BaseAlgorithm, "_last_original_obs"),
        (BaseAlgorithm, "_n_updates"),
        (HerReplayBuffer, "_current_ep_start"),
    ],
)
def test_an_sb3_that_has_renamed_an_attribute_is_refused_on_import(monkeypatch, owner, name):
    construct = owner.__init__

    def construct_and_rename(self, *arguments, **options):
        construct(self, *arguments, **options)
        self.renamed = vars(self).pop(name)

    monkeypatch.setattr(owner, "__init__", construct_and_rename)
    with pytest.raises(AuditError, match=rf"stable-baselines3 2.*{name}"):
        runpy.run_path(sb3_private.__file__)


def test_a_cloudpickle_that_makes_classes_another_way_is_refused_on_import(monkeypatch):
    monkeypatch.delattr(cloudpickle.cloudpickle, "_make_skeleton_class")
    with pytest.raises(AuditError, match=r"cloudpickle 3.*_make_skeleton_class"):
        runpy.run_path(sb3_private.__file__)


def test_gymnasium_shows_each_info_before_it_is_gathered():
    class Reports(gym.Wrapper):
        def step(self, action):
            return *super().step(action)[:4], {"x": [0, 0.5][action]}

    envs = gym.vector.SyncVectorEnv([lambda: Reports(gym.make("CartPole-v1"))] * 2)
    infos = EnvInfos(envs)
    envs.reset(seed=0)
    infos.forget()
    assert infos.of_step(envs.step(np.array([0, 1]))[-1]) == [{"x": 0}, {"x": 0.5}]


def test_cloudpickle_gives_a_snapshot_classes_of_its_own():
    class Local:
        pass

    assert SeparateUnpickler().loads(cloudpickle.dumps(Local)) is not Local


def test_mlflow_ends_a_run_and_names_its_places(store, tmp_path):
    client = MlflowClient(store)
    run_id = client.create_run("0").info.run_id
    mlflow_private.end_run(client, run_id, "KILLED", 1234)
    info = client.get_run(run_id).info
    assert (info.status, info.end_time) == ("KILLED", 1234)
    assert mlflow_private.registry_uri(client) == store
    assert {"runs", "metrics"} <= mlflow_private.database_tables()
    assert mlflow_private.local_store_path(tmp_path.as_uri()) == tmp_path
    assert mlflow_private.local_artifact_path(tmp_path.as_uri()) == tmp_path
    assert mlflow_private.local_artifact_path("s3://bucket/key") is None
