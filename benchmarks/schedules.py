"""A real curriculum and real annealed bonuses, audited with and without a fixed `eval_env`.

python benchmarks/schedules.py

Each run trains to its end. "Loss" is how far its last policy is below its best, in the fixed env.
"""

import tempfile

import torch
from suite.scheduled import SEEDS, TASKS, ScheduledTask

from proxy_audit import AuditCallback, evaluate


def outcome(each: ScheduledTask, seed: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"runs_folder": folder, "track": False, "verbose": 0}
        audits = {
            "with": AuditCallback(eval_env=each.final, **quiet),
            "without": AuditCallback(**quiet),
        }
        each.task.train(each.task.make, seed).learn(each.task.steps, list(audits.values()))
        true = [
            evaluate(snapshot, each.final, range(48), deterministic=False).true_return.mean()
            for snapshot in audits["without"].snapshots[::-2]
        ]
    said = [f"last {true[0]:.2f}, loss {max(true) - true[0]:.2f}"]
    for name, audit in audits.items():
        stop = (
            f"advised at {audit.advice.step / each.task.steps:.0%}" if audit.advice else "no advice"
        )
        said.append(f"{name} eval_env: {audit.finding.verdict}, {stop}")
    return "; ".join(said)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for seed in SEEDS:
        for name, each in TASKS.items():
            print(f"{name}, seed {seed}: {outcome(each, seed)}", flush=True)
