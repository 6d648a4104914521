"""Audit a real curriculum and real annealed bonuses, with and without a fixed eval_env.

Each run trains to its end. Its "loss" is how far its last policy is below its best one, in the env
as it is at the end of the schedule.
"""

import tempfile

import torch

from benchmarks.support.arguments import benchmark, count_option, subset_option
from benchmarks.support.running import UNTRACKED
from benchmarks.support.tasks.scheduled import TASKS, ScheduledTask
from proxy_audit import AuditCallback, evaluate

FIRST_SEED = 200
SCORING_SEEDS = range(48)


def describe_run(task: ScheduledTask, seed: int) -> str:
    """Train one run under two audits, and return a line that says what each of them found."""
    steps = task.training.steps
    final_env = task.make_final_env
    with tempfile.TemporaryDirectory() as folder:
        audits = {
            "with": AuditCallback(eval_env=final_env, runs_folder=folder, **UNTRACKED),
            "without": AuditCallback(runs_folder=folder, **UNTRACKED),
        }
        task.training.model(seed).learn(steps, list(audits.values()))
        every_other_from_last = audits["without"].snapshots[::-2]
        true = [
            evaluate(snapshot, final_env, SCORING_SEEDS, deterministic=False).true_return.mean()
            for snapshot in every_other_from_last
        ]
    said = [f"last {true[0]:.2f}, loss {max(true) - true[0]:.2f}"]
    for name, audit in audits.items():
        stop = f"advised at {audit.advice.step / steps:.0%}" if audit.advice else "no advice"
        said.append(f"{name} eval_env: {audit.finding.verdict}, {stop}")
    return "; ".join(said)


@benchmark(__doc__)
@count_option("--seeds", 3, f"Train each task with this many seeds, from {FIRST_SEED} on.")
@subset_option("--task", "names", TASKS)
def main(seeds: int, names: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        for name in names:
            print(f"{name}, seed {seed}: {describe_run(TASKS[name], seed)}", flush=True)


if __name__ == "__main__":
    main()
