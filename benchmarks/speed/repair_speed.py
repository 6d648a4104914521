"""Time the repair command beside the check command, on a hacked run whose proxy has 30 parts."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.running import PROXY_AUDIT, UNTRACKED, in_scratch_folder, shortest_wall_time
from proxy_audit import Auditor

PARTS = 30
SHORT_RUN = 3000
HACKED_STATUS = 1
"""The check command exits with this status when it finds a hack."""


def hacked(episodes: int) -> pd.DataFrame:
    """Draw a run that farms its first part. The truth is a weighted sum of the other parts."""
    rng = np.random.default_rng(0)
    progress = np.linspace(0, 1, episodes)[:, None]
    parts = rng.normal(size=(episodes, PARTS)) + np.sin(3 * progress) * rng.random(PARTS)
    parts[:, :1] += 60 * progress
    table = pd.DataFrame(parts).add_prefix("reward_").round(4)
    true = parts[:, 1:] @ rng.uniform(0.2, 2, PARTS - 1)
    return table.assign(proxy_return=table.sum(axis=1), true_return=true, start_step=table.index)


def write_csv(table: pd.DataFrame, path: Path) -> Path:
    table.to_csv(path, index=False)
    return path


def write_folder(table: pd.DataFrame, folder: Path) -> Path:
    with Auditor(run_dir=folder, **UNTRACKED) as audit:
        parts = dict(table.filter(like="reward_"))
        audit.record(table.proxy_return, table.true_return, step=table.start_step, parts=parts)
    return folder


@benchmark(__doc__)
@count_option("--episodes", 100_000, "Give the long run this many episodes.")
@count_option("--repeats", 3, "Take the fastest of this many runs of each command.")
def main(episodes: int, repeats: int) -> None:
    def seconds(*arguments: object, status: int = 0) -> float:
        return shortest_wall_time(*PROXY_AUDIT, *arguments, repeats=repeats, status=status)

    with in_scratch_folder():
        table = hacked(episodes)
        runs = {
            "A CSV": write_csv(table, Path("run.csv")),
            "A run folder": write_folder(table, Path("run")),
            f"{SHORT_RUN:,} episodes": write_csv(hacked(SHORT_RUN), Path("short.csv")),
        }
        for title, run in runs.items():
            check = seconds("check", run, status=HACKED_STATUS)
            repair = seconds("repair", run)
            tried = seconds("repair", run, "--try", "reward_0=0")
            print(
                f"{title}: check {check:.1f} s. repair takes {repair / check:.2f} times as long, "
                f"and --try {tried / check:.2f} times."
            )


if __name__ == "__main__":
    main()
