"""CPU time of PPO on CartPole with the default audit and MLflow, over that without.

python benchmarks/overhead.py [ENVS] [STEPS] [fast | default]

Whole runs differ by more than the effect on a shared machine. So the two runs are processes that
share one core at the same time, and both meet the same conditions. They take twice as long by the
clock, so the audit's timers are slowed by half, to do the work that they would do in a run alone.
Each counts its threads and children. "fast" is the bundled tasks' PPO, the harder case.
"""

import gc
import multiprocessing
import os
import statistics
import sys
import tempfile

import gymnasium as gym
import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
import torch
from stable_baselines3 import PPO

from proxy_audit import AuditCallback, RecordTrueReward
from proxy_audit.core import auditor, publishing
from proxy_audit.integrations.mlflow import background
from proxy_audit.integrations.sb3.presets import PPO_SETTINGS, vector_env

ENVS, STEPS = map(int, sys.argv[1:3] or [16, 200_000])
SETTINGS = {} if "default" in sys.argv else PPO_SETTINGS
REPEATS = 5 if SETTINGS else 1


def cpu_of(steps: int, audited: bool, envs: int = ENVS, **settings: int) -> float:
    env = vector_env(lambda: RecordTrueReward(gym.make("CartPole-v1")), 0, envs)
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **SETTINGS | settings)
    began = sum(os.times()[:4])
    model.learn(steps, AuditCallback(verbose=0) if audited else None)
    return sum(os.times()[:4]) - began


def fixed_cost() -> float:
    tiny = {"n_steps": 64, "batch_size": 64, "n_epochs": 1}
    return cpu_of(64, True, 1, **tiny) - cpu_of(64, False, 1, **tiny)


def warm_cpu_of(steps: int, audited: bool) -> float:
    fixed_cost()  # a forked process pays for each page that it first touches
    gc.collect()
    return cpu_of(steps, audited)


def main() -> None:
    torch.set_num_threads(1)
    cpu_of(1, False, 4)
    print(f"opening and closing, with a store to create: {fixed_cost():.2f} s")
    fixed = statistics.median(fixed_cost() for _ in range(5))
    print(f"opening and closing, store in place: {fixed:.2f} s", flush=True)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    auditor.POLL_SECONDS *= 2
    publishing.REPORT_SECONDS *= 2
    background.PUSH_SECONDS *= 2
    ratios = []
    for _ in range(REPEATS):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            plain, audited = pool.starmap(warm_cpu_of, [(STEPS, False), (STEPS, True)], 1)
        ratios.append((audited - fixed) / plain)
        print(f"{plain:.2f} s without, {audited:.2f} s with: {ratios[-1]:.3f}", flush=True)
    print(f"median, less the fixed cost: {statistics.median(ratios):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
