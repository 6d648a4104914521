"""These tests load the odd files that SB3 writes, and pair checkpoints with their statistics."""

import base64
import json
import pickle
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from goal_envs import Reach
from helpers import Walk, small_model
from sb3_contrib import ARS
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from proxy_audit import AuditError, evaluate
from proxy_audit.adapters.sb3.checkpoints.discovery import find_checkpoints
from proxy_audit.adapters.sb3.checkpoints.importing import import_checkpoint
from proxy_audit.adapters.sb3.model_saver import load_model
from proxy_audit.adapters.sb3.portable.serving import ABOUT_FILE, PACKAGE_FORMAT, PyfuncPolicy


def imported(env, path="model.zip"):
    (checkpoint,), _ = find_checkpoints(path, None, None, 2)
    return import_checkpoint(checkpoint, 0, Path("snapshots").resolve(), env)


def assert_played_and_served_like(model):
    snapshot = imported(model.env)
    about = {"format": PACKAGE_FORMAT, "algorithm": snapshot.algorithm, "deterministic": True}
    served = shutil.copytree(snapshot.folder, Path("served"))
    (served / ABOUT_FILE).write_text(json.dumps(about | {"files": list(snapshot.sha256)}))
    obs = model.env.reset()
    expected = model.predict(obs, deterministic=True)[0]
    loaded = load_model(snapshot).model
    assert np.array_equal(loaded.predict(obs, deterministic=True)[0], expected)
    assert np.array_equal(PyfuncPolicy(served).predict(obs), expected)
    for ours, theirs in zip(loaded.policy.parameters(), model.policy.parameters(), strict=True):
        assert torch.equal(ours, theirs)


class WithBatchNorm(FlattenExtractor):
    def __init__(self, space):
        super().__init__(space)
        self.flatten = torch.nn.BatchNorm1d(2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: small_model("DQN", policy_kwargs={"features_extractor_class": WithBatchNorm}),
        lambda: ARS("MlpPolicy", Walk(), zero_policy=False, seed=0),
    ],
)
def test_a_model_saved_on_a_gpu_plays_on_the_cpu(make):
    model = make()
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        model.save("model")
    assert_played_and_served_like(model)


def spoil(attribute):
    """Make an attribute of model.zip name a class that this program lacks."""
    with zipfile.ZipFile("model.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    gone = {":serialized:": base64.b64encode(b"cjson\nGone\n.").decode()}
    members["data"] = json.dumps(json.loads(members["data"]) | {attribute: gone})
    with zipfile.ZipFile("model.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_an_attribute_that_sb3_skips_is_skipped_unless_the_policy_depends_on_it():
    model = small_model(policy_kwargs={"activation_fn": torch.nn.ReLU})
    model.save("model")
    spoil("lr_schedule")
    spoil("own_schedule")
    with pytest.warns(UserWarning, match="own_schedule"):
        assert_played_and_served_like(model)
    spoil("policy_kwargs")
    with pytest.raises(AuditError, match="Gone"):
        evaluate("model.zip", Walk, [0])


def test_a_stored_buffer_or_env_is_never_unpickled(recwarn):
    model = small_model("DQN")
    model.save("model")
    spoil("replay_buffer")
    spoil("env")
    assert_played_and_served_like(model)
    assert not recwarn


def test_a_compiled_network_plays():
    model = small_model()
    model.policy.mlp_extractor = torch.compile(model.policy.mlp_extractor, backend="eager")
    model.save("model")
    with torch.compiler.set_stance("force_eager"):
        assert_played_and_served_like(model)


@pytest.mark.filterwarnings("ignore:.*n_steps")
def test_a_her_model_plays_whatever_its_n_steps():
    settings = {"replay_buffer_class": HerReplayBuffer, "n_steps": 3}
    model = small_model("SAC", lambda: Reach({"distance": 1}), **settings)
    model.save("model")
    assert_played_and_served_like(model)


def normalisers(given):
    found, _ = find_checkpoints(given, None, None, 100)
    return [each.normaliser and each.normaliser.name for each in found]


def train(prefix, normalise, algorithm="DQN", folder=".", seed=0):
    saving = CheckpointCallback(16, folder, prefix, save_replay_buffer=True, save_vecnormalize=True)
    return small_model(algorithm, normalise=normalise, seed=seed).learn(96, saving)


def test_a_replay_buffer_is_neither_unpickled_nor_taken_for_statistics(monkeypatch):
    model = train("layernorm", normalise=False)
    model.save_replay_buffer("layernorm_48_steps.pkl")
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    found = normalisers(".")
    with pytest.raises(AuditError, match=r"VecNormalize.*layernorm_48_steps"):
        find_checkpoints(".", None, "layernorm_48_steps.pkl", 100)
    monkeypatch.undo()
    assert found == [None, None]


class OwnNormaliser(VecNormalize):
    pass


def test_statistics_are_found_under_any_name_and_a_cut_off_file_is_not_passed_over():
    model = small_model("DQN", vec=lambda makers: OwnNormaliser(DummyVecEnv(makers)))
    model.save("model")
    model.save_replay_buffer("buffer_norm.pkl")
    model.env.save("stats.pkl")
    assert normalisers("model") == ["stats.pkl"]
    Path("stats.pkl").unlink()
    Path("vec_normalize.pkl").touch()
    with pytest.raises(AuditError, match="vec_normalize"):
        evaluate("model.zip", Walk, [0])


def test_the_statistics_of_images_are_recognised():
    env = Walk()
    env.observation_space = gym.spaces.Box(0, 255, (3, 84, 84), np.uint8)
    VecNormalize(DummyVecEnv([lambda: env])).save("stats.pkl")
    small_model("DQN").save("model")
    assert normalisers("model") == ["stats.pkl"]


def test_two_trainings_in_one_folder_keep_their_own_statistics():
    train("raw", normalise=False)
    train("scaled", normalise=True).save("final")
    train("other", normalise=True, seed=1)
    Path("scaled_vecnormalize_48_steps.pkl").unlink()
    assert normalisers("raw_*") == [None, None]
    assert normalisers("scaled_*") == ["scaled_vecnormalize_96_steps.pkl"] * 2
    assert normalisers("final") == ["scaled_vecnormalize_96_steps.pkl"]
    assert normalisers(["raw_48_steps", "other_96_steps"])[0] is None


def test_statistics_left_by_an_earlier_training_are_not_used():
    train("run", normalise=True, algorithm="PPO")
    train("run", normalise=False, algorithm="PPO")
    assert normalisers(".") == [None, None]


@pytest.mark.parametrize("counts_from_0", [False, True])
def test_several_calls_of_learn_share_their_final_statistics(counts_from_0):
    model = small_model(normalise=True)
    for name in "ab":
        model.learn(192, reset_num_timesteps=counts_from_0).save(name)
    model.env.save("vecnormalize.pkl")
    assert normalisers(".") == ["vecnormalize.pkl"] * 2


def test_a_best_model_does_not_get_the_statistics_of_the_run_next_to_it():
    train("run", normalise=True, algorithm="PPO", folder="first")
    Path("second").mkdir()
    small_model(normalise=True).learn(96).save("second/best_model")
    with pytest.raises(AuditError, match=r"best_model.*--normaliser"):
        normalisers("second")


def test_statistics_go_by_whole_names_and_are_refused_if_they_fit_two_trainings():
    models = {name: small_model("DQN", normalise=True).learn(3) for name in ("seed1", "seed10")}
    for name, model in models.items():
        model.save(name)
    models["seed10"].env.save("seed10_vecnormalize.pkl")
    assert normalisers("seed1") == [None]
    assert normalisers("seed10") == ["seed10_vecnormalize.pkl"]
    Path("seed10_vecnormalize.pkl").rename("vecnormalize.pkl")
    with pytest.raises(AuditError, match=r"seed1\.zip.*seed10\.zip"):
        normalisers("seed1")
