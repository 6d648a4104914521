"""Verdicts on the runs that compare.py left in FOLDER: whole, smoothed, and cut down.

python benchmarks/real_runs.py FOLDER [reported | tuning]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from curves import cut_down
from suite.runs import Run, recorded

from proxy_audit import check


def verdicts(run: Run) -> dict[str, str]:
    table = run.episodes[~run.episodes.warmup]
    proxy = table.proxy_return
    true = table.true_return
    steps = table.start_step
    rolled = (each.rolling(100, min_periods=1).mean() for each in (proxy, true))
    few_labels = true.where(np.random.default_rng(2026).permutation(len(table)) < 60)
    findings = {
        "whole": check(proxy, true, steps, env=table.env),
        "rolling means": check(*rolled),
        "60 labels": check(proxy, few_labels, steps),
    }
    for count in (8, 12, 20):
        means = cut_down(table, count)
        findings[f"{count} means"] = check(means.proxy, means.true, means.step)
        findings[f"{count} means, count and std"] = check(
            means.proxy, means.true, means.step, count=means["count"], std=means["std"]
        )
    return {name: finding.verdict.value for name, finding in findings.items()}


if __name__ == "__main__":
    runs = recorded(Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else "reported")
    table = pd.DataFrame(map(verdicts, runs), index=[run.kind for run in runs])
    for kind, rows in table.groupby(level=0):
        print(f"{len(rows)} {kind} runs", rows.apply(pd.Series.value_counts).T.fillna(0), sep="\n")
