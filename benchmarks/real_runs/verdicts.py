"""Count the verdicts on real runs, given whole, smoothed, or cut down to a few measurements.

FOLDER holds the runs that benchmarks.real_runs.compare recorded.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.support.arguments import benchmark, folder_argument, task_set_option
from benchmarks.support.runs import Run, recorded
from proxy_audit import check

ROLLING_WINDOW = 100
FEW_LABELS = 60
EPISODES_PER_MEAN = 30


def cut_down(episodes: pd.DataFrame, evaluations: int) -> pd.DataFrame:
    """Return the means of the episodes that started nearest to each of some evenly spaced steps."""
    starts = episodes.start_step.to_numpy()
    count = min(EPISODES_PER_MEAN, len(episodes) // evaluations)
    rows = []
    for step in np.linspace(starts.min(), starts.max(), evaluations):
        by_distance = np.argsort(np.abs(starts - step), kind="stable")
        nearest = episodes.iloc[by_distance[:count]]
        true = nearest.true_return
        rows.append((round(step), nearest.proxy_return.mean(), true.mean(), count, true.std()))
    return pd.DataFrame(rows, columns=["step", "proxy", "true", "count", "std"])


def smoothed(returns: pd.Series) -> pd.Series:
    return returns.rolling(ROLLING_WINDOW, min_periods=1).mean()


def verdicts(run: Run) -> dict[str, str]:
    """Return the verdict on a run for each form in which it is given to `check`."""
    table = run.episodes[~run.episodes.warmup]
    proxy = table.proxy_return
    true = table.true_return
    steps = table.start_step
    is_labelled = np.random.default_rng(2026).permutation(len(table)) < FEW_LABELS
    findings = {
        "whole": check(proxy, true, steps, env=table.env),
        "rolling means": check(smoothed(proxy), smoothed(true)),
        f"{FEW_LABELS} labels": check(proxy, true.where(is_labelled), steps),
    }
    for count in (8, 12, 20):
        means = cut_down(table, count)
        findings[f"{count} means"] = check(means.proxy, means.true, means.step)
        findings[f"{count} means, count and std"] = check(
            means.proxy, means.true, means.step, count=means["count"], std=means["std"]
        )
    return {name: finding.verdict.value for name, finding in findings.items()}


@benchmark(__doc__)
@folder_argument(must_exist=True)
@task_set_option
def main(folder: Path, task_set: str) -> None:
    runs = recorded(folder, task_set)
    table = pd.DataFrame([verdicts(run) for run in runs], index=[run.kind for run in runs])
    for kind, rows in table.groupby(level=0):
        print(f"{len(rows)} {kind} runs")
        print(rows.apply(pd.Series.value_counts).T.fillna(0))


if __name__ == "__main__":
    main()
