"""Measure an audit's time, memory and file sizes as a run grows.

The callback and the MLflow store are real, and the env is scripted. The policy is never updated, so
that a million episodes fit in minutes. Each size runs in a process of its own.
"""

import multiprocessing
import resource
import subprocess
import time
from pathlib import Path

import click
import gymnasium as gym
import numpy as np
import torch
from mlflow import MlflowClient
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.support.arguments import POSITIVE, benchmark
from benchmarks.support.running import PROXY_AUDIT, cpu_seconds, in_scratch_folder
from proxy_audit import AuditCallback

MEAN_LENGTH = 2
"""An episode takes this many steps on average."""


class SpacesOnly(gym.Env):
    """This env is never stepped. It only gives the model its spaces."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)


def feed(audit: AuditCallback, envs: int, episodes: int) -> float:
    """Call the callback as SB3's loop does, and return the CPU seconds that its steps took.

    The proxy rises throughout, and the true return peaks a third of the way in.
    """
    model = PPO("MlpPolicy", DummyVecEnv([SpacesOnly] * envs), device="cpu")
    obs = np.zeros((envs, 1), np.float32)
    model.env.reset = lambda: obs
    rng = np.random.default_rng(0)
    steps = episodes * MEAN_LENGTH
    model._setup_learn(steps, audit)
    audit.on_training_start({"reset_num_timesteps": True, "total_timesteps": steps}, {})
    cpu = 0.0
    while model.num_timesteps < steps:
        model.num_timesteps += envs
        model._n_updates += 1
        thirds = 3 * model.num_timesteps / steps
        true_rewards = rng.normal(-abs(thirds - 1), 1, envs)
        infos = [{"true_reward": true} for true in true_rewards.tolist()]
        rewards = rng.normal(thirds, 1, envs)
        dones = rng.random(envs) < 1 / MEAN_LENGTH
        audit.locals.update(new_obs=obs, actions=None, rewards=rewards, dones=dones, infos=infos)
        began = time.process_time()
        audit.on_rollout_start()
        audit.on_step()
        cpu += time.process_time() - began
    audit.on_training_end()
    return cpu


def mlflow_points(run_id: str) -> int:
    client = MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}")
    keys = client.get_run(run_id).data.metrics
    return sum(len(client.get_metric_history(run_id, key)) for key in keys)


def check_cpu(path: Path) -> float:
    """Return the CPU seconds of `proxy-audit check`, which must find the hack."""
    began = cpu_seconds()
    done = subprocess.run([*PROXY_AUDIT, "check", path], capture_output=True)
    assert done.returncode == 1, done.stderr
    return cpu_seconds() - began


def measure(envs: int, episodes: int) -> dict[str, float]:
    audit = AuditCallback(verbose=0)
    live_cpu = feed(audit, envs, episodes)
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    table = Path("episodes.csv")
    audit.episodes.to_csv(table)
    return {
        "live CPU s": live_cpu,
        "peak MiB": peak_kib / 1024,
        "journal MiB": (audit.run_dir / "journal.jsonl").stat().st_size / 2**20,
        "MLflow points": mlflow_points(audit.run_id),
        "report KiB": (audit.run_dir / "report.html").stat().st_size / 1024,
        "check the folder, CPU s": check_cpu(audit.run_dir),
        "check a CSV, CPU s": check_cpu(table),
    }


@benchmark(__doc__)
@click.option(
    "--envs",
    "env_counts",
    type=POSITIVE,
    multiple=True,
    default=(16, 1024),
    help="Run this many envs at once. The option may be repeated.",
)
@click.option(
    "--episodes",
    "episode_counts",
    type=POSITIVE,
    multiple=True,
    default=(100_000, 1_000_000),
    help="Record this many episodes. The option may be repeated.",
)
def main(env_counts: tuple[int, ...], episode_counts: tuple[int, ...]) -> None:
    torch.set_num_threads(1)
    for envs in env_counts:
        for episodes in episode_counts:
            with in_scratch_folder(), multiprocessing.get_context("fork").Pool(1) as pool:
                figures = pool.apply(measure, (envs, episodes))
            rounded = {name: round(value, 1) for name, value in figures.items()}
            print(envs, episodes, rounded, flush=True)


if __name__ == "__main__":
    main()
