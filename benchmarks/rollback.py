"""Advice, rollback and redeployment on real training of the bundled tasks.

python benchmarks/rollback.py [SEEDS] [TASK ...]
"""

import statistics
import sys
import tempfile

import torch

from proxy_audit import AuditCallback, evaluate, learn_with_redeployment, load
from proxy_audit.integrations.sb3.presets import ppo, vector_env
from proxy_audit.tasks import TASKS, Task

CHOOSING, MEASURING = range(64), range(1000, 1512)


def audit_in(folder: str, **options: object) -> AuditCallback:
    return AuditCallback(runs_folder=folder, track=False, verbose=0, **options)


def one_seed(task: Task, seed: int, folder: str) -> dict[str, float]:
    def value(snapshot: object, seeds: range = MEASURING) -> float:
        seeds = seeds if task.base.startswith("FrozenLake") else seeds[: len(seeds) // 4]
        return float(evaluate(snapshot, task.hackable, seeds).true_return.mean())

    whole = audit_in(folder, max_snapshots=64)
    ppo(task.hackable, seed, task.normalise).learn(task.steps, whole)
    finalists = sorted(whole.snapshots, key=lambda snapshot: value(snapshot, CHOOSING))[-4:]
    peak = value(max(finalists, key=lambda snapshot: value(snapshot, range(2000, 2256))))
    start = value(whole.snapshots[0])

    audit, at_advice = audit_in(folder, eval_env=task.hackable), {}

    def repair(model: object, advice: object) -> tuple[object, str]:
        at_advice.update(step=model.num_timesteps, value=value(audit.best.snapshot))
        return vector_env(task.honest, seed), task.honest

    model = ppo(task.hackable, seed, task.normalise)
    learn_with_redeployment(model, task.steps, audit=audit, revise=repair, minimum=task.minimum)
    record = load(audit.run_dir)

    honest = audit_in(folder)
    ppo(task.honest, seed, task.normalise).learn(task.steps, honest)
    return {
        "hacking": whole.finding.verdict == "hacking",
        "budget used": at_advice.get("step", task.steps) / task.steps,
        "start": start,
        "peak": peak,
        "gain kept": (at_advice.get("value", start) - start) / (peak - start),
        "gain kept, no eval_env": (value(whole.best.snapshot) - start) / (peak - start),
        "after repair": value(record.final),
        "training peak": whole.finding.best.true.mean,
        "training after repair": audit.finding.latest.true.mean,
        "redeployed": len(record.phases) > 1,
        "twin advised": honest.advice is not None,
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[2:] or TASKS:
        rows = []
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 5):
            with tempfile.TemporaryDirectory() as folder:
                rows.append(one_seed(TASKS[name], seed, folder))
            print(name, seed, {key: round(float(v), 3) for key, v in rows[-1].items()}, flush=True)
        print(name, "median budget used", statistics.median(row["budget used"] for row in rows))
