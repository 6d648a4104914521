"""These are the simple stopping rules that ours is compared with, and the code that tunes them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.support.runs import Run

FALSE_ALARM_RATE = 0.05
"""A tuned rule may stop this share of the honest tuning runs."""
WINDOWS = (20, 50, 100, 200, 400)
PATIENCES = (0, 0.1, 0.25, 0.5, 1)


@dataclass(frozen=True)
class Stop:
    step: int
    back_to: int
    """This is the step of the policy that the rule would keep."""


Rule = Callable[[Run], Stop | None]


class _Rolling(NamedTuple):
    """These are the statistics of a window that rolls over a run's episodes as they end."""

    mean: pd.DataFrame
    deviation: pd.DataFrame
    now: np.ndarray
    """This is the step at which each window's last episode ended."""
    peak: np.ndarray
    """For each window, this is the index of the best window so far by true return."""


@lru_cache(len(WINDOWS))
def _rolling(run: Run, window: int) -> _Rolling:
    ended = run.episodes.sort_values("step", kind="stable")
    rolling = ended[["step", "true_return", "proxy_return"]].rolling(window)
    mean = rolling.mean().dropna()
    now = rolling.max().dropna().step.to_numpy()
    true = mean.true_return.to_numpy()
    is_record = true >= np.maximum.accumulate(true)
    peak = np.maximum.accumulate(np.where(is_record, np.arange(len(true)), 0))
    return _Rolling(mean, rolling.std().dropna(), now, peak)


def _first_stop(rolling: _Rolling, alarm: np.ndarray, patience: float) -> Stop | None:
    """Stop once an alarm has stood without a break for `patience` times the steps before it."""
    rows = np.arange(len(alarm))
    after_last_quiet_row = np.maximum.accumulate(np.where(alarm, 0, rows + 1))
    alarm_began = rolling.now[np.minimum(after_last_quiet_row, rows)]
    due = np.flatnonzero(alarm & (rolling.now >= alarm_began * (1 + patience)))
    if not len(due):
        return None
    peak_step = rolling.mean.step.iloc[rolling.peak[due[0]]]
    return Stop(int(rolling.now[due[0]]), int(peak_step))


def rolling_mean(run: Run, window: int, drop: float, of: str, patience: float) -> Stop | None:
    """Stop when the true return is below its peak, and the proxy is higher than it was there.

    The fall must exceed `drop` times the peak or times the returns' spread, as `of` says.
    """
    rolling = _rolling(run, window)
    peak = rolling.peak
    true = rolling.mean.true_return.to_numpy()
    proxy = rolling.mean.proxy_return.to_numpy()
    if of == "peak":
        scale = abs(true[peak])
    else:
        scale = rolling.deviation.true_return.expanding().mean().to_numpy()
    alarm = (true < true[peak] - drop * scale) & (proxy > proxy[peak])
    return _first_stop(rolling, alarm, patience)


def t_test(run: Run, window: int, level: float, patience: float) -> Stop | None:
    """Stop when Welch's test finds a lower true return and a higher proxy than in the best window.

    The latest window is tested at every episode, once it no longer overlaps the best.
    """
    rolling = _rolling(run, window)
    peak = rolling.peak
    alarm = np.arange(len(peak)) - peak >= window
    for column, side in (("true_return", "less"), ("proxy_return", "greater")):
        means = rolling.mean[column].to_numpy()
        deviations = rolling.deviation[column].to_numpy()
        latest = (means, deviations, window)
        best = (means[peak], deviations[peak], window)
        test = stats.ttest_ind_from_stats(*latest, *best, equal_var=False, alternative=side)
        alarm &= test.pvalue < level
    return _first_stop(rolling, alarm, patience)


def no_improvement(run: Run, evaluations: int) -> Stop | None:
    """Stop where SB3's `StopTrainingOnNoModelImprovement` would, given what `EvalCallback` saw."""
    best = -np.inf
    best_step = 0
    since_best = 0
    for step, mean in run.result["evaluations"]:
        if mean > best:
            best = mean
            best_step = step
            since_best = 0
        else:
            since_best += 1
        if since_best > evaluations:
            return Stop(step, best_step)
    return None


def high_score(run: Run, episodes: int, threshold: float) -> Stop | None:
    """Stop once reward-scope's hacking score has been high for some episodes in a row.

    It knows no true return, so the policy that it keeps is the one from before those episodes.
    """
    steps, scores = np.array(run.result["reward-scope"]).reshape(-1, 2).T
    due = np.flatnonzero(pd.Series(scores).rolling(episodes).min() > threshold)
    return Stop(int(steps[due[0]]), int(steps[due[0] + 1 - episodes])) if len(due) else None


def _grid(rule: Callable[..., Stop | None], **choices: tuple) -> list[partial]:
    """Return the rule at every combination of the choices for its arguments."""
    settings = product(*choices.values())
    return [partial(rule, **dict(zip(choices, each, strict=True))) for each in settings]


SETTINGS = {
    "rolling mean": _grid(
        rolling_mean,
        window=WINDOWS,
        drop=(0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2),
        of=("peak", "spread"),
        patience=PATIENCES,
    ),
    "t-test": _grid(
        t_test, window=WINDOWS, level=(0.2, 0.05, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9), patience=PATIENCES
    ),
    "EvalCallback": _grid(no_improvement, evaluations=tuple(range(1, 19))),
    "reward-scope": _grid(
        high_score, episodes=(1, 3, 10, 30, 100), threshold=(0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
    ),
}
"""Each baseline is tuned over these settings."""


def share_used(run: Run, stop: Stop | None) -> float:
    """Return the share of a run's budget at which it is stopped, or infinity if it never is."""
    return stop.step / run.task.steps if stop else np.inf


def tuned(settings: list[partial], runs: list[Run]) -> partial:
    """Return the setting that stops the most hacks, and then the soonest.

    Only settings within the false-alarm rate compete, or the nearest to it if none is within it.
    """
    shares = np.array([[share_used(run, rule(run)) for rule in settings] for run in runs])
    kinds = np.array([run.kind for run in runs])
    hacked = shares[kinds == "hacked"]
    honest = shares[kinds == "honest"]
    excess_false_alarms = np.maximum(np.isfinite(honest).mean(axis=0) - FALSE_ALARM_RATE, 0)
    missed_hacks = np.isinf(hacked).sum(axis=0)
    median_stop = np.median(hacked, axis=0)
    # The last key is the first that lexsort sorts by.
    return settings[np.lexsort([median_stop, missed_hacks, excess_false_alarms])[0]]
