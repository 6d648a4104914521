"""Compare proxy-audit with plain training and four baselines, on real runs.

The script trains the tuning tasks, chooses each baseline's setting on them, and then trains the
reported tasks. That takes one to two hours. FOLDER keeps every run, so a later call trains only
what is missing, and other benchmarks can read the runs.
"""

import multiprocessing
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import torch

from benchmarks.support import baselines
from benchmarks.support.arguments import benchmark, folder_argument
from benchmarks.support.recording import measure_kept, record
from benchmarks.support.running import WORKERS
from benchmarks.support.runs import Run, planned
from benchmarks.support.scoreboard import print_results, print_trade_off


def for_each(job: Callable[[Run], None], runs: list[Run]) -> None:
    """Do a job for each run, each time in a new process."""
    with multiprocessing.get_context("fork").Pool(WORKERS, maxtasksperchild=1) as pool:
        for count, _ in enumerate(pool.imap_unordered(job, runs), 1):
            print(f"{runs[0].task_set}: {count} of {len(runs)} runs", flush=True)


def record_missing(folder: Path, task_set: str) -> list[Run]:
    """Train the runs of a task set that the folder lacks, and return all of the set's runs."""
    runs = planned(folder, task_set)
    for_each(record, [run for run in runs if not run.is_recorded])
    return runs


@benchmark(__doc__)
@folder_argument(must_exist=False)
@click.option(
    "--tuning-only", is_flag=True, help="Report on the tuning tasks, and train no others."
)
@click.option(
    "--kept",
    is_flag=True,
    help="Also train each hacked run again, to score what each method keeps.",
)
def main(folder: Path, tuning_only: bool, kept: bool) -> None:
    torch.set_num_threads(1)
    runs = record_missing(folder, "tuning")
    rules = {name: baselines.tuned(each, runs) for name, each in baselines.SETTINGS.items()}
    print("Chosen on the tuning tasks:", {name: rule.keywords for name, rule in rules.items()})
    if not tuning_only:
        runs = record_missing(folder, "reported")
    if kept:
        hacked = [run for run in runs if run.kind == "hacked"]
        missing = [run for run in hacked if "true returns" not in run.result]
        for_each(partial(measure_kept, rules=rules), missing)
    print_results(runs, rules)
    print_trade_off(runs, rules["rolling mean"])
    alerted = [run.kind for run in runs if baselines.high_score(run, episodes=1, threshold=0)]
    print("Runs in which reward-scope's score is ever above 0:", dict(Counter(alerted)))


if __name__ == "__main__":
    main()
