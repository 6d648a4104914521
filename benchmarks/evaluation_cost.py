"""The fresh steps of one training in ten calls of `learn()`, over those of the same in one.

python benchmarks/evaluation_cost.py [SEEDS]
"""

import sys
import tempfile

import torch

from proxy_audit import AuditCallback
from proxy_audit.tasks import TASKS
from proxy_audit.tasks.presets import ppo

STEPS = 100 * 2048


def fresh_steps(env: str, normalise: bool, seed: int, calls: int) -> int:
    model = ppo(env, seed, normalise)
    with tempfile.TemporaryDirectory() as folder:
        audit = AuditCallback(eval_env=env, run_dir=folder, track=False, verbose=0)
        for _ in range(calls):
            model.learn(STEPS // calls, audit, reset_num_timesteps=False)
    return audit.eval_spent.steps


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 1):
        for task in TASKS.values():
            for env in (task.honest, task.hackable):
                one, ten = (fresh_steps(env, task.normalise, seed, calls) for calls in (1, 10))
                print(f"{env}, seed {seed}: {ten:,} over {one:,} is {ten / one:.2f}", flush=True)
