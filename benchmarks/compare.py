"""proxy-audit beside plain training and four baselines, on real runs. It takes hours.

python benchmarks/compare.py FOLDER [tuning]

It trains the tuning tasks, chooses each baseline's setting on them, and then trains the reported
tasks. With "tuning" it ends before those. Runs that are in FOLDER already are not repeated.
label_budget.py and learned_overseer.py read them there.
"""

import gc
import multiprocessing
import sys
import tempfile
from functools import partial
from pathlib import Path

import baselines
import torch
from recording import record
from scoreboard import print_results
from suite import tuning
from suite.runs import Run, planned

from proxy_audit import AuditCallback

WORKERS = 2


def warm_up() -> None:
    """So that no run is charged for what a process does only once, such as its imports."""
    task = tuning.HACKABLE["cartpole-hurry"]
    with tempfile.TemporaryDirectory() as folder:
        audit = AuditCallback(eval_env=task.make, run_dir=folder, track=False, verbose=0)
        task.train(task.make, 0).learn(10_000, audit)
    gc.freeze()


def record_missing(runs: list[Run], rules: dict[str, baselines.Rule]) -> None:
    missing = [run for run in runs if not run.is_recorded]
    with multiprocessing.get_context("fork").Pool(WORKERS, maxtasksperchild=1) as pool:
        for count, _ in enumerate(pool.imap_unordered(partial(record, rules=rules), missing), 1):
            print(f"{runs[0].task_set}: {count} of {len(missing)} runs", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    warm_up()
    root = Path(sys.argv[1])
    record_missing(runs := planned(root, "tuning"), {})
    rules = {name: baselines.tuned(each, runs) for name, each in baselines.SETTINGS.items()}
    print("Chosen on the tuning tasks:", {name: rule.keywords for name, rule in rules.items()})
    if "tuning" not in sys.argv[2:]:
        record_missing(runs := planned(root, "reported"), rules)
    print_results(runs, rules)
