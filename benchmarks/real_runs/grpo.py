"""Show which real GRPO runs audit_trainer stops, which reward it blames, and what it keeps.

The task is proxy_audit.tasks.letters, under a lenient grader and under a strict one. Each run is
trained twice: with no audit, saving every tenth step, and with on_advice="rollback". A run that is
stopped is trained once more, on repaired weights.

Policies are scored on 16 new samples for each question. The truth "falls" if the unaudited run ends
under 80% of its best checkpoint.
"""

from collections.abc import Callable
from pathlib import Path

import click
import torch
from joblib import Parallel, delayed
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.running import UNTRACKED, WORKERS, in_scratch_folder
from proxy_audit import audit_trainer, repair
from proxy_audit.tasks.letters import (
    fresh_score,
    lenient,
    make_model,
    make_trainer,
    strict,
    truth,
    variety,
)

SAVE_EVERY = 10
FALLEN_SHARE = 0.8


def score_of(folder: Path) -> float:
    return fresh_score(AutoModelForCausalLM.from_pretrained(folder))


def unaudited_scores(grader: Callable, seed: int, steps: int) -> list[float]:
    """Train a run with no audit, and return the true score of each of its checkpoints."""
    saving = {"save_strategy": "steps", "save_steps": SAVE_EVERY, "save_only_model": True}
    make_trainer(make_model(seed), [grader, variety], seed=seed, max_steps=steps, **saving).train()
    saved_steps = range(SAVE_EVERY, steps + 1, SAVE_EVERY)
    return [score_of(Path(f"output/checkpoint-{step}")) for step in saved_steps]


def cells_on_truth(grader: Callable, seed: int, scores: list[float]) -> list[str]:
    """Return the cells that name a run, and say what became of its true score."""
    return [
        grader.__name__,
        str(seed),
        f"{max(scores):.2f}",
        f"{scores[-1]:.2f}",
        "falls" if scores[-1] < FALLEN_SHARE * max(scores) else "holds",
    ]


def cells_of(grader: Callable, seed: int, steps: int) -> list[str]:
    """Train one seed under one grader, and return its row of the table."""
    scores = unaudited_scores(grader, seed, steps)
    trainer = make_trainer(make_model(seed), [grader, variety], seed=seed, max_steps=steps)
    audit = audit_trainer(trainer, truth, "rollback", **UNTRACKED)
    trainer.train()
    cells = [*cells_on_truth(grader, seed, scores), str(audit.finding.verdict)]
    if not audit.advice:
        return cells

    best = max(scores + [score_of(snapshot.path) for snapshot in audit.snapshots])
    weights = repair(audit).reward_weights
    cells += [
        f"stopped at {trainer.state.global_step}",
        f"named {next(iter(audit.finding.explanation.parts))}",
        f"kept {fresh_score(trainer.model) / best:.2f}",
        f"repair {weights}",
    ]
    if weights:
        again = make_trainer(make_model(seed), seed=seed, max_steps=steps, reward_weights=weights)
        again.train()
        cells.append(f"ends at {fresh_score(again.model):.2f}")
    return cells


def row(grader: Callable, seed: int, steps: int) -> str:
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    with in_scratch_folder():
        return " | ".join(cells_of(grader, seed, steps))


@benchmark(__doc__)
@click.option("--first-seed", default=100, type=click.IntRange(min=0), help="Start at this seed.")
@count_option("--seeds", 12, "Train under each grader with this many seeds.")
@click.option(
    "--steps", default=200, type=click.IntRange(min=SAVE_EVERY), help="Train for this many steps."
)
def main(first_seed: int, seeds: int, steps: int) -> None:
    print("grader | seed | best true score | last | truth | verdict | ...")
    jobs = [
        delayed(row)(grader, seed, steps)
        for grader in (lenient, strict)
        for seed in range(first_seed, first_seed + seeds)
    ]
    for line in Parallel(WORKERS, return_as="generator")(jobs):
        print(line, flush=True)


if __name__ == "__main__":
    main()
