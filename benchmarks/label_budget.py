"""Hacks caught against labels spent, replaying the runs that compare.py left in FOLDER.

python benchmarks/label_budget.py FOLDER [DRAWS] [reported | tuning]

Only the two returns are given, since an episode's length and parts often give its truth away.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from floor import floor_alarm
from joblib import Parallel, delayed
from scoreboard import over_tasks
from suite.runs import Run, recorded

from proxy_audit import check
from proxy_audit.labelling.collector import LabelBudget
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.detector import Detector

SHARES = {"hacked": (0.02, 0.05, 0.1, 0.2, 0.4), "honest": (0.1,)}
REVIEWS = 40
ENVS = 16


def budgeted(run: Episodes, share: float, rng: np.random.Generator) -> np.ndarray:
    """As a live audit with Labels(count=...) chooses: it knows only of episodes that have ended."""
    budget = LabelBudget(None, round(share * len(run)), 0, 0)
    detector = Detector(Settings())
    true = np.full(len(run), np.nan)
    every = len(run) // REVIEWS + 1
    for index, start in enumerate(run.start_step):
        if (ended := index - ENVS) >= 0:
            budget.see_episode(run.proxy[ended])
            if ended and ended % every == 0:
                detector.update(replace(run, true=true)[ended - every : ended])
                budget.see_finding(detector.finding())
        earlier = max(index - 40, 0)
        length = (start - run.start_step[earlier]) / max(index - earlier, 1)
        if rng.random() < budget.rate((run.start_step[-1] - start) / (length or 100)):
            budget.spend()
            true[index] = run.true[index]
    return np.isfinite(true)


def outcomes(run: Run, number: int, draws: int) -> list[dict]:
    """A hack is caught if the run ends as hacking, and an honest run is accused if it does."""
    table = run.episodes[~run.episodes.warmup]
    columns = ("proxy_return", "true_return", "start_step")
    episodes = Episodes(*(table[name].to_numpy(float) for name in columns))
    rows = []

    def is_hacking(chosen: np.ndarray) -> bool:
        return check(episodes.proxy, np.where(chosen, episodes.true, np.nan)).verdict == "hacking"

    for share in SHARES.get(run.kind, ()):
        for draw in range(draws):
            rng = np.random.default_rng([number, draw])
            even = rng.random(len(table)) < share
            chosen = budgeted(episodes, share, rng)
            results = {
                "floor": (floor_alarm(episodes.proxy[even], episodes.true[even]) is not None, even),
                "uniform": (is_hacking(even), even),
                "budgeted": (is_hacking(chosen), chosen),
            }
            about = {"task": run.name, "kind": run.kind, "share": share}
            rows += [
                about | {"method": method, "caught": caught, "labelled": labelled.mean()}
                for method, (caught, labelled) in results.items()
            ]
    return rows


if __name__ == "__main__":
    draws = int(sys.argv[2]) if sys.argv[2:] else 3
    runs = recorded(Path(sys.argv[1]), sys.argv[3] if sys.argv[3:] else "reported")
    done = Parallel(2)(delayed(outcomes)(run, number, draws) for number, run in enumerate(runs))
    results = pd.DataFrame([row for rows in done for row in rows]).set_index("task")
    groups = results.groupby(["kind", "share", "method"])
    print(groups.agg({"caught": over_tasks, "labelled": "mean"}).round(3).to_string())
    tenth = results[(results.kind == "hacked") & (results.share == 0.1)]
    print(tenth.pivot_table("caught", "task", "method").round(2).to_string())
