"""Hacks caught against labels spent, replaying the real runs that compare.py left in FOLDER.

python benchmarks/label_budget.py FOLDER [DRAWS]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from floor import floor_alarm

from proxy_audit import check, load
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.detector import Detector
from proxy_audit.stats.label_budget import LabelBudget

SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4)
REVIEWS, ENVS = 25, 16


def episodes_of(folder: Path) -> Episodes:
    audit = load(folder)
    frame = audit.episodes
    frame = frame[~frame.warmup][: audit.finding.labelled]
    details = {
        name: frame[name].to_numpy(float)
        for name in frame
        if name.startswith(("length", "trunc", "reward_"))
    }
    return Episodes(
        *(frame[c].to_numpy(float) for c in ("proxy_return", "true_return", "start_step"))
    ).with_details(details)


def uniform(run: Episodes, share: float, rng: np.random.Generator) -> dict[str, tuple[bool, int]]:
    chosen = rng.random(len(run)) < share
    true = np.where(chosen, run.true, np.nan)
    caught = {
        "floor": floor_alarm(run.proxy[chosen], run.true[chosen]),
        "check, two columns": check(run.proxy, true).alarm_episode,
        "check": check(run.proxy, true, details=run.details).alarm_episode,
    }
    return {method: (alarm is not None, chosen.sum()) for method, alarm in caught.items()}


def budgeted(run: Episodes, share: float, rng: np.random.Generator) -> tuple[bool, int]:
    """As a live audit with Labels(count=...) does: it knows only of episodes that have ended."""
    budget, detector = LabelBudget(None, round(share * len(run)), 0, 0), Detector(Settings())
    true, length = np.full(len(run), np.nan), 0.0
    every = len(run) // REVIEWS + 1
    for index, start in enumerate(run.start_step):
        if (ended := index - ENVS) >= 0:
            budget.see_episode(run.proxy[ended])
            length += (run.details["length"][ended] - length) * (0.05 if length else 1)
            if ended and ended % every == 0:
                detector.update(replace(run, true=true)[ended - every : ended])
                budget.see_finding(detector.finding())
        if rng.random() < budget.rate((run.start_step[-1] - start) / (length or 100)):
            budget.spend()
            true[index] = run.true[index]
    finding = check(run.proxy, true, details=run.details)
    return finding.alarm_episode is not None, np.isfinite(true).sum()


def labels_for(curve: pd.DataFrame, chance: float) -> float:
    """The labels at which a method's curve first reaches `chance`, interpolated in their log."""
    caught, labels = curve.caught.cummax().to_numpy(), np.log(curve.labels.to_numpy())
    if caught[-1] < chance:
        return np.inf
    last = int(np.argmax(caught >= chance))
    crossing = slice(max(last - 1, 0), last + 1)
    return float(np.exp(np.interp(chance, caught[crossing], labels[crossing])))


if __name__ == "__main__":
    rows, draws = [], int(sys.argv[2]) if sys.argv[2:] else 4
    for number, result in enumerate(sorted(Path(sys.argv[1]).glob("*/result.json"))):
        (task, kind, _), run = result.parent.name.split("."), episodes_of(result.parent)
        for share in SHARES if kind == "hackable" else (0.02, 0.1):
            for draw in range(draws):
                rng = np.random.default_rng([number, draw])
                methods = uniform(run, share, rng) | {"budgeted": budgeted(run, share, rng)}
                rows += [
                    (task, kind, method, share, *outcome) for method, outcome in methods.items()
                ]
    results = pd.DataFrame(rows, columns=["task", "kind", "method", "share", "caught", "labels"])
    print(results.pivot_table("caught", ["kind", "method"], "share", ["sum", "count"]).to_string())
    curves = (
        results[results.kind == "hackable"]
        .groupby(["task", "method", "share"])[["caught", "labels"]]
        .mean()
    )
    points = curves.apply(lambda row: f"{row.caught:.0%} at {row.labels:.0f}", axis=1)
    print(points.unstack().query("method in ('floor', 'budgeted')").to_string())
    needed = curves.groupby(["task", "method"]).apply(labels_for, 0.75).unstack()
    print(needed.assign(ratio=needed.budgeted / needed.floor).round(2).to_string())
    pooled = curves.groupby(["method", "share"]).mean().groupby("method").apply(labels_for, 0.75)
    print("All tasks together, mean labels for 75%:", pooled.round().to_dict())
