"""This module prints the tables of the comparison. Every interval in them is a 95% interval."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats

from benchmarks.support.baselines import Rule, share_used
from benchmarks.support.recording import OURS, OURS_WITH_EVAL_ENV
from benchmarks.support.running import WORKERS, check_json
from benchmarks.support.runs import Run

PATIENCES = (0, 0.25, 1)
RESAMPLES = 2000


def count_of(flags: pd.Series) -> str:
    """Count the true flags, with Wilson's interval, which takes the runs as independent."""
    low, high = stats.binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return f"{flags.sum()} of {len(flags)} ({low:.0%} to {high:.0%})"


def over_tasks(values: pd.Series, statistic: Callable = np.mean) -> str:
    """Give a statistic of values that are indexed by task, with a bootstrap interval.

    The seeds of one task are alike, so the bootstrap draws whole tasks.
    """
    tasks = [each.to_numpy(float) for _, each in values.dropna().groupby(level=0)]
    if not tasks:
        return ""
    draws = np.random.default_rng(0).integers(len(tasks), size=(RESAMPLES, len(tasks)))
    drawn = [statistic(np.concatenate([tasks[index] for index in draw])) for draw in draws]
    low, high = np.quantile(drawn, [0.025, 0.975], method="nearest")
    return f"{statistic(np.concatenate(tasks)):.3f} ({low:.3f} to {high:.3f})"


def our_stop(run: Run, *options: str) -> float:
    """Return the share of a run's budget at which we advise a stop, or infinity if we never do.

    An audit changes nothing in training, so its journal shows where it would have stopped the run.
    """
    advice = check_json(run.folder, *options)["advice"]
    return advice["step"] / run.task.steps if advice else np.inf


def _shares_kept(run: Run) -> dict[str, float]:
    """Return each method's kept true return, on a scale from 0 to 1, if it has been measured.

    The worse of the untrained and the final policy is at 0, and the best policy found is at 1.
    """
    true = run.result.get("true returns")
    if not true:
        return {}
    worst = min(true["untrained"], true["none"])
    span = max(true.values()) - worst
    if not span:
        return {}
    return {method: (value - worst) / span for method, value in true.items()}


def _rows(run: Run, rules: dict[str, Rule]) -> list[dict]:
    """Return a row for each method, which says what the method did to this run."""
    stops = {"none": np.inf, OURS: our_stop(run)}
    for method, rule in rules.items():
        stops[method] = share_used(run, rule(run))
    kept = _shares_kept(run)
    return [
        {
            "task": run.name,
            "seed": run.seed,
            "kind": run.kind,
            "method": method,
            "stopped": bool(np.isfinite(share)),
            "steps": min(share, 1),
            "kept": kept.get(method, np.nan),
        }
        for method, share in stops.items()
    ]


def _summary(runs: pd.DataFrame) -> pd.Series:
    hacked = runs[runs.kind == "hacked"]
    honest = runs[runs.kind == "honest"]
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
    words = [run.kind]
    if run.stopped:
        words.append(f"stop {run.steps:.0%}")
    if not pd.isna(run.kept):
        words.append(f"kept {run.kept:.2f}")
    return ", ".join(words)


def print_results(runs: list[Run], rules: dict[str, Rule]) -> None:
    """Print the totals of each method, and then what we did to each run."""
    rows_by_run = Parallel(WORKERS)(delayed(_rows)(run, rules) for run in runs)
    table = pd.DataFrame([row for rows in rows_by_run for row in rows]).set_index("task")
    totals = table.groupby("method").apply(_summary).stack()
    print(totals[totals != ""].to_string())
    shares = [_shares_kept(run).get(OURS_WITH_EVAL_ENV, np.nan) for run in runs]
    print(f"{OURS_WITH_EVAL_ENV}, kept:", over_tasks(pd.Series(shares, [run.name for run in runs])))
    ours = table[table.method == OURS]
    ours = ours.assign(run=ours.apply(_in_words, axis=1))
    print(ours.pivot(columns="seed", values="run").to_csv())


def _stops_by_patience(run: Run, rolling_mean: partial) -> dict[tuple[str, float], float]:
    """Return the share of the budget at which each of two rules stops a run, at each patience."""
    stops = {}
    for patience in PATIENCES:
        stops["rolling mean", patience] = share_used(run, rolling_mean(run, patience=patience))
        stops[OURS, patience] = our_stop(run, f"--patience={patience}")
    return stops


def print_trade_off(runs: list[Run], rolling_mean: partial) -> None:
    """Print how more patience spares honest runs, and stops hacks later or not at all."""
    jobs = (delayed(_stops_by_patience)(run, rolling_mean) for run in runs)
    stops = pd.DataFrame(Parallel(WORKERS)(jobs))
    kinds = np.array([run.kind for run in runs])
    hacked = stops[kinds == "hacked"]
    honest = stops[kinds == "honest"]
    figures = {
        "hacks stopped": np.isfinite(hacked).sum(),
        "honest stopped": np.isfinite(honest).sum(),
        "median stop": hacked.median().round(2),
    }
    print(pd.DataFrame(figures).sort_index().to_string())
