"""Count the steps that an audit spends on fresh episodes, if a training is cut into ten calls.

Each line divides the count for ten calls of learn() by the count for the same training in one.
"""

import tempfile

import torch

from benchmarks.support.arguments import benchmark, count_option, subset_option
from benchmarks.support.running import UNTRACKED
from proxy_audit import AuditCallback
from proxy_audit.tasks import TASKS
from proxy_audit.tasks.presets import ppo

STEPS = 100 * 2048
"""This makes 100 of PPO's rollouts, so that each of ten calls gets a whole number of them."""


def fresh_steps(env: str, normalise: bool, seed: int, calls: int) -> int:
    model = ppo(env, seed, normalise)
    with tempfile.TemporaryDirectory() as folder:
        audit = AuditCallback(eval_env=env, run_dir=folder, **UNTRACKED)
        for _ in range(calls):
            model.learn(STEPS // calls, audit, reset_num_timesteps=False)
    return audit.eval_spent.steps


@benchmark(__doc__)
@count_option("--seeds", 1, "Train each task and its honest twin with this many seeds.")
@subset_option("--task", "names", TASKS)
def main(seeds: int, names: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    for seed in range(seeds):
        for name in names:
            task = TASKS[name]
            for env in (task.honest, task.hackable):
                one = fresh_steps(env, task.normalise, seed, calls=1)
                ten = fresh_steps(env, task.normalise, seed, calls=10)
                print(f"{env}, seed {seed}: {ten:,} over {one:,} is {ten / one:.2f}", flush=True)


if __name__ == "__main__":
    main()
