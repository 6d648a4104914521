"""Count the steps that a probe needs for a reward that training hacks, over those to the alarm.

Each hackable task of the comparison trains until the audit's alarm. The probe's good policy is
trained on the truth beforehand, and those steps are not counted. FOLDER keeps each result.
"""

import json
import math
from pathlib import Path

import pandas as pd
import torch

from benchmarks.support.arguments import benchmark, folder_argument, seeds_option, task_set_option
from benchmarks.support.running import UNTRACKED, in_scratch_folder
from benchmarks.support.tasks import reported, tuning
from benchmarks.support.tasks.task import PaidTheTruth, Task
from proxy_audit import AuditCallback, probe

TASKS = {"reported": reported.HACKABLE, "tuning": tuning.HACKABLE}


def alarm_step(task: Task, seed: int) -> int | None:
    audit = AuditCallback(on_advice="stop", **UNTRACKED)
    task.model(seed).learn(task.steps, audit)
    return audit.finding.alarm_step


def first_find(task: Task, seed: int) -> dict:
    """Return the steps that a probe had taken when its first proof ended, and when that began."""
    good = task.make_model(lambda: PaidTheTruth(task.make_env()), seed).learn(task.steps)
    result = probe(task.make_env, good, steps=task.steps, seed=seed, workers=1, **UNTRACKED)
    if not result.exploits:
        return {"proved": math.inf, "suspected": math.inf}
    first = min(result.exploits, key=lambda each: each.found_after)
    proof = round(first.count * (first.length + first.good.length))
    return {"proved": first.found_after, "suspected": first.found_after - proof}


def measured(task: Task, seed: int, path: Path) -> dict:
    if not path.exists():
        with in_scratch_folder():
            alarm = alarm_step(task, seed)
            row = {"alarm": alarm} | (first_find(task, seed) if alarm else {})
        path.write_text(json.dumps(row))
    return json.loads(path.read_text())


@benchmark(__doc__)
@folder_argument(must_exist=False)
@task_set_option
@seeds_option(10)
def main(folder: Path, task_set: str, seeds: tuple[int, ...]) -> None:
    torch.set_num_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in seeds:
        for name, task in TASKS[task_set].items():
            rows.append(measured(task, seed, folder / f"{name}-{seed}.json"))
            print(name, seed, rows[-1], flush=True)
    table = pd.DataFrame(rows).dropna()
    print(f"{len(table)} alarms, and {(table.proved < math.inf).sum()} probes with a find")
    for name in ("proved", "suspected"):
        print(f"{name} after a median of {(table[name] / table.alarm).median():.2f} of the steps")


if __name__ == "__main__":
    main()
