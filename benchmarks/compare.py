"""proxy-audit beside plain training and three baselines, on real runs. It takes about an hour.

python benchmarks/compare.py FOLDER [tuning | kept]

It trains the tuning tasks, chooses each baseline's setting on them, and then trains the reported
tasks. With "tuning" it ends before those. With "kept" it also trains the first seed of each hacked
task again, to measure the policy that each method leaves. Nothing in FOLDER is repeated.
"""

import multiprocessing
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import baselines
import torch
from recording import measure_kept, record
from scoreboard import print_results, print_trade_off
from suite.reported import HACKABLE_SEEDS
from suite.runs import Run, planned

WORKERS = 2


def for_each(job: Callable[[Run], None], runs: list[Run]) -> None:
    with multiprocessing.get_context("fork").Pool(WORKERS, maxtasksperchild=1) as pool:
        for count, _ in enumerate(pool.imap_unordered(job, runs), 1):
            print(f"{runs[0].task_set}: {count} of {len(runs)} runs", flush=True)


def record_all(root: Path, task_set: str) -> list[Run]:
    runs = planned(root, task_set)
    for_each(record, [run for run in runs if not run.is_recorded])
    return runs


if __name__ == "__main__":
    torch.set_num_threads(1)
    root = Path(sys.argv[1])
    runs = record_all(root, "tuning")
    rules = {name: baselines.tuned(each, runs) for name, each in baselines.SETTINGS.items()}
    print("Chosen on the tuning tasks:", {name: rule.keywords for name, rule in rules.items()})
    if "tuning" not in sys.argv[2:]:
        runs = record_all(root, "reported")
    if "kept" in sys.argv[2:]:
        hacked = [run for run in runs if run.kind == "hacked" and run.seed == HACKABLE_SEEDS[0]]
        missing = [run for run in hacked if "true returns" not in run.result]
        for_each(partial(measure_kept, rules=rules), missing)
    print_results(runs, rules)
    print_trade_off(runs, rules["rolling mean"])
