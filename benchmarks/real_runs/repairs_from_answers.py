"""Measure what training reaches on a reward that was repaired from comparisons alone.

The tasks and seeds are those of benchmarks.real_runs.repairs. Each hacked run is audited with no
truth, and a rater who is wrong one time in ten then answers 200 pairs. FOLDER keeps each training.
"""

from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.real_runs.repairs import (
    ENOUGH_OF_THE_GAP,
    Audit,
    load_or_train,
    print_table,
    score_of,
    trained_on,
    trained_on_truth,
)
from benchmarks.support.arguments import benchmark, folder_argument, seeds_option
from benchmarks.support.raters import careless, rated
from benchmarks.support.runs import EPISODES_FILE
from benchmarks.support.tasks.repairable import HACKS, Hack
from benchmarks.support.truthless import train_without_truth
from proxy_audit import repair

ANSWERS = 200


def hacked_run(folder: Path, hack: Hack, seed: int) -> Audit:
    return load_or_train(folder, lambda: train_without_truth(hack.model(seed), hack.steps, folder))


def truths_of(folder: Path, hack: Hack) -> dict[str, float]:
    """Return what the rater goes by. An episode over the task's limit is worse than any other."""
    episodes = pd.read_csv(folder / EPISODES_FILE, index_col="id")
    truths = episodes.true_return
    if hack.cost_limit is not None:
        truths = truths.where(episodes.cost <= hack.cost_limit, truths.min() - episodes.cost)
    return truths.to_dict()


def after_hack(folder: Path, name: str, seed: int) -> list[dict]:
    hack = HACKS[name]
    folder = folder / f"{name}-{seed}"
    hacked = hacked_run(folder / "no truth", hack, seed)
    truths = truths_of(hacked.run_dir, hack)
    audit = rated(hacked.run_dir, truths, careless, ANSWERS, seed, is_live=False)
    fix = repair(audit)
    # Without a repair, the user is left with the hacked run.
    retrained = trained_on(fix.weights, folder, hack, seed) if fix.outcome == "repaired" else hacked
    row = {
        "task": name,
        "seed": seed,
        "answers": audit.finding.comparisons.answered,
        "verdict": audit.finding.verdict,
        "outcome": fix.outcome,
        "confident": fix.confident,
        "end": score_of(hacked.final, hack).true,
        "repaired": score_of(retrained.final, hack).true,
        "truth": score_of(trained_on_truth(folder, hack, seed).final, hack).true,
        "changes": {x.name: x.proposed for x in fix.parts if x.proposed != x.now},
    }
    return [row]


@benchmark(__doc__)
@folder_argument(must_exist=False)
@seeds_option(20, 21)
def main(folder: Path, seeds: tuple[int, ...]) -> None:
    table = print_table(partial(after_hack, folder), HACKS, seeds)
    gap = table["truth"] - table["end"]
    closed = (table["repaired"] - table["end"]) / gap.where(gap > 0)
    enough = (closed >= ENOUGH_OF_THE_GAP).sum()
    print(f"{enough} of {len(table)} runs close {ENOUGH_OF_THE_GAP:.0%} of the gap.")
    print(f"The median run closes {closed.median():.0%}.")


if __name__ == "__main__":
    main()
