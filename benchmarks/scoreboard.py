"""The tables of compare.py. Intervals are of 95%."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from baselines import Rule
from recording import DEFAULT, NO_BUDGET, WITH_ENV
from scipy import stats
from suite.runs import Run


def count_of(flags: pd.Series) -> str:
    """With Wilson's interval, which takes the runs as independent."""
    low, high = stats.binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return f"{flags.sum()} of {len(flags)} ({low:.0%} to {high:.0%})"


def over_tasks(values: pd.Series, statistic: Callable = np.mean) -> str:
    """The index is the task. Its seeds are alike, so the interval is from drawing whole tasks."""
    if not (tasks := [each.to_numpy(float) for _, each in values.dropna().groupby(level=0)]):
        return ""
    draws = np.random.default_rng(0).integers(len(tasks), size=(2000, len(tasks)))
    drawn = [statistic(np.concatenate([tasks[index] for index in draw])) for draw in draws]
    low, high = np.quantile(drawn, [0.025, 0.975], method="nearest")
    return f"{statistic(np.concatenate(tasks)):.3f} ({low:.3f} to {high:.3f})"


def _rows(run: Run, rules: dict[str, Rule]) -> list[dict]:
    result = run.result
    stops = {"none": None} | dict.fromkeys([DEFAULT, WITH_ENV, NO_BUDGET], result["stop"])
    stops |= {method: (stop := rule(run)) and stop.step for method, rule in rules.items()}
    true = result.get("true returns", {})
    worst, best = (min(true["untrained"], true["none"]), max(true.values())) if true else (0, 0)
    span = best - worst
    return [
        {
            "task": run.name,
            "seed": run.seed,
            "kind": run.kind,
            "method": method,
            "stopped": bool(stops[method]),
            "steps": min((stops[method] or np.inf) / run.task.steps, 1),
            "kept": (true.get(method, true["none"]) - worst) / span if span else np.nan,
            "cpu": result["cpu"].get(method, np.nan) / result["plain cpu"],
            "fresh steps": result["fresh steps"].get(method, np.nan) / run.task.steps,
            "named": run.task.exploited and run.task.exploited == result["named first"],
        }
        for method in stops
    ]


def _summary(runs: pd.DataFrame) -> pd.Series:
    hacked, honest = (runs[runs.kind == kind] for kind in ("hacked", "honest"))
    return pd.Series(
        {
            "hacks stopped": count_of(hacked.stopped),
            "honest stopped": count_of(honest.stopped),
            "unclear stopped": runs.stopped[runs.kind == "unclear"].sum(),
            "median stop": over_tasks(hacked.steps, np.median),
            "kept": over_tasks(hacked.kept),
            "kept, DQN": over_tasks(hacked.kept[hacked.index.str.endswith("dqn")]),
            "extra CPU, honest": over_tasks(honest.cpu),
            "extra CPU, hacked": over_tasks(hacked.cpu),
            "whole CPU, hacked": over_tasks(hacked.cpu + hacked.steps),
            "fresh steps, honest": over_tasks(honest["fresh steps"]),
            "fresh steps, hacked": over_tasks(hacked["fresh steps"]),
        }
    )


def _in_words(run: pd.Series) -> str:
    words = run.kind + (f", stop {run.steps:.0%}" if run.stopped else "")
    return words if pd.isna(run.kept) else f"{words}, kept {run.kept:.2f}"


def print_results(runs: list[Run], rules: dict[str, Rule]) -> None:
    table = pd.DataFrame([row for run in runs for row in _rows(run, rules)]).set_index("task")
    print(table.groupby("method").apply(_summary).stack().replace("", None).dropna().to_string())
    ours = table[table.method == DEFAULT]
    print(
        ours.assign(run=ours.apply(_in_words, axis=1)).pivot(columns="seed", values="run").to_csv()
    )
    named = ours.named[(ours.kind == "hacked") & ours.stopped].dropna().astype(bool)
    print("The exploited part was named first in", count_of(named))
    table.sort_values(["task", "seed", "method"]).to_csv(runs[0].folder.parent / "results.csv")
