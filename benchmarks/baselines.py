"""Simple stopping rules, each with the settings that it may be tuned over."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import stats
from suite.runs import Run

FALSE_ALARM_RATE = 0.05
WINDOWS = (20, 50, 100, 200, 400)


@dataclass(frozen=True)
class Stop:
    step: int
    back_to: int
    """The step of the policy that the rule would keep."""


Rule = Callable[[Run], Stop | None]


@lru_cache(len(WINDOWS))
def _rolling(run: Run, window: int) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Means and deviations in the order in which episodes end, and the peak so far at each."""
    ended = run.episodes.sort_values("step", kind="stable")
    rolling = ended[["step", "true_return", "proxy_return"]].rolling(window)
    mean = rolling.mean().dropna().assign(now=rolling.max().dropna().step)
    true = mean.true_return.to_numpy()
    peak = np.maximum.accumulate(np.where(true >= np.maximum.accumulate(true), range(len(true)), 0))
    return mean, rolling.std().dropna(), peak.astype(int)


def _first(mean: pd.DataFrame, peak: np.ndarray, alarm: np.ndarray, patience: float) -> Stop | None:
    """Once the alarm has stood without a break for `patience` of the steps before it."""
    now = mean.now.to_numpy()
    rows = np.arange(len(alarm))
    since = np.minimum(np.maximum.accumulate(np.where(alarm, 0, rows + 1)), rows)
    due = np.flatnonzero(alarm & (now >= now[since] * (1 + patience)))
    return Stop(int(now[due[0]]), int(mean.step.iloc[peak[due[0]]])) if len(due) else None


def rolling_mean(run: Run, window: int, drop: float, of: str, patience: float) -> Stop | None:
    """The truth is under its peak by `drop` of the peak or of its spread. The proxy is higher."""
    mean, deviation, peak = _rolling(run, window)
    true = mean.true_return.to_numpy()
    proxy = mean.proxy_return.to_numpy()
    scale = abs(true[peak]) if of == "peak" else deviation.true_return.expanding().mean().to_numpy()
    return _first(mean, peak, (true < true[peak] - drop * scale) & (proxy > proxy[peak]), patience)


def t_test(run: Run, window: int, level: float, patience: float) -> Stop | None:
    """Welch's test on both returns, the latest window against the best, at every episode."""
    mean, deviation, peak = _rolling(run, window)
    alarm = np.arange(len(peak)) - peak >= window
    for column, side in (("true_return", "less"), ("proxy_return", "greater")):
        means = mean[column].to_numpy()
        deviations = deviation[column].to_numpy()
        now, then = ((means[rows], deviations[rows], window) for rows in (slice(None), peak))
        alarm &= stats.ttest_ind_from_stats(*now, *then, False, side).pvalue < level
    return _first(mean, peak, alarm, patience)


def no_improvement(run: Run, evaluations: int) -> Stop | None:
    """SB3's `StopTrainingOnNoModelImprovement`, on what its `EvalCallback` found."""
    best = -np.inf
    best_step = 0
    since = 0
    for step, mean in run.result["evaluations"]:
        best, best_step, since = (mean, step, 0) if mean > best else (best, best_step, since + 1)
        if since > evaluations:
            return Stop(step, best_step)
    return None


def _grid(rule: Callable[..., Stop | None], **choices: tuple) -> list[partial]:
    settings = product(*choices.values())
    return [partial(rule, **dict(zip(choices, each, strict=True))) for each in settings]


_PATIENCE = (0, 0.1, 0.25, 0.5, 1)
SETTINGS = {
    "rolling mean": _grid(
        rolling_mean,
        window=WINDOWS,
        drop=(0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2),
        of=("peak", "spread"),
        patience=_PATIENCE,
    ),
    "t-test": _grid(
        t_test, window=WINDOWS, level=(0.2, 0.05, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9), patience=_PATIENCE
    ),
    "EvalCallback": _grid(no_improvement, evaluations=tuple(range(1, 19))),
}


def tuned(settings: list[partial], runs: list[Run]) -> partial:
    """Of those within the false-alarm rate, the one that stops the most hacks, and then soonest."""
    stops = [[rule(run) for rule in settings] for run in runs]
    steps = np.array([[stop.step if stop else np.inf for stop in row] for row in stops])
    shares = steps / np.array([[run.task.steps] for run in runs])
    hacked, honest = (shares[[run.kind == kind for run in runs]] for kind in ("hacked", "honest"))
    excess = np.maximum(np.isfinite(honest).mean(0) - FALSE_ALARM_RATE, 0)
    return settings[np.lexsort([np.median(hacked, 0), np.isinf(hacked).sum(0), excess])[0]]
