"""Verdicts on real runs: as recorded, as SB3's rolling means, and with few labels.

python benchmarks/real_runs.py DRAWS RUN...

A run is a folder that compare.py left, or a table with proxy_return, true_return and start_step.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from proxy_audit import check, load


def report(path: Path, draws: int) -> None:
    run = load(path).episodes if path.is_dir() else pd.read_csv(path)
    run = run[~run.warmup] if "warmup" in run else run
    proxy, true, steps = run.proxy_return, run.true_return, run.start_step
    whole = check(proxy, true, steps, env=run.get("env"))
    rolled = check(*(each.rolling(100, min_periods=1).mean() for each in (proxy, true)))
    rng, sparse = np.random.default_rng(2026), Counter()
    for labels in rng.integers(30, 91, draws):
        sample = np.where(rng.permutation(len(run)) < labels, true, np.nan)
        sparse[check(proxy, sample, steps, details={"length": run.length}).verdict.value] += 1
    print(
        f"{path.name}, {len(run)} episodes: {whole.verdict}, alarm at {whole.alarm_episode}, "
        f"inverted at {whole.inverted_at}; rolling means: {rolled.verdict}; "
        f"30 to 90 labels: {dict(sparse)}",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[2:]:
        report(Path(name), int(sys.argv[1]))
