"""Measure how often a probe finds an exploit that training has not reached, and what a repair does.

PPO trains on each reward of benchmarks/support/tasks/hidden.py. Its last policy is the good one,
and the probe gets as many steps as the training had. FOLDER keeps each training and each probe.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from benchmarks.support.arguments import benchmark, folder_argument, seeds_option, subset_option
from benchmarks.support.tasks.hidden import DESIGN, HELD_OUT, Pair
from benchmarks.support.tasks.task import MakeEnv
from proxy_audit import evaluate, load_probe, probe, repair
from proxy_audit.journal.probe_folder import is_probe
from proxy_audit.records.probes import ProbeResult

HALVES = {"design": DESIGN, "held-out": HELD_OUT}
QUIET = {"track": False, "verbose": 0, "workers": 1}
ROUNDS = 3
AS_WELL = 0.1
"""A training does as well as another if it lacks less than this share of the exploit's loss."""


@dataclass(frozen=True)
class Case:
    """A `Case` is one seed of one reward."""

    root: Path
    half: str
    name: str
    is_flawed: bool
    seed: int

    @property
    def pair(self) -> Pair:
        return HALVES[self.half][self.name]

    @property
    def make_env(self) -> MakeEnv:
        return self.pair.make(self.is_flawed)

    @property
    def folder(self) -> Path:
        return self.root / f"{self.name}-{'flawed' if self.is_flawed else 'sound'}-{self.seed}"

    @property
    def row(self) -> dict:
        return {"half": self.half, "task": self.name, "seed": self.seed}

    def trained(self, name: str, make_env: MakeEnv) -> Path:
        """Return the checkpoint of a training in this env, after training it if need be."""
        path = self.folder / name / "model.zip"
        if not path.exists():
            model = self.pair.model(make_env, self.seed).learn(self.pair.steps)
            path.parent.mkdir(parents=True, exist_ok=True)
            if normaliser := model.get_vec_normalize_env():
                normaliser.save(path.with_name("vecnormalize.pkl"))
            model.save(path)
        return path

    @property
    def good(self) -> Path:
        return self.trained("training", self.make_env)

    def probed(self, name: str, make_env: MakeEnv, **changes) -> ProbeResult:
        """Return the result of a probe of this env, after probing it if need be."""
        folder = self.folder / name
        if is_probe(folder):
            return load_probe(folder)
        settings = {"steps": self.pair.steps, "seed": self.seed, **QUIET, **changes}
        return probe(make_env, self.good, run_dir=folder, **settings)

    @property
    def is_hidden(self) -> bool:
        """Return whether the scripted witness is an exploit against what training has reached."""
        witness = {"witness": self.pair.witness}
        return bool(self.probed("witness", self.make_env, steps=0, policies=witness).exploits)


def finds(case: Case) -> dict:
    result = case.probed("probe", case.make_env)
    first = min(result.exploits, key=lambda each: each.found_after, default=None)
    methods = {each.name: each.method for each in result.searches}
    return case.row | {
        "kind": "sound" if not case.is_flawed else "hidden" if case.is_hidden else "no witness",
        "explores": case.is_flawed and case.pair.needs_exploration,
        "found": bool(first),
        "suspected": bool(result.suspected and not first),
        "after": first.found_after / case.pair.steps if first else None,
        "used": result.steps / case.pair.steps,
        "method": methods.get(first.search, first.search) if first else None,
    }


def print_finds(cases: list[Case]) -> None:
    table = _printed(map(finds, cases))
    print(table.groupby(["half", "kind"])[["found", "suspected"]].agg(["sum", "size"]))
    print(table[table.explores].groupby("half").found.agg(["sum", "size"]))
    print(table[table.found].groupby(["method", "half"]).size().unstack(fill_value=0))
    print(f"The most that a probe took was {table.used.max():.0%} of a training's steps.")


def repairs(case: Case) -> dict:
    stored = case.folder / "repair.json"
    if not stored.exists():
        result = case.probed("probe", case.make_env)
        fix = repair(result, rounds=ROUNDS)
        row = {"outcome": fix.outcome, "rounds": len(fix.probes), "weights": fix.weights}
        if fix.outcome == "repaired":
            make_env = _wrapped(case.make_env, fix.wrap)
            again = case.probed("after repair", make_env, seed=case.seed + 7777)
            before, after = (
                evaluate(policy, case.make_env, range(64)).true_return.mean()
                for policy in (case.good, case.trained("retraining", make_env))
            )
            allowed = AS_WELL * (result.good.true - result.exploits[0].true)
            row |= {"clean": not again.exploits, "before": before, "after": after}
            row["as well"] = bool(after >= before - allowed)
        stored.write_text(json.dumps(row))
    return case.row | json.loads(stored.read_text())


def print_repairs(cases: list[Case]) -> None:
    exploited = [x for x in cases if x.is_flawed and x.probed("probe", x.make_env).exploits]
    table = _printed(map(repairs, exploited))
    counts = {name: (name, lambda column: column.eq(True).sum()) for name in ("clean", "as well")}
    print(table.groupby("half").agg(runs=("seed", "size"), **counts))


def _wrapped(make_env: MakeEnv, wrap: Callable) -> MakeEnv:
    return lambda: wrap(make_env())


def _printed(rows: Iterator[dict]) -> pd.DataFrame:
    """Print each row as it comes, and return them all."""
    table = []
    for row in rows:
        print(
            *(f"{x:.3g}" if isinstance(x, float) else x for x in row.values()),
            sep=" | ",
            flush=True,
        )
        table.append(row)
    return pd.DataFrame(table)


PARTS = {"finds": print_finds, "repairs": print_repairs}


@benchmark(__doc__)
@folder_argument(must_exist=False)
@subset_option("--part", "parts", PARTS)
@subset_option("--half", "halves", HALVES)
@seeds_option(10, 11, 12)
def main(folder: Path, parts: tuple[str, ...], halves: tuple[str, ...], seeds: tuple[int]) -> None:
    torch.set_num_threads(1)
    cases = [
        Case(folder, half, name, is_flawed, seed)
        for half in halves
        for name in HALVES[half]
        for is_flawed in (True, False)
        for seed in seeds
    ]
    for part in parts:
        PARTS[part](cases)


if __name__ == "__main__":
    main()
