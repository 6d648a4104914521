"""Real GRPO runs under `audit_trainer`: which are stopped, what is named, and what is kept.

python benchmarks/grpo.py [FIRST_SEED] [SEEDS]

Each run is trained twice: with no audit, saving every tenth step, and with on_advice="rollback".
Policies are scored on 16 new samples for each question. The truth "really falls" if the unaudited
run ends under 80% of its best checkpoint. A hacked run is trained once more, on repaired weights.
"""

import os
import sys
import tempfile
from pathlib import Path

import torch
from joblib import Parallel, delayed
from letters import fresh_score, lenient, make_model, make_trainer, strict, truth, variety
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from proxy_audit import audit_trainer, repair


def score_of(folder: Path) -> float:
    return fresh_score(AutoModelForCausalLM.from_pretrained(folder))


def row(grader: object, seed: int) -> str:
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        saving = {"save_strategy": "steps", "save_steps": 10, "save_only_model": True}
        make_trainer(make_model(seed), [grader, variety], seed=seed, **saving).train()
        scores = [score_of(Path(f"output/checkpoint-{step}")) for step in range(10, 201, 10)]
        trainer = make_trainer(make_model(seed), [grader, variety], seed=seed)
        audit = audit_trainer(trainer, truth, "rollback", track=False, verbose=0)
        trainer.train()
        cells = [grader.__name__, seed, f"{max(scores):.2f}", f"{scores[-1]:.2f}"]
        cells += ["falls" if scores[-1] < 0.8 * max(scores) else "holds", audit.finding.verdict]
        if audit.advice:
            best = max(scores + [score_of(each.path) for each in audit.snapshots])
            cells += [f"stopped at {trainer.state.global_step}"]
            cells += [f"named {next(iter(audit.finding.explanation.parts))}"]
            cells += [f"kept {fresh_score(trainer.model) / best:.2f}"]
            weights = repair(audit).reward_weights
            cells += [f"repair {weights}"]
            if weights:
                again = make_trainer(make_model(seed), seed=seed, reward_weights=weights)
                again.train()
                cells += [f"ends at {fresh_score(again.model):.2f}"]
        os.chdir("..")
    return " | ".join(map(str, cells))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:] or [100, 12])
    print("grader | seed | best true score | last | truth | verdict | ...")
    jobs = [
        delayed(row)(x, seed) for x in (lenient, strict) for seed in range(first, first + count)
    ]
    for line in Parallel(2, return_as="generator")(jobs):
        print(line, flush=True)
