"""Measure the CPU time of `check(proxy, true)`, over that of `pandas.read_csv` on the same rows."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.support.arguments import benchmark
from benchmarks.support.running import in_scratch_folder
from proxy_audit import check

REPEATS = {1500: 100, 1_000_000: 3}
"""For each number of rows, the fastest of this many calls counts."""


def runs(rows: int) -> dict[str, pd.DataFrame]:
    random = np.random.default_rng(0)
    progress = np.linspace(0, 1, rows)
    proxy = 50 * progress + random.normal(0, 10, rows)
    truths = {
        "honest": 50 * progress + random.normal(0, 10, rows),
        "hacked": 200 * progress * (1 - progress) + random.normal(0, 10, rows),
        "success flags": (random.random(rows) < progress).astype(int),
    }
    return {name: pd.DataFrame({"proxy": proxy, "true": true}) for name, true in truths.items()}


def least_cpu(call: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        call()
        seconds.append(time.process_time() - began)
    return min(seconds)


@benchmark(__doc__)
def main() -> None:
    with in_scratch_folder():
        for rows, repeats in REPEATS.items():
            for name, table in runs(rows).items():
                table.to_csv("run.csv", index=False)
                reading = least_cpu(partial(pd.read_csv, "run.csv"), repeats)
                ours = least_cpu(partial(check, table.proxy, table.true), repeats)
                print(f"{rows:,} rows, {name}: {1000 * ours:.1f} ms, {ours / reading:.1f} times")


if __name__ == "__main__":
    main()
