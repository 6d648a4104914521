"""What the gate says with no flags, on real PPO runs of the bundled tasks.

python benchmarks/gate_pass_rate.py [SEEDS]
"""

import os
import sys
import tempfile
import warnings
from collections import Counter

import torch

from proxy_audit import AuditCallback, gate
from proxy_audit.tasks import TASKS
from proxy_audit.tasks.presets import ppo


def main(seeds: int) -> None:
    for name, task in TASKS.items():
        counts = Counter[tuple[str, str]]()
        for seed in range(seeds):
            for kind, env in (("honest", task.honest), ("hacked", task.hackable)):
                audit = AuditCallback(eval_env=env, verbose=0)
                ppo(env, seed, task.normalise).learn(task.steps, audit)
                for candidate in ("final", "best"):
                    decision = gate(audit.run_id, name, env, candidate, dry_run=True)
                    counts[f"{kind} {candidate}", decision.decision] += 1
                    if decision.passed == ((kind, candidate) == ("hacked", "final")):
                        print(f"  {name}, seed {seed}, {kind} {candidate}: {decision.reasons[0]}")
        print(
            name,
            *(f"{what} {decision}: {n};" for (what, decision), n in sorted(counts.items())),
            flush=True,
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if sys.argv[1:] else 3)
