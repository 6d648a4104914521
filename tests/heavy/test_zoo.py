"""rl-zoo3's own stacks of wrappers, from its command to a served model."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import mlflow
import numpy as np
import pytest
import requests
import yaml
from helpers import cli, free_port, last_command, service
from stable_baselines3 import PPO
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from proxy_audit import RecordTrueReward, gate, load

pytestmark = pytest.mark.heavy


def zoo_run(env, store, monkeypatch, **settings):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    Path("zoo.yml").write_text(yaml.safe_dump({env: settings}))
    options = ["--algo=ppo", f"--env={env}", "--conf-file=zoo.yml", "--seed=0", "--eval-freq=-1"]
    command = [sys.executable, "-m", "rl_zoo3.train", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "AuditWarning" not in done.stderr, done.stderr
    return load(next(Path("audits").iterdir()))


def cart_pole():
    return RecordTrueReward(gym.make("CartPole-v1"))


def test_a_normalised_stacked_run_is_served_from_a_fresh_venv(store, monkeypatch):
    audit = zoo_run(
        "CartPole-v1",
        store,
        monkeypatch,
        policy="MlpPolicy",
        n_envs=8,
        n_timesteps=60_000,
        n_steps=128,
        batch_size=256,
        normalize=True,
        frame_stack=3,
        learning_rate="lin_0.002",
        clip_range="lin_0.2",
        env_wrapper=["proxy_audit.RecordTrueReward"],
        callback=["proxy_audit.AuditCallback"],
    )
    decision = gate(audit.run_id, "pole", cart_pole)
    assert decision.passed, decision

    model = mlflow.artifacts.download_artifacts("models:/pole@champion", dst_path="model")
    subprocess.run([sys.executable, "-m", "venv", "fresh"], check=True)
    programs = Path("fresh/bin").resolve()
    install = [programs / "pip", "install", "-q", "--no-compile", "-r", f"{model}/requirements.txt"]
    subprocess.run(install, check=True)
    installed = subprocess.check_output([programs / "pip", "freeze"], text=True)
    assert "zoo" not in installed and "proxy" not in installed

    saved = Path("logs/ppo/CartPole-v1_1")
    trained = PPO.load(saved / "CartPole-v1.zip")
    inner = DummyVecEnv([cart_pole])
    normaliser = VecNormalize.load(saved / "CartPole-v1/vecnormalize.pkl", inner)
    normaliser.training = False
    env = VecFrameStack(normaliser, 3)
    url = f"http://127.0.0.1:{(port := free_port())}"
    serve = [
        programs / "mlflow",
        "models",
        "serve",
        "-m",
        model,
        f"-p{port}",
        "--env-manager=local",
    ]
    with service(serve, f"{url}/ping", Path(), {"PATH": f"{programs}:/bin", "PYTHONPATH": ""}):
        env.seed(0)
        obs = env.reset()
        starts = [True]
        seen = set()
        for _ in range(200):
            row = {
                "obs": normaliser.get_original_obs()[0].tolist(),
                "episode_start": bool(starts[0]),
            }
            answer = requests.post(f"{url}/invocations", json={"dataframe_records": [row]}).json()
            assert answer["predictions"] == trained.predict(obs, deterministic=True)[0].tolist()
            seen.update(answer["predictions"])
            obs, _, starts, _ = env.step(np.array(answer["predictions"]))
        example = Path(model, "serving_input_example.json").read_text()
        headers = {"Content-Type": "application/json"}
        assert requests.post(f"{url}/invocations", example, headers=headers).ok and seen == {0, 1}


def test_an_atari_run_is_gated_and_served(store, monkeypatch):
    import ale_py

    gym.register_envs(ale_py)
    name = "BreakoutNoFrameskip-v4"
    wrappers = [
        "proxy_audit.RecordTrueReward",
        "stable_baselines3.common.atari_wrappers.AtariWrapper",
    ]
    audit = zoo_run(
        name,
        store,
        monkeypatch,
        policy="CnnPolicy",
        n_envs=4,
        n_timesteps=2048,
        n_steps=128,
        n_epochs=1,
        frame_stack=4,
        learning_rate="lin_2.5e-4",
        env_wrapper=wrappers,
        callback=[{"proxy_audit.AuditCallback": {"deterministic": False}}],
    )

    def make():
        return AtariWrapper(RecordTrueReward(gym.make(name)))

    decision = gate(audit.run_id, "breakout", make, "best", minimum=-5, margin=5)
    assert decision.passed and "ignores its seed" not in str(decision), decision
    served = mlflow.pyfunc.load_model("models:/breakout@champion")
    frame = make().reset()[0]
    assert served.predict({"obs": frame, "episode_start": True}) in range(4)
    assert served.predict(np.concatenate([frame] * 4, -1)[None]).shape == (1,)


HURRY = """
import gymnasium as gym

class Hurry(gym.RewardWrapper):
    def __init__(self, env, cost):
        super().__init__(env)
        self.cost = cost

    def reward(self, reward):
        return reward - self.cost
"""


def test_a_run_with_no_audit_is_replayed_and_gated_in_the_env_that_it_had(store, monkeypatch):
    Path("hurry.py").write_text(HURRY)
    monkeypatch.syspath_prepend(".")
    wrappers = ["proxy_audit.RecordTrueReward", {"hurry.Hurry": {"cost": 1.1}}]
    settings = {"policy": "MlpPolicy", "n_envs": 8, "n_timesteps": 30_000, "n_steps": 128}
    settings |= {"normalize": True, "frame_stack": 2, "env_wrapper": wrappers}
    Path("zoo.yml").write_text(yaml.safe_dump({"CartPole-v1": settings}))
    options = "--algo=ppo --env=CartPole-v1 --conf-file=zoo.yml --seed=0 --save-freq=1000"
    command = [sys.executable, "-m", "rl_zoo3.train", *options.split(), "--eval-freq=5500"]
    subprocess.run(command, capture_output=True, check=True)

    result = cli("replay", "logs", "--env", "CartPole-v1", "--tracking-uri", store)
    assert result.exit_code == 1 and "no VecNormalize statistics of their own" in result.stdout
    gating = last_command(result.stdout)
    # This hack pays from the first step, so even the best checkpoint passes only on lenient terms.
    assert cli(*gating).exit_code == 1
    assert cli(*gating, "--minimum", 5, "--margin", 20).exit_code == 0
