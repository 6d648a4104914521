"""A promoted model acts as the trained one did, wherever and however it is called."""

import importlib
import json
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import mlflow
import numpy as np
import pandas as pd
import pytest
from helpers import Walk, audited, python, small_model
from mlflow.pyfunc.scoring_server import invocations
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from proxy_audit import AuditError, AuditWarning, evaluate, gate


@pytest.fixture
def promote(store):
    mlflow.set_tracking_uri(store)

    def promote(model, gate_env, steps=300, **options):
        audit = audited(model, steps, track=True, **options)
        decision = gate(audit.run_id, "m", gate_env, minimum=-1000, margin=1000)
        assert decision.passed, decision
        return mlflow.pyfunc.load_model("models:/m@champion")

    return promote


def post(served, body, kind="application/json"):
    """Through the handler of `mlflow models serve`."""
    data = body if isinstance(body, str) else json.dumps(body)
    response = invocations(data, kind, served, served.metadata.get_input_schema()).response
    return json.loads(response)["predictions"]


def ppo(env, policy="MlpPolicy", **policy_kwargs):
    return PPO(
        policy,
        env,
        n_steps=32,
        batch_size=32,
        n_epochs=1,
        seed=0,
        policy_kwargs={"net_arch": [8]} | policy_kwargs,
    )


def test_it_has_a_signature_and_an_example_and_takes_every_usual_form(promote):
    model = small_model(make=lambda: Walk(continuous=True), normalise=True)
    served = promote(model, lambda: Walk(continuous=True))
    rows = [[1, 0.5], [9, 2]]
    obs = model.get_vec_normalize_env().normalize_obs(np.float32(rows))
    expected = model.predict(obs, deterministic=True)[0]
    signature = served.metadata.signature
    assert (signature.inputs.inputs[0].shape, signature.outputs.inputs[0].shape) == (
        (-1, 2),
        (-1, 1),
    )
    assert served.predict(served.input_example).shape == (1, 1)
    for body in (
        {"inputs": rows},
        {"instances": rows},
        {"inputs": {"obs": rows}},
        {"inputs": [{"obs": row} for row in rows]},
        {"instances": [{"obs": row} for row in rows]},
        {"dataframe_split": {"columns": ["a", "b"], "data": rows}},
        {"dataframe_split": {"columns": ["obs"], "data": [[row] for row in rows]}},
        {"dataframe_records": [{"obs": row} for row in rows]},
        {"dataframe_records": [{"obs": row, "episode_start": True} for row in rows]},
        {"inputs": {"obs": rows, "episode_start": [True, True]}},
    ):
        np.testing.assert_allclose(post(served, body), expected, 1e-4, err_msg=str(body))
    np.testing.assert_allclose(post(served, {"inputs": rows[0]}), expected[0], 1e-4)
    np.testing.assert_allclose(served.predict(pd.DataFrame(rows)), expected, 1e-4)
    with pytest.raises(Exception, match="shape"):
        served.predict([1, 2, 3])


def test_a_discrete_observation_is_served(promote):
    def lake():
        return gym.make("ProxyAudit/FrozenLakeHonest-v0")

    served = promote(model := small_model(make=lake), lake, 600)
    expected = model.predict(np.arange(3), deterministic=True)[0].tolist()
    for body in ({"inputs": [0, 1, 2]}, {"dataframe_records": [{"obs": n} for n in range(3)]}):
        assert post(served, body) == expected
    assert served.predict(2) == expected[2]


OWN_CODE = """
import threading
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from own_layers import squash
{more}

def decay(left):
    return 0.01 * left

class Extractor(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)
        self.layer = torch.nn.Linear(2, 3)

    def forward(self, obs):
        with {guard}:
            return squash(self.layer(obs))
"""


@pytest.mark.parametrize("picklable", [True, False])
def test_it_needs_neither_proxy_audit_nor_the_users_modules(promote, monkeypatch, picklable):
    Path("code").mkdir()
    lock = (
        {"more": "", "guard": "torch.enable_grad()"}
        if picklable
        else {"more": "LOCK = threading.Lock()", "guard": "LOCK"}
    )
    Path("code/own_code.py").write_text(OWN_CODE.format(**lock))
    Path("code/own_layers.py").write_text(
        "from scipy import special\ndef squash(x):\n    return x * special.expit(1).item()\n"
    )
    monkeypatch.syspath_prepend(Path("code").resolve())
    own = importlib.import_module("own_code")
    policy = {"features_extractor_class": own.Extractor}
    model = small_model(
        make=lambda: Walk(continuous=True), learning_rate=own.decay, policy_kwargs=policy
    )
    with nullcontext() if picklable else pytest.warns(AuditWarning, match="policy_kwargs"):
        promote(model, lambda: Walk(continuous=True))
    folder = Path(mlflow.artifacts.download_artifacts("models:/m@champion", dst_path="model"))
    shutil.rmtree("code")
    del sys.modules["own_code"], sys.modules["own_layers"]
    code = """
        import sys
        sys.modules["proxy_audit"] = None
        import mlflow
        print(mlflow.pyfunc.load_model(sys.argv[1]).predict([1, 2])[0])
    """
    action = float(python(code, folder, stdout=-1).communicate()[0])
    assert action == pytest.approx(model.predict(np.float32([1, 2]), deterministic=True)[0][0])
    assert "scipy==" in (folder / "requirements.txt").read_text()


def test_code_of_the_main_script_that_cannot_be_stored_stops_the_promotion(store):
    code = """
        import sys, threading
        from chores import *
        from helpers import audited
        from proxy_audit import AuditError, gate
        LOCK = threading.Lock()
        class Mine(Planned):
            def train(self):
                with LOCK:
                    super().train()
        audit = audited(planned(GOOD, cls=Mine), 1200, tracking_uri=sys.argv[1])
        try:
            gate(audit.run_id, "m", Chores, tracking_uri=sys.argv[1])
        except AuditError:
            sys.exit(7)
    """
    assert python(code, store).wait() == 7
    assert not mlflow.MlflowClient(store, store).search_registered_models()


def test_a_misspelt_mask_is_not_ignored(promote):
    with pytest.raises(ValueError, match="action_masks"):
        promote(small_model("MaskablePPO"), Walk).predict({"obs": [1, 2], "mask": [1, 0, 0]})


class Screen(Walk):
    def __init__(self):
        super().__init__(continuous=True)
        self.observation_space = gym.spaces.Box(0, 255, (36, 36, 1), np.uint8)

    def _obs(self):
        return self.np_random.integers(0, 255, (36, 36, 1), np.uint8)


def walk():
    return Walk(continuous=True)


STACKS = {
    "frames outside the normaliser": (walk, lambda env: VecFrameStack(VecNormalize(env), 3)),
    "frames inside the normaliser": (walk, lambda env: VecNormalize(VecFrameStack(env, 3))),
    "a monitor outside both": (walk, lambda env: VecMonitor(VecFrameStack(VecNormalize(env), 2))),
    "images": (Screen, lambda env: VecTransposeImage(VecFrameStack(env, 2))),
}


@pytest.mark.parametrize("stack", STACKS)
def test_training_wrappers_are_repeated_in_play_and_in_serving(promote, stack):
    make, wrap = STACKS[stack]
    model = ppo(
        env := wrap(inner := DummyVecEnv([make] * 2)),
        "CnnPolicy" if make is Screen else "MlpPolicy",
    )
    frames = 3 if "frames" in stack else 2
    served = promote(
        model, make, eval_env=VecFrameStack(DummyVecEnv([make] * 4), frames), eval_episodes=64
    )
    if normaliser := model.get_vec_normalize_env():
        normaliser.training = False
    obs = env.reset()
    starts = np.ones(2, bool)
    for _ in range(30):
        actions = model.predict(obs, deterministic=True)[0]
        frame = inner.buf_obs[None].copy()
        np.testing.assert_allclose(
            served.predict({"obs": frame, "episode_start": starts}), actions, atol=1e-6
        )
        obs, _, starts, _ = env.step(actions)
    if make is walk:
        first = np.zeros((2, 2 * frames), np.float32)
        obs = env.reset()
        first[:, -2:] = inner.buf_obs[None]
        np.testing.assert_allclose(
            served.predict(first), model.predict(obs, deterministic=True)[0], atol=1e-6
        )


def test_a_wrapper_that_serving_cannot_repeat_is_refused(promote):
    class Halved(VecEnvWrapper):
        def reset(self):
            return self.venv.reset() / 2

        def step_wait(self):
            obs, *rest = self.venv.step_wait()
            return obs / 2, *rest

    def stack():
        return Halved(VecNormalize(DummyVecEnv([walk] * 2)))

    with pytest.raises(AuditError, match="Halved"):
        promote(ppo(stack()), stack())


class FiveLives(Walk):
    """Later lives last longer."""

    def __init__(self):
        super().__init__()
        self.ale = SimpleNamespace(lives=lambda: 5 - int(self.steps**0.5))

    def step(self, action):
        self.steps += 1
        return self._obs(), 0.0, self.steps >= 25, False, {"true_reward": self.np_random.random()}


def test_a_seed_starts_a_new_game_under_episodic_life():
    def make():
        return EpisodicLifeEnv(FiveLives())

    snapshot = audited(small_model(make=make), 100).snapshots[-1]
    env = make()
    assert len({evaluate(snapshot, env, [7]).true_return[0] for _ in range(3)}) == 1
    later = evaluate(snapshot, make, range(32))[16:].reset_index(drop=True)
    pd.testing.assert_frame_equal(later, evaluate(snapshot, make, range(16, 32)))
