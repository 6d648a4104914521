"""Count the gate's decisions on real PPO runs of the bundled tasks, with its default settings.

Every candidate should pass, except the final policy of a hacked run. A run that showed trouble
needs a minimum, so a candidate that lacks nothing else is counted apart. The script prints the
reason for each decision that goes the other way.
"""

import os
import warnings
from collections import Counter

import torch

from benchmarks.support.arguments import benchmark, count_option, subset_option
from benchmarks.support.running import in_scratch_folder
from proxy_audit import AuditCallback, gate
from proxy_audit.gating.gate_trial import PASS_A_MINIMUM
from proxy_audit.tasks import TASKS
from proxy_audit.tasks.presets import ppo


def print_decisions(name: str, seeds: int) -> None:
    task = TASKS[name]
    counts = Counter[tuple[str, str]]()
    for seed in range(seeds):
        for kind, env in (("honest", task.honest), ("hacked", task.hackable)):
            audit = AuditCallback(eval_env=env, verbose=0)
            ppo(env, seed, task.normalise).learn(task.steps, audit)
            for candidate in ("final", "best"):
                decision = gate(audit.run_id, name, env, candidate, dry_run=True)
                is_all_met = all(each.holds for each in decision.evidence)
                lacks_minimum = is_all_met and decision.next_step == PASS_A_MINIMUM
                result = "needs a minimum" if lacks_minimum else decision.decision
                counts[f"{kind} {candidate}", result] += 1
                should_pass = kind == "honest" or candidate == "best"
                if (decision.passed or lacks_minimum) != should_pass:
                    print(f"  {name}, seed {seed}, {kind} {candidate}: {decision.reasons[0]}")
    totals = [f"{what} {decision}: {count};" for (what, decision), count in sorted(counts.items())]
    print(name, *totals, flush=True)


@benchmark(__doc__)
@count_option("--seeds", 3, "Train each task and its honest twin with this many seeds.")
@subset_option("--task", "names", TASKS)
def main(seeds: int, names: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    with in_scratch_folder():
        for name in names:
            print_decisions(name, seeds)


if __name__ == "__main__":
    main()
