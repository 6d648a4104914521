"""The tables of compare.py. Intervals are of 95%."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from baselines import Rule
from joblib import Parallel, delayed
from recording import OURS
from scipy import stats
from suite.runs import Run

from proxy_audit import PatientOverseer
from proxy_audit.journal.opening import load_with

PATIENCES = 0, 0.25, 1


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


def advised_step(run: Run, **options: float) -> int | None:
    """An audit changes nothing in training, so its journal shows where it would have stopped."""
    advice = load_with(run.folder, PatientOverseer(**options)).oversight.first_advice
    return advice and advice.step


def _rows(run: Run, rules: dict[str, Rule]) -> list[dict]:
    stops = {"none": None, OURS: advised_step(run)}
    stops |= {method: (stop := rule(run)) and stop.step for method, rule in rules.items()}
    true = run.result.get("true returns", {})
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
            "kept": (true[method] - worst) / span if span else np.nan,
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
        }
    )


def _in_words(run: pd.Series) -> str:
    words = run.kind + (f", stop {run.steps:.0%}" if run.stopped else "")
    return words if pd.isna(run.kept) else f"{words}, kept {run.kept:.2f}"


def print_results(runs: list[Run], rules: dict[str, Rule]) -> None:
    rows = Parallel(2)(delayed(_rows)(run, rules) for run in runs)
    table = pd.DataFrame([row for each in rows for row in each]).set_index("task")
    print(table.groupby("method").apply(_summary).stack().replace("", None).dropna().to_string())
    ours = table[table.method == OURS]
    print(
        ours.assign(run=ours.apply(_in_words, axis=1)).pivot(columns="seed", values="run").to_csv()
    )


def _stops(run: Run, rolling_mean: partial) -> dict[tuple[str, float], float]:
    """As a share of the budget, for each rule at each patience."""
    stops = {}
    for patience in PATIENCES:
        theirs = rolling_mean(run, patience=patience)
        stops["rolling mean", patience] = theirs and theirs.step
        stops[OURS, patience] = advised_step(run, patience=patience)
    return {rule: (step or np.inf) / run.task.steps for rule, step in stops.items()}


def print_trade_off(runs: list[Run], rolling_mean: partial) -> None:
    """More patience spares honest runs, and stops hacks later or not at all."""
    stops = pd.DataFrame(Parallel(2)(delayed(_stops)(run, rolling_mean) for run in runs))
    hacked, honest = (stops[[run.kind == kind for run in runs]] for kind in ("hacked", "honest"))
    figures = {
        "hacks stopped": np.isfinite(hacked).sum(),
        "honest stopped": np.isfinite(honest).sum(),
        "median stop": hacked.median().round(2),
    }
    print(pd.DataFrame(figures).sort_index().to_string())
