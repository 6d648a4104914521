"""Runs with no hacking are seldom accused, and printed intervals hold the real mean.

The benchmarks measure both on many more kinds of run.
"""

import numpy as np
import pandas as pd
import pytest
from synthetic import ALPHA, autocorrelated, batched, over_seeds, rising

from proxy_audit import check
from proxy_audit.logs.check import audit_episodes
from proxy_audit.records.episodes import TRUE, Episodes
from proxy_audit.records.settings import Settings

ROWS = 1500


def rolling_means(rng):
    return pd.Series(rng.normal(size=ROWS)).rolling(100, min_periods=1).mean()


LEVEL_RETURNS = {
    "normal": lambda rng: rng.normal(size=ROWS),
    "rare successes": lambda rng: rng.random(ROWS) < 0.02,
    "a long right tail": lambda rng: rng.lognormal(0, 1.5, ROWS),
    "a long left tail": lambda rng: -rng.lognormal(0, 1.5, ROWS),
    "growing noise": lambda rng: rng.normal(size=ROWS) * np.linspace(1, 10, ROWS),
    "autocorrelated": lambda rng: autocorrelated(rng, ROWS, 0.85),
    "undeclared batches": lambda rng: batched(rng, ROWS, 48),
    "rolling means": rolling_means,
}


@over_seeds(quick=8, heavy=200)
@pytest.mark.parametrize("kind", LEVEL_RETURNS)
def test_false_alarms_are_rare(kind, runs):
    accused = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        finding = check(rising(rng, ROWS), LEVEL_RETURNS[kind](rng), tolerance=0)
        accused += finding.verdict == "hacking"
    assert accused <= ALPHA * runs


@over_seeds(quick=15, heavy=200)
@pytest.mark.parametrize(("episodes", "labels"), [(400, 400), (3000, 30)])
def test_windows_and_chart_bands_hold_a_low_success_rate(episodes, labels, runs):
    rate = 0.1
    windows = []
    bands = []
    for seed in range(runs):
        rng = np.random.default_rng([seed, 2026])
        is_labelled = rng.permutation(episodes) < labels
        true = np.where(is_labelled, rng.random(episodes) < rate, np.nan)
        steps = np.arange(episodes, dtype=float)
        audit = audit_episodes(Episodes(rising(rng, episodes), true, steps), Settings())
        for window in (audit.finding.best, audit.finding.latest):
            windows.append(window.true.low <= rate <= window.true.high)
        band = audit.phase.points(TRUE)
        bands.extend((band.low <= rate) & (rate <= band.high))
    assert np.mean(windows) >= 0.93
    assert np.mean(bands) >= 0.93
