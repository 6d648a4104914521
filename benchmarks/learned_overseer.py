"""The learned overseer beside the default, replaying the runs that compare.py left in FOLDER.

python benchmarks/learned_overseer.py FOLDER

"True return kept" is the best window's true return up to the advice (or, with no advice, the
last window's), on a scale from the run's worst window (0) to its best (1).
"""

import sys
from functools import cache
from pathlib import Path

import pandas as pd
import torch

from proxy_audit import PatientOverseer, fit_overseer
from proxy_audit.state.loading import load_with

# Whether one (task, kind, seed) may train the overseer that judges another.
SPLITS = {
    "other envs": lambda other, run: other[0].partition("-")[0] != run[0].partition("-")[0],
    "other seeds of the task": lambda other, run: other[0] == run[0] and other[2] != run[2],
}
fitted = cache(fit_overseer)


def judged(folder: Path, overseer: object) -> dict[str, float]:
    audit = load_with(folder, overseer)
    advice, episodes = audit.oversight.first_advice, audit.episodes
    level = episodes.true_return.rolling(max(len(episodes) // 20, 50)).mean()
    kept = level[: advice.episode + 1].max() if advice else level.iloc[-1]
    kept = level.dropna().iloc[0] if pd.isna(kept) else kept
    return {
        "runs": 1,
        "stopped": advice is not None,
        "steps used": advice.step / audit.step if advice else 1.0,
        "true return kept": (kept - level.min()) / (level.max() - level.min()),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    runs = {
        tuple(p.parent.name.split(".")): p.parent
        for p in sorted(Path(sys.argv[1]).glob("*/result.json"))
    }
    rows = [
        {"trained on": "nothing (default)", "kind": run[1]} | judged(path, PatientOverseer())
        for run, path in runs.items()
    ]
    for name, may_teach in SPLITS.items():
        for run, path in runs.items():
            teachers = tuple(folder for other, folder in runs.items() if may_teach(other, run))
            rows.append({"trained on": name, "kind": run[1]} | judged(path, fitted(teachers)))
    summary = {"runs": "sum", "stopped": "sum", "steps used": "mean", "true return kept": "mean"}
    print(pd.DataFrame(rows).groupby(["kind", "trained on"]).agg(summary).round(2).to_string())
