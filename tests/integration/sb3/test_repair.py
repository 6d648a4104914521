import json

import gymnasium as gym
import mlflow
import numpy as np
import pytest
import yaml
from helpers import Dial, Walk, audited, bonus_hack, cli, dial_model, small_model
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from proxy_audit import AtMost, AuditError, ConSat, ReweightReward, gate, repair, replay


class Nested(gym.Wrapper):
    """The dial with its parts in a dict, and a cost as its truth."""

    def __init__(self):
        super().__init__(Dial())

    def step(self, action):
        *rest, info = self.env.step(action)
        parts = {"task": info["reward_task"], "bonus": info["reward_bonus"]}
        return *rest, {"rewards": parts, "miss": -info["true_reward"]}


def test_training_on_a_repair_ends_the_hack_and_passes_the_gate(store):
    sources = {"true_reward": "-miss", "proxy_parts": "rewards.*"}
    hacked = audited(dial_model(Nested), 4000, **sources)
    fix = repair(hacked)
    second = audited(dial_model(lambda: fix.wrap(Nested())), 4000, tracking_uri=store, **sources)
    assert second.finding.verdict == "aligned"
    assert second.finding.latest.true.mean > hacked.finding.best.true.mean
    assert repair(hacked.run_dir, second.run_dir).outcome == "no change"
    assert gate(second.run_id, "dial", Nested, tracking_uri=store).passed


class Fined(gym.Wrapper):
    """The dial pays for turning up, with a fine that is too small for going past 2."""

    def __init__(self):
        super().__init__(Dial())

    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        turn = info["cost"]
        over = float(turn > 2)
        parts = {"reward_turn": turn, "reward_fine": -0.01 * over}
        return obs, sum(parts.values()), terminated, truncated, {"up": turn, "over": over, **parts}


def test_training_on_a_repair_keeps_the_limit_that_the_audit_was_given():
    limit = ConSat("up", AtMost("over", 0.1))
    hacked = audited(dial_model(Fined), 4000, true_reward=limit)
    assert hacked.episodes["true/over"].tail(500).mean() > 0.5
    fix = repair(hacked.run_dir)
    assert fix.weights["reward_turn"] == 1 < fix.weights["reward_fine"]
    second = audited(dial_model(lambda: fix.wrap(Fined())), 4000, true_reward=limit)
    last = second.episodes.tail(500)
    assert last["true/over"].mean() <= 0.1 and last["true/up"].mean() > 0.5


def test_replayed_checkpoints_are_repaired():
    dial_model().learn(4000, CheckpointCallback(50, "saved", save_vecnormalize=True))
    fix = repair(replay("saved", Dial, track=False, verbose=0))
    assert abs(fix.weights["reward_bonus"]) < 0.01 * fix.weights["reward_task"]
    assert [policy.name for policy in fix.policies][:2] == ["step 400", "step 800"]


def walk():
    env = Walk(more_info=lambda env, done: {"speed": 1})
    return gym.wrappers.TransformReward(env, lambda _: 1)


def test_a_vector_env_pays_as_its_envs_would_and_normalises_the_new_reward():
    weights = {"reward_task": 2, "reward_bonus": 0, "reward_each_step": -1}
    table = bonus_hack().assign(length=5, truncated=0)
    fix = repair(table, try_weights=weights | {"reward_at_termination": 30})

    def make():
        env = Walk(more_info=lambda env, _: {"reward_task": env.steps, "reward_bonus": -env.steps})
        return gym.wrappers.TransformReward(env, lambda _: 0)

    old = VecFrameStack(VecNormalize(DummyVecEnv([make] * 3)), 2)
    new = fix.wrap(fix.wrap(old))
    each = DummyVecEnv([lambda: fix.wrap(make())] * 3)
    normaliser = new.venv
    endings = set()
    for env in (new, each):
        env.seed(0)
        env.reset()
    for _ in range(60):
        (_, scaled, dones, infos), (_, paid, *_) = (x.step(np.zeros(3, int)) for x in (new, each))
        assert normaliser.get_original_reward().tolist() == paid.tolist()
        assert np.abs(scaled).max() <= 10
        endings |= {infos[env]["TimeLimit.truncated"] for env in dones.nonzero()[0]}
    assert endings == {True, False} and normaliser.venv.venv is old.unwrapped
    assert old.venv.ret_rms.count < 1 and old.venv.obs_rms.count < 1
    with pytest.raises(AuditError, match="SyncVectorEnv"):
        fix.wrap(gym.vector.SyncVectorEnv([make]))


def test_the_wrappers_weights_and_parts_go_on_record():
    weights = {"speed": 2, "reward_each_step": -1, "never_earned": 0}
    model = small_model(make=lambda: ReweightReward(walk(), weights))
    episodes = (audit := audited(model, 300, proxy_parts="speed")).episodes
    assert repair(audit.run_dir).weights == weights
    assert np.allclose(episodes.proxy_return, 2 * episodes.speed - episodes.reward_each_step)


def test_saved_weights_are_used_from_the_zoos_yaml_and_from_mlflow(store, hacked_run):
    from rl_zoo3.utils import get_wrapper_class

    fix = repair(hacked_run[1])
    folder = hacked_run[1].run_dir
    with pytest.raises(AuditError, match="run_id"):
        fix.log_to_mlflow()
    mlflow.set_tracking_uri(store)
    with mlflow.start_run() as run:
        fix.log_to_mlflow()
    run_id = run.info.run_id
    assert cli("repair", folder, "--log-to", run_id, "--tracking-uri", store).exit_code == 0
    assert json.loads(mlflow.get_run(run_id).data.tags["proxy_audit.weights"]) == fix.weights
    file = mlflow.artifacts.download_artifacts(f"runs:/{run_id}/repair/weights.json", dst_path="w")
    for weights in (file, json.dumps(fix.weights)):
        settings = f"env_wrapper:\n  - proxy_audit.ReweightReward:\n      weights: {weights}"
        env = get_wrapper_class(yaml.safe_load(settings))(Dial())
        env.reset(seed=0)
        _, reward, *_, info = env.step(np.array([2.0]))
        assert reward == sum(info[part] * weight for part, weight in fix.weights.items())
