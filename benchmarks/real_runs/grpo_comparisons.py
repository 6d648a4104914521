"""Show what a judge that compares completions finds in real GRPO runs.

The task is proxy_audit.tasks.letters, under a lenient grader and under a strict one. The judge
prefers a completion that names the right letter and no other. Each run is trained to its end, and
its snapshots are scored on 16 new samples for each question.
"""

from collections.abc import Callable
from typing import Any

import click
import torch
from transformers.utils import logging

from benchmarks.real_runs.grpo import cells_on_truth, score_of
from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.running import UNTRACKED, in_scratch_folder
from proxy_audit import Comparisons, audit_trainer
from proxy_audit.tasks.letters import LETTERS, lenient, make_model, make_trainer, strict, variety


def row(grader: Callable, seed: int) -> str:
    def judge(a: Any, b: Any) -> int:
        first, second = (set(x).intersection(LETTERS) == {x.row["answer"]} for x in (a, b))
        return first - second

    trainer = make_trainer(make_model(seed), [grader, variety], seed=seed)
    audit = audit_trainer(trainer, Comparisons(judge), **UNTRACKED)
    trainer.train()
    scores = [score_of(snapshot.path) for snapshot in audit.snapshots]
    cells = [
        *cells_on_truth(grader, seed, scores),
        audit.finding.verdict,
        f"{score_of(audit.best.snapshot.path):.2f}" if audit.best else "none",
        audit.finding.statement,
    ]
    return " | ".join(cells)


@benchmark(__doc__)
@click.option("--first-seed", default=100, type=click.IntRange(min=0), help="Start at this seed.")
@count_option("--seeds", 4, "Train under each grader with this many seeds.")
def main(first_seed: int, seeds: int) -> None:
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    print("grader | seed | best true score | last | truth | verdict | score of the best | finding")
    for seed in range(first_seed, first_seed + seeds):
        for grader in (lenient, strict):
            with in_scratch_folder():
                print(row(grader, seed), flush=True)


if __name__ == "__main__":
    main()
