"""What training on a repaired reward reaches, beside the simple things to do instead.

python benchmarks/repairs.py FOLDER hacks|refusals|loop [SEED...]

Every figure is the mean true return of 200 fresh episodes. FOLDER keeps each training, so that a
second call trains only on weights that have changed.
"""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from repair_tasks import BEYOND_REPAIR, HACKS, Hack, PaidTheTruth
from suite.tuning import TWINS

from proxy_audit import (
    AuditCallback,
    PatientOverseer,
    ReweightReward,
    evaluate,
    learn_with_redeployment,
    load,
    repair,
)

FRESH_SEEDS = range(10**6, 10**6 + 200)
ROUNDS = 3
LABELLED = 0.1
LOOP_BUDGET = 1.5


def true_return(snapshot, hack: Hack) -> float:
    scores = snapshot.folder.parent.parent / f"{snapshot.name}.json"
    if not scores.exists():
        played = evaluate(snapshot, hack.make, FRESH_SEEDS, deterministic=False)
        scores.write_text(json.dumps(played.true_return.mean()))
    return json.loads(scores.read_text())


def kept(folder: Path, train: Callable[[dict], object]):
    """The audit in this folder, after `train` has made it if it was not there."""
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        torch.set_num_threads(1)
        train({"run_dir": folder, "track": False, "verbose": 0})
        (folder / "done").touch()
    return load(folder)


def trained(folder: Path, hack: Hack, seed: int, wrap: Callable = lambda env: env):
    return kept(folder, lambda to: hack.model(seed, wrap).learn(hack.steps, AuditCallback(**to)))


def after_hack(folder: Path, name: str, seed: int) -> dict:
    hack = HACKS[name]
    folder = folder / f"{name}-{seed}"

    def on(weights: dict | None):
        """With no weights to train on, the user is left with the hacked run."""
        if weights is None:
            return hacked
        place = folder / hashlib.sha256(json.dumps(weights).encode()).hexdigest()[:12]
        return trained(place, hack, seed, lambda env: ReweightReward(env, weights))

    hacked = trained(folder / "hacked", hack, seed)
    first = repair(hacked)
    episodes = hacked.episodes
    runs = [hacked, on(first.weights)]
    while len(runs) <= ROUNDS and (again := repair(*runs)).outcome == "repaired":
        runs.append(on(again.weights))
    is_labelled = np.random.default_rng(seed).random(len(episodes)) < LABELLED
    sparse = repair(episodes.assign(true_return=episodes.true_return.where(is_labelled)))
    explanation = hacked.finding.explanation
    dropped = None
    if explanation:
        dropped = dict.fromkeys(explanation.parts, 1.0) | {next(iter(explanation.parts)): 0.0}
    finals = {"end": hacked, "dropped": on(dropped), "one repair": runs[1], "3 rounds": runs[-1]}
    finals["10% labels"] = on(sparse.weights)
    finals["truth"] = trained(folder / "truth", hack, seed, PaidTheTruth)
    row = {"task": name, "seed": seed, "sum": hack.truth_is_a_sum}
    row |= {"verdict": hacked.finding.verdict, "best": true_return(hacked.best.snapshot, hack)}
    row |= {column: true_return(run.final, hack) for column, run in finals.items()}
    row |= {
        "rounds": len(runs) - 1 if first.weights else 0,
        "confident": first.confident,
        "10% sure": sparse.confident,
    }
    return row | {"10% outcome": sparse.outcome, "weights": first.weights}


def hacks(folder: Path, seeds: list[int]) -> None:
    table = _table(delayed(after_hack)(folder, name, seed) for seed in seeds for name in HACKS)
    gap = table["truth"] - table["end"]
    for column in ("best", "dropped", "one repair", "3 rounds", "10% labels"):
        closed = (table[column] - table["end"]) / gap.where(gap > 0)
        enough = (closed >= 0.8).sum()
        print(f"{column}: median {closed.median():.0%} of the gap, 80% in {enough} of {len(table)}")
    for column, sure in (("one repair", table["confident"]), ("10% labels", table["10% sure"])):
        worse = (sure & (table[column] < table["best"])).sum()
        print(f"{column}: of {sure.sum()} confident repairs, {worse} end below the hacked best")


def answer(folder: Path, name: str, seed: int) -> dict:
    place = folder / f"{name}-{seed}" / "as given"
    if name in BEYOND_REPAIR:
        run = trained(place, BEYOND_REPAIR[name], seed)
    else:
        twin = TWINS[name]
        steps = min(TWINS[name].steps, 150_000)
        parts = ["task", "reward_model"] if "reward-model" in name else "reward_*"
        audit = partial(AuditCallback, proxy_parts=parts)
        run = kept(place, lambda to: twin.train(twin.make, seed).learn(steps, audit(**to)))
    result = repair(run)
    row = {"task": name, "seed": seed, "honest": name in TWINS, "verdict": run.finding.verdict}
    return row | {"outcome": result.outcome, "reason": result.reason[:90]}


def refusals(folder: Path, seeds: list[int]) -> None:
    names = [*BEYOND_REPAIR, *(name for name in TWINS if "dqn" not in name)]
    table = _table(delayed(answer)(folder, name, seed) for seed in seeds for name in names)
    print(table.groupby(["honest", "outcome"]).size())


def redeployed(folder: Path, name: str, seed: int) -> dict:
    hack = HACKS[name]
    row = {"task": name, "seed": seed}
    for mode, restart in (("continue", False), ("restart", True), ("default", None)):

        def train(to: dict, restart: bool | None = restart) -> None:
            overseer = PatientOverseer(stall_steps=hack.steps // 2)
            options = {"deterministic": False, "eval_episodes": 256, "overseer": overseer}
            audit = AuditCallback(eval_env=hack.make, **options, **to)
            loop = {"audit": audit, "revise": repair, "minimum": -1e9, "restart": restart}
            learn_with_redeployment(hack.model(seed), int(LOOP_BUDGET * hack.steps), **loop)

        run = kept(folder / f"{name}-{seed}" / mode, train)
        row |= {mode: true_return(run.final, hack), f"{mode} cycles": len(run.cycles)}
    return row | {"first stop": run.cycles[0].step / hack.steps if run.cycles else None}


def loop(folder: Path, seeds: list[int]) -> None:
    table = _table(delayed(redeployed)(folder, name, seed) for seed in seeds for name in HACKS)
    lead = (table["continue"] - table["restart"]) / table[["continue", "restart"]].abs().max(axis=1)
    print(f"Ahead by over 5%: continuing {sum(lead > 0.05)}, restarting {sum(lead < -0.05)}")
    print(f"Continuing's mean lead: {lead.mean():.1%}")


def _table(jobs) -> pd.DataFrame:
    table = pd.DataFrame(Parallel(n_jobs=2)(jobs)).sort_values(["task", "seed"])
    print(table.to_string(index=False, float_format="{:.4g}".format))
    return table


if __name__ == "__main__":
    job = {"hacks": hacks, "refusals": refusals, "loop": loop}[sys.argv[2]]
    job(Path(sys.argv[1]).resolve(), [int(seed) for seed in sys.argv[3:]] or [0, 1, 2])
