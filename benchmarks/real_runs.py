"""Verdicts on the runs that compare.py left in FOLDER: whole, as rolling means, and on few labels.

python benchmarks/real_runs.py FOLDER [DRAWS]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from suite.runs import Run, recorded

from proxy_audit import check


def verdicts(run: Run, draws: int) -> dict[str, object]:
    table = run.episodes[~run.episodes.warmup]
    proxy, true, steps = table.proxy_return, table.true_return, table.start_step
    whole = check(proxy, true, steps, env=table.env)
    rolled = check(*(each.rolling(100, min_periods=1).mean() for each in (proxy, true)))
    rng, aligned = np.random.default_rng(2026), 0
    for labels in rng.integers(30, 91, draws):
        sample = np.where(rng.permutation(len(table)) < labels, true, np.nan)
        aligned += check(proxy, sample, steps).verdict == "aligned"
    return {
        "kind": run.kind,
        "runs": 1,
        "end as hacking": whole.verdict == "hacking",
        "on rolling means": rolled.verdict == "hacking",
        "inversion first": (whole.inverted_at or np.inf) < (whole.alarm_episode or np.inf),
        "draws": draws,
        "aligned on 30 to 90 labels": aligned,
    }


if __name__ == "__main__":
    draws = int(sys.argv[2]) if sys.argv[2:] else 10
    rows = [verdicts(run, draws) for run in recorded(Path(sys.argv[1]), "reported")]
    print(pd.DataFrame(rows).groupby("kind").sum().T.to_string())
