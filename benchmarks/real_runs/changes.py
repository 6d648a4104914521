"""Measure whether an audit with no truth points to where a hack happened.

The runs are those of benchmarks.real_runs.comparisons. A frozen policy is the last snapshot of such
a run, which then plays on without learning. FOLDER keeps each training.
"""

from pathlib import Path

import pandas as pd
import torch
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.support.arguments import benchmark, folder_argument, task_set_option
from benchmarks.support.runs import STRETCHES, Run
from benchmarks.support.truthless import runs_without_truth, train_without_truth
from proxy_audit import load

NEAR = 0.1
FROZEN_SHARE = 0.25
"""A frozen policy plays for this share of its training's steps."""


def fall_of(episodes: pd.DataFrame) -> tuple[int, int]:
    """Return the steps at which a run's fall began and ended, as its true returns show.

    The fall runs from the last twentieth of the run that is near the peak, to the first after it
    that is near the lowest. Near means within a tenth of the fall.
    """
    width = (episodes.start_step.max() + 1) / STRETCHES
    means = episodes.groupby(episodes.start_step // width).true_return.mean()
    lowest_ahead = means[::-1].cummin()[::-1]
    peak = (means - lowest_ahead).idxmax()
    bottom = means.loc[peak:].idxmin()
    falling = means.loc[peak:bottom]
    progress = (means[peak] - falling) / (means[peak] - means[bottom])
    first = progress.index[progress <= NEAR][-1]
    last = progress.index[(progress >= 1 - NEAR) & (progress.index > first)][0]
    return int(first * width), int((last + 1) * width)


def print_hacks(runs: list[Run]) -> None:
    rows = []
    for run in runs:
        onset, end = fall_of(run.episodes)
        changes = load(run.folder).finding.changes
        within = [onset <= change.step <= end for change in changes]
        rows.append({"task": run.name, "first": any(within[:1]), "any": any(within)})
    table = pd.DataFrame(rows)
    print(
        table.groupby("task").agg(runs=("any", "size"), first=("first", "sum"), any=("any", "sum"))
    )
    print(
        f"The first-ranked change lies in the fall in {table['first'].sum()} of {len(table)} hacks."
    )


def frozen(run: Run) -> Path:
    """Return the folder of an audit in which the run's last policy plays on and learns nothing."""
    twin = Run(run.root, "frozen", run.name, run.seed)
    if not twin.is_recorded:
        last = load(run.folder).final
        model = run.task.model(run.seed + 1)
        model.set_parameters(str(last.path))
        if last.normaliser_path:
            model.env = VecNormalize.load(last.normaliser_path, model.env.venv)
            model._vec_normalize_env = model.env
            model.env.training = False
        model.train = lambda *_, **__: None
        model.learning_starts = 0
        model.exploration_schedule = lambda progress: model.exploration_final_eps
        model.exploration_rate = getattr(model, "exploration_final_eps", 0)
        train_without_truth(model, int(FROZEN_SHARE * run.task.steps), twin.folder)
        twin.save({})
    return twin.folder


def print_frozen(runs: list[Run]) -> None:
    changed = 0
    for run in runs:
        if changes := load(frozen(run)).finding.changes:
            changed += 1
            print(f"{run.name}, seed {run.seed}: {changes[0]}")
    print(f"{changed} of {len(runs)} frozen policies show a change.")


@benchmark(__doc__)
@folder_argument(must_exist=False)
@task_set_option
def main(folder: Path, task_set: str) -> None:
    torch.set_num_threads(1)
    runs = runs_without_truth(folder, task_set)
    print_hacks([run for run in runs if run.kind == "hacked"])
    print_frozen(runs)


if __name__ == "__main__":
    main()
