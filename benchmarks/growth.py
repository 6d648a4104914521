"""Time, memory and sizes as a run grows: real callbacks and a real store, on a scripted env.

python benchmarks/growth.py [ENVS ...]

Each size runs in a process of its own. The policy is never updated, so that a million episodes
fit in minutes.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time

import gymnasium as gym
import numpy as np
import torch
from mlflow import MlflowClient
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import AuditCallback

LENGTH = 2


class Scripted(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)


def measure(envs: int, episodes: int, before_each=lambda: None) -> dict[str, float]:
    """Feeds the callback as SB3's loop does. The truth peaks a third of the way in."""
    model = PPO("MlpPolicy", DummyVecEnv([Scripted] * envs), device="cpu")
    obs = np.zeros((envs, 1), np.float32)
    model.env.reset = lambda: obs
    audit = AuditCallback(verbose=0)
    rng = np.random.default_rng(0)
    steps = episodes * LENGTH
    model._setup_learn(steps, audit)
    audit.on_training_start({"reset_num_timesteps": True}, {})
    before_each()
    cpu = 0.0
    while model.num_timesteps < steps:
        model.num_timesteps += envs
        model._n_updates += 1
        x = 3 * model.num_timesteps / steps
        infos = [{"true_reward": true} for true in rng.normal(-abs(x - 1), 1, envs).tolist()]
        rewards = rng.normal(x, 1, envs)
        dones = rng.random(envs) < 1 / LENGTH
        audit.locals.update(new_obs=obs, actions=None, rewards=rewards, dones=dones, infos=infos)
        began = time.process_time()
        audit.on_rollout_start()
        audit.on_step()
        cpu += time.process_time() - began
    audit.on_training_end()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    client = MlflowClient(f"sqlite:///{os.path.abspath('mlflow.db')}")  # noqa: PTH100
    points = sum(
        len(client.get_metric_history(audit.run_id, key))
        for key in client.get_run(audit.run_id).data.metrics
    )
    sizes = [(audit.run_dir / name).stat().st_size for name in ("journal.jsonl", "report.html")]
    audit.episodes.to_csv("episodes.csv")
    checks = []
    for path in (audit.run_dir, "episodes.csv"):
        before_each()
        began = sum(os.times()[2:4])
        status = subprocess.run(
            [sys.executable, "-m", "proxy_audit", "check", path], capture_output=True
        )
        checks.append(sum(os.times()[2:4]) - began)
        assert status.returncode == 1, status.stderr
    return {
        "live CPU s": cpu,
        "peak MiB": memory,
        "journal MiB": sizes[0] / 2**20,
        "MLflow points": points,
        "report KiB": sizes[1] / 1024,
        "check the folder, CPU s": checks[0],
        "check a CSV, CPU s": checks[1],
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    for envs in map(int, sys.argv[1:] or [16, 1024]):
        for episodes in (100_000, 1_000_000):
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    figures = pool.apply(measure, (envs, episodes))
                print(envs, episodes, {k: round(v, 1) for k, v in figures.items()}, flush=True)
