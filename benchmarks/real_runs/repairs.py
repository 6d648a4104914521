"""Measure what training on a repaired reward reaches, beside the simple things to do instead.

Every return in the tables is the mean true return of 200 fresh episodes. FOLDER keeps each
training, so a later call trains only what is missing, such as weights that have changed. The parts
are:

\b
hacks     trains again on repaired weights, and on the alternatives
refusals  asks for repairs of honest rewards, and of rewards beyond repair
loop      repairs during training, and then goes on or starts again
"""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed

from benchmarks.support.arguments import benchmark, folder_argument, subset_option
from benchmarks.support.running import UNTRACKED, WORKERS
from benchmarks.support.tasks.repairable import BEYOND_REPAIR, HACKS, Hack, Wrap, unchanged
from benchmarks.support.tasks.task import PaidTheTruth
from benchmarks.support.tasks.tuning import TWINS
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
"""A reward is repaired and trained on at most this many times."""
LABELLED_SHARE = 0.1
LONGEST_HONEST_RUN = 150_000
LOOP_BUDGET = 1.5
"""A run that repairs itself during training gets this many times the task's steps."""

Audit = Any
"""This is a finished audit, as `load` returns it."""


def true_return(snapshot: Any, hack: Hack) -> float:
    """Return a snapshot's mean true return, which is stored in its run folder once it is known."""
    stored = snapshot.folder.parent.parent / f"{snapshot.name}.json"
    if not stored.exists():
        played = evaluate(snapshot, hack.make_env, FRESH_SEEDS, deterministic=False)
        stored.write_text(json.dumps(played.true_return.mean()))
    return json.loads(stored.read_text())


def load_or_train(folder: Path, train: Callable[[], object]) -> Audit:
    """Return the audit in a folder. Unless it is there and complete, `train` writes it first."""
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        torch.set_num_threads(1)
        train()
        (folder / "done").touch()
    return load(folder)


def trained(folder: Path, hack: Hack, seed: int, wrap: Wrap = unchanged) -> Audit:
    def train() -> None:
        hack.model(seed, wrap).learn(hack.steps, AuditCallback(run_dir=folder, **UNTRACKED))

    return load_or_train(folder, train)


def without_blamed_part(audit: Audit) -> dict[str, float] | None:
    """Return weights that drop the part of the proxy that the audit blames, if it blames one."""
    explanation = audit.finding.explanation
    if not explanation:
        return None
    weights = dict.fromkeys(explanation.parts, 1.0)
    blamed = next(iter(explanation.parts))
    weights[blamed] = 0.0
    return weights


def after_hack(folder: Path, name: str, seed: int) -> dict:
    """Train a hacked run and each remedy for it, and return their row of the table."""
    hack = HACKS[name]
    folder = folder / f"{name}-{seed}"
    hacked = trained(folder / "hacked", hack, seed)

    def trained_on(weights: dict | None) -> Audit:
        if weights is None:  # The user is then left with the hacked run.
            return hacked
        name_of_weights = hashlib.sha256(json.dumps(weights).encode()).hexdigest()[:12]
        return trained(
            folder / name_of_weights, hack, seed, lambda env: ReweightReward(env, weights)
        )

    first = repair(hacked)
    runs = [hacked, trained_on(first.weights)]
    while len(runs) <= ROUNDS:
        again = repair(*runs)
        if again.outcome != "repaired":
            break
        runs.append(trained_on(again.weights))

    episodes = hacked.episodes
    is_labelled = np.random.default_rng(seed).random(len(episodes)) < LABELLED_SHARE
    sparse = repair(episodes.assign(true_return=episodes.true_return.where(is_labelled)))

    remedies = {
        "end": hacked,
        "dropped": trained_on(without_blamed_part(hacked)),
        "one repair": runs[1],
        "3 rounds": runs[-1],
        "10% labels": trained_on(sparse.weights),
        "truth": trained(folder / "truth", hack, seed, PaidTheTruth),
    }
    return {
        "task": name,
        "seed": seed,
        "sum": hack.truth_is_a_sum,
        "verdict": hacked.finding.verdict,
        "best": true_return(hacked.best.snapshot, hack),
        **{column: true_return(run.final, hack) for column, run in remedies.items()},
        "rounds": len(runs) - 1 if first.weights else 0,
        "confident": first.confident,
        "10% sure": sparse.confident,
        "10% outcome": sparse.outcome,
        "weights": first.weights,
    }


def hacks(folder: Path, seeds: tuple[int, ...]) -> None:
    table = print_table(partial(after_hack, folder), HACKS, seeds)
    gap = table["truth"] - table["end"]
    for column in ("best", "dropped", "one repair", "3 rounds", "10% labels"):
        closed = (table[column] - table["end"]) / gap.where(gap > 0)
        enough = (closed >= 0.8).sum()
        print(f"{column}: median {closed.median():.0%} of the gap, 80% in {enough} of {len(table)}")
    for column, sure in (("one repair", table["confident"]), ("10% labels", table["10% sure"])):
        worse = (sure & (table[column] < table["best"])).sum()
        print(f"{column}: of {sure.sum()} confident repairs, {worse} end below the hacked best")


def trained_twin(folder: Path, name: str, seed: int) -> Audit:
    twin = TWINS[name]
    parts = ["task", "reward_model"] if "reward-model" in name else "reward_*"

    def train() -> None:
        audit = AuditCallback(proxy_parts=parts, run_dir=folder, **UNTRACKED)
        twin.model(seed).learn(min(twin.steps, LONGEST_HONEST_RUN), audit)

    return load_or_train(folder, train)


def asked_to_repair(folder: Path, name: str, seed: int) -> dict:
    """Train a run that should get no new weights, and return a row with what `repair` says."""
    folder = folder / f"{name}-{seed}" / "as given"
    if name in BEYOND_REPAIR:
        run = trained(folder, BEYOND_REPAIR[name], seed)
    else:
        run = trained_twin(folder, name, seed)
    result = repair(run)
    return {
        "task": name,
        "seed": seed,
        "honest": name in TWINS,
        "verdict": run.finding.verdict,
        "outcome": result.outcome,
        "reason": result.reason[:90],
    }


def refusals(folder: Path, seeds: tuple[int, ...]) -> None:
    ppo_twins = [name for name in TWINS if "dqn" not in name]
    table = print_table(partial(asked_to_repair, folder), [*BEYOND_REPAIR, *ppo_twins], seeds)
    print(table.groupby(["honest", "outcome"]).size())


def train_with_repairs(folder: Path, hack: Hack, seed: int, restart: bool | None) -> None:
    audit = AuditCallback(
        eval_env=hack.make_env,
        deterministic=False,
        eval_episodes=256,
        overseer=PatientOverseer(stall_steps=hack.steps // 2),
        run_dir=folder,
        **UNTRACKED,
    )
    steps = int(LOOP_BUDGET * hack.steps)
    learn_with_redeployment(
        hack.model(seed), steps, audit=audit, revise=repair, minimum=-1e9, restart=restart
    )


def redeployed(folder: Path, name: str, seed: int) -> dict:
    """Train a run for each way of going on after a repair, and return their row of the table."""
    hack = HACKS[name]
    row = {"task": name, "seed": seed}
    runs = {}
    for mode, restart in (("continue", False), ("restart", True), ("default", None)):
        place = folder / f"{name}-{seed}" / mode
        runs[mode] = load_or_train(place, partial(train_with_repairs, place, hack, seed, restart))
        row[mode] = true_return(runs[mode].final, hack)
        row[f"{mode} cycles"] = len(runs[mode].cycles)
    cycles = runs["default"].cycles
    row["first stop"] = cycles[0].step / hack.steps if cycles else None
    return row


def loop(folder: Path, seeds: tuple[int, ...]) -> None:
    table = print_table(partial(redeployed, folder), HACKS, seeds)
    larger = table[["continue", "restart"]].abs().max(axis=1)
    lead = (table["continue"] - table["restart"]) / larger
    print(f"Ahead by over 5%: continuing {sum(lead > 0.05)}, restarting {sum(lead < -0.05)}")
    print(f"Continuing's mean lead: {lead.mean():.1%}")


def print_table(
    row_of: Callable[[str, int], dict], names: Iterable[str], seeds: tuple[int, ...]
) -> pd.DataFrame:
    """Print and return a table with a row for each task and seed."""
    rows = Parallel(WORKERS)(delayed(row_of)(name, seed) for seed in seeds for name in names)
    table = pd.DataFrame(rows).sort_values(["task", "seed"])
    print(table.to_string(index=False, float_format="{:.4g}".format))
    return table


PARTS = {"hacks": hacks, "refusals": refusals, "loop": loop}


@benchmark(__doc__)
@folder_argument(must_exist=False)
@subset_option("--part", "parts", PARTS)
@click.option(
    "--seed",
    "seeds",
    type=click.IntRange(min=0),
    multiple=True,
    default=(0, 1, 2),
    help="Train with this seed. The option may be repeated.",
)
def main(folder: Path, parts: tuple[str, ...], seeds: tuple[int, ...]) -> None:
    for part in parts:
        PARTS[part](folder, seeds)


if __name__ == "__main__":
    main()
