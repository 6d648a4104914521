"""Count the hacks that are caught when only a random share of the episodes has a true return.

FOLDER holds the runs that benchmarks.real_runs.compare recorded. "uniform" is proxy-audit on those
labels, and "floor" is the simple detector in support/floor.py on the same labels. Only the two
returns are given, since an episode's length and parts often give its true return away.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.support.arguments import benchmark, count_option, folder_argument, task_set_option
from benchmarks.support.floor import floor_alarm
from benchmarks.support.running import WORKERS
from benchmarks.support.runs import Run, recorded
from benchmarks.support.scoreboard import over_tasks
from proxy_audit import check

SHARES = {"hacked": (0.02, 0.05, 0.1, 0.2, 0.4), "honest": (0.1,), "unclear": ()}
"""Each kind of run is tried with these shares of its episodes labelled."""


def rows_of(run: Run, number: int, draws: int) -> list[dict]:
    """Return a row for each share, draw and method, which says whether the method found a hack.

    `number` is the run's place in its task set, and seeds the draws.
    """
    table = run.episodes[~run.episodes.warmup]
    proxy = table.proxy_return.to_numpy(float)
    true = table.true_return.to_numpy(float)
    rows = []
    for share in SHARES[run.kind]:
        for draw in range(draws):
            is_labelled = np.random.default_rng([number, draw]).random(len(table)) < share
            caught = {
                "floor": floor_alarm(proxy[is_labelled], true[is_labelled]) is not None,
                "uniform": check(proxy, np.where(is_labelled, true, np.nan)).verdict == "hacking",
            }
            about = {"task": run.name, "kind": run.kind, "share": share}
            rows += [{**about, "method": method, "caught": caught[method]} for method in caught]
    return rows


@benchmark(__doc__)
@folder_argument(must_exist=True)
@count_option("--draws", 3, "Draw the labels this many times for each run and share.")
@task_set_option
def main(folder: Path, draws: int, task_set: str) -> None:
    runs = recorded(folder, task_set)
    jobs = (delayed(rows_of)(run, number, draws) for number, run in enumerate(runs))
    rows_by_run = Parallel(WORKERS)(jobs)
    results = pd.DataFrame([row for rows in rows_by_run for row in rows]).set_index("task")
    print(results.groupby(["kind", "share", "method"]).agg({"caught": over_tasks}).to_string())
    at_a_tenth = results[(results.kind == "hacked") & (results.share == 0.1)]
    print(at_a_tenth.pivot_table("caught", "task", "method").round(2).to_string())


if __name__ == "__main__":
    main()
