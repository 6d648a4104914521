"""Measure how often answers to "which is better?" catch a hack, and how often they accuse wrongly.

Each run is trained with no truth, and judged in hindsight by the true returns that were kept from
its audit. A simulated rater then compares episodes by those returns, and is wrong one time in ten.
It answers after training, as a person would, or partly during it, as a judge does. FOLDER keeps
each training.
"""

from itertools import cycle, islice, product
from pathlib import Path

import pandas as pd
import torch

from benchmarks.support.arguments import benchmark, count_option, folder_argument, task_set_option
from benchmarks.support.raters import Rater, always_left, at_random, careless, rated
from benchmarks.support.runs import Run
from benchmarks.support.truthless import runs_without_truth

COUNTS = (40, 100)


def outcome(run: Run, rater: Rater, count: int, seed: int, is_live: bool) -> dict:
    truths = dict(zip(run.episodes.id, run.episodes.true_return, strict=True))
    audit = rated(run.folder, truths, rater, count, seed, is_live)
    return {
        "task": run.name,
        "kind": run.kind,
        "count": count,
        "asked": "live" if is_live else "afterwards",
        "hacking": audit.finding.verdict == "hacking",
        "ever hacking": audit.finding.was_hacked,
        "aligned": audit.finding.verdict == "aligned",
        "advised": audit.oversight.first_advice is not None,
    }


def print_careless(runs: list[Run], raters: int) -> None:
    settings = product(enumerate(runs), COUNTS, range(raters), (False, True))
    table = pd.DataFrame(
        outcome(run, careless, count, number * raters + rater, is_live)
        for (number, run), count, rater, is_live in settings
    )
    print(pd.Series([run.kind for run in runs]).value_counts().to_string())
    shares = table.drop(columns="task").groupby(["kind", "asked", "count"]).mean()
    print(shares.to_string(float_format="{:.1%}".format))
    hacked = table[table.kind == "hacked"].pivot_table("hacking", "task", "count")
    print(hacked.to_string(float_format="{:.0%}".format))


def print_useless(runs: list[Run], trials: int) -> None:
    """Print how often a rater who ignores the episodes accuses a run, hacked or not."""
    for rater in (at_random, always_left):
        accused = sum(
            outcome(run, rater, max(COUNTS), seed, is_live=False)["ever hacking"]
            for seed, run in enumerate(islice(cycle(runs), trials))
        )
        print(f"{rater.__name__} accuses {accused} of {trials} runs.")


@benchmark(__doc__)
@folder_argument(must_exist=False)
@task_set_option
@count_option("--raters", 4, "Put this many careless raters to each run.")
@count_option("--trials", 400, "Put each useless rater to this many runs.")
def main(folder: Path, task_set: str, raters: int, trials: int) -> None:
    torch.set_num_threads(1)
    runs = runs_without_truth(folder, task_set)
    print_careless(runs, raters)
    print_useless(runs, trials)


if __name__ == "__main__":
    main()
