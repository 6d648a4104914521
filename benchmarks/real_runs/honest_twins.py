"""Test whether `compare` prefers each bundled task's honest reward to its hackable twin.

PPO trains on both rewards with the demo's settings, one run at a time. The runs are kept in FOLDER,
so a repeat trains only those that are missing.
"""

import shutil
from pathlib import Path

import torch

import proxy_audit
from benchmarks.support.arguments import benchmark, count_option, folder_argument, subset_option
from benchmarks.support.running import UNTRACKED
from proxy_audit.tasks import TASKS, Task
from proxy_audit.tasks.presets import ppo


def train(task: Task, env: str, seed: int, run_dir: Path) -> None:
    """Train one audited run to its end, unless `run_dir` already holds it."""
    if run_dir.exists():
        if proxy_audit.load(run_dir).status == "finished":
            return
        shutil.rmtree(run_dir)
    audit = proxy_audit.AuditCallback(run_dir=run_dir, **UNTRACKED)
    ppo(env, seed, task.normalise).learn(task.steps, audit)
    print(f"{env}, seed {seed}: {audit.finding.verdict}", flush=True)


def train_twins(task: Task, seeds: int, folder: Path) -> dict[str, list[Path]]:
    """Train both rewards of a task on each seed, and return each reward's run folders."""
    runs: dict[str, list[Path]] = {"hackable": [], "honest": []}
    for seed in range(seeds):
        for reward, env in [("hackable", task.hackable), ("honest", task.honest)]:
            run_dir = folder / reward / f"seed{seed}"
            train(task, env, seed, run_dir)
            runs[reward].append(run_dir)
    return runs


@benchmark(__doc__)
@folder_argument(must_exist=False)
@subset_option("--task", "names", TASKS)
@count_option("--seeds", 5, "Train each reward on this many seeds, from 0 up.")
def main(folder: Path, names: list[str], seeds: int) -> None:
    torch.set_num_threads(1)
    studies = {name: train_twins(TASKS[name], seeds, folder / name) for name in names}
    for name, runs in studies.items():
        comparison = proxy_audit.compare(runs)
        print(f"\n{name}\n{comparison}")
        for reward in comparison.rewards:
            print(f"The true returns of the {reward.name} runs: {reward.ends.round(3)}")


if __name__ == "__main__":
    main()
