"""The wall time of `repair` beside `check`, on 100,000 episodes with 30 parts.

python benchmarks/repair_speed.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from proxy_audit import Auditor

EPISODES = 100_000
PARTS = 30
REPEATS = 3


def seconds(*arguments: object) -> float:
    command = [sys.executable, "-m", "proxy_audit", *map(str, arguments)]
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        times.append(time.perf_counter() - began)
        assert "Hacking" in done.stdout or "Safe range" in done.stdout, done.stdout + done.stderr
    return min(times)


def hacked(episodes: int) -> pd.DataFrame:
    """Every part but one counts for the truth, each at a weight of its own."""
    rng = np.random.default_rng(0)
    progress = np.linspace(0, 1, episodes)[:, None]
    parts = rng.normal(size=(episodes, PARTS)) + np.sin(3 * progress) * rng.random(PARTS)
    parts[:, :1] += 60 * progress
    table = pd.DataFrame(parts).add_prefix("reward_").round(4)
    true = parts[:, 1:] @ rng.uniform(0.2, 2, PARTS - 1)
    return table.assign(proxy_return=table.sum(axis=1), true_return=true, start_step=table.index)


def write_folder(table: pd.DataFrame, folder: Path) -> None:
    with Auditor(run_dir=folder, track=False, verbose=0) as audit:
        parts = dict(table.filter(like="reward_"))
        audit.record(table.proxy_return, table.true_return, step=table.start_step, parts=parts)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table = hacked(EPISODES)
        file = Path(scratch, "run.csv")
        folder = Path(scratch, "run")
        table.to_csv(file, index=False)
        write_folder(table, folder)
        hacked(3000).to_csv(short := Path(scratch, "short.csv"), index=False)
        for title, run in (("A CSV", file), ("A run folder", folder), ("3,000 episodes", short)):
            check = seconds("check", run)
            repair = seconds("repair", run)
            tried = seconds("repair", run, "--try", "reward_0=0")
            print(
                f"{title}: check {check:.1f} s. repair takes {repair / check:.2f} times as long, "
                f"and --try {tried / check:.2f} times."
            )
