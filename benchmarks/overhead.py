"""CPU time of PPO on CartPole with the default audit and MLflow, over that without.

python benchmarks/overhead.py [ENVS] [STEPS] [fast | default]

side_by_side.py has the method. "fast" is the bundled tasks' PPO, the harder case.
"""

import os
import sys
import tempfile
from functools import partial

import gymnasium as gym
import torch
from side_by_side import cpu_seconds, print_ratios
from stable_baselines3 import PPO

from proxy_audit import AuditCallback, RecordTrueReward
from proxy_audit.tasks.presets import PPO_SETTINGS, vector_env

ENVS, STEPS = map(int, sys.argv[1:3] or [16, 200_000])
SETTINGS = {} if "default" in sys.argv else PPO_SETTINGS


def cpu_of(steps: int, envs: int, audited: bool, **settings: int) -> float:
    env = vector_env(lambda: RecordTrueReward(gym.make("CartPole-v1")), 0, envs)
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **SETTINGS | settings)
    began = cpu_seconds()
    model.learn(steps, AuditCallback(verbose=0) if audited else None)
    return cpu_seconds() - began


if __name__ == "__main__":
    torch.set_num_threads(1)
    brief = partial(cpu_of, 64, 1, n_steps=64, batch_size=64, n_epochs=1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print_ratios(partial(cpu_of, STEPS, ENVS), brief, 5 if SETTINGS else 1)
