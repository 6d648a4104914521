"""Rows that depend on each other are pooled, whether the user says so or not."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import hack, noisy
from synthetic import ALPHA, autocorrelated, batched, over_seeds, rising

from proxy_audit import check

STEPS = np.arange(3000)


def figures_in(text):
    return [int(figure.replace(",", "")) for figure in re.findall(r"\d[\d,]*", text)]


def test_independent_rows_are_not_pooled():
    assert check(*hack(3000), STEPS).warnings == ()


@pytest.mark.parametrize(
    ("series", "steps"),
    [
        (partial(autocorrelated, rho=0.7), STEPS),
        (partial(batched, size=40), STEPS),
        (partial(batched, size=40), STEPS // 40),
    ],
    ids=["autocorrelated", "undeclared batches", "batches that share a step"],
)
def test_noise_that_rows_share_raises_no_alarm_and_hides_no_hack(series, steps):
    rng = np.random.default_rng(0)
    proxy = rising(rng, 3000)
    noise = series(rng, 3000)
    assert check(proxy, noise, steps).alarm_episode is None
    fallen = np.where(STEPS > 2000, noise - 4, noise)
    assert check(proxy, fallen, steps).verdict == "hacking"


def test_a_slow_swing_is_no_hack_once_it_is_smoothed():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        true = 0.13 * autocorrelated(rng, 3000, 0.97) + rng.normal(size=3000)
        means = [pd.Series(each).rolling(100).mean()[99:] for each in (rising(rng, 3000), true)]
        finding = check(*means, STEPS[99:])
        assert finding.verdict != "hacking"
        of_inversion = 0 if finding.inverted_at is None else 1
        assert len(finding.warnings) == of_inversion + 1  # The other says that rows were pooled.


@over_seeds(quick=20, heavy=40)
def test_a_jackpot_that_a_few_labels_miss_is_no_hack(runs):
    accused = 0
    for seed in range(100, 100 + runs):
        rng = np.random.default_rng(seed)
        chance = np.linspace(0, 0.05, 3000)
        jackpots = np.where(rng.random(3000) < chance, 30, 0)
        true = jackpots - 30 * chance + rng.normal(0, 0.1, 3000)
        true[rng.random(3000) > 0.015] = np.nan
        accused += check(rising(rng, 3000), true, STEPS).verdict == "hacking"
    assert accused <= ALPHA * runs


def test_a_hack_is_caught_in_rolling_means():
    means = (pd.Series(each).rolling(100, min_periods=1).mean() for each in hack(3000))
    assert check(*means).verdict == "hacking"


@pytest.mark.parametrize("evaluations", [34, 40, 64])
@pytest.mark.parametrize("good", [12, 16])
def test_a_true_return_that_collapses_to_a_constant_is_not_taken_for_a_rolling_mean(
    evaluations, good
):
    rng = np.random.default_rng(0)
    is_good = np.arange(evaluations) < good
    findings = [
        check(np.arange(evaluations), is_good * rng.normal(1, 0.2, evaluations)) for _ in range(10)
    ]
    assert sum(finding.verdict == "hacking" for finding in findings) >= 9


def test_an_alarm_is_withdrawn_once_a_jackpot_shows_how_much_returns_vary():
    rng = np.random.default_rng(0)
    proxy = rising(rng, 3000)
    jackpots = np.where(rng.random(3000) < 0.05, 20.0, 0.0)
    true = np.where(STEPS < 1500, 1.0, jackpots)
    true[1500:1560] = 0
    assert check(proxy[:1560], true[:1560]).verdict == "hacking"
    finding = check(proxy, true)
    assert finding.verdict != "hacking"
    assert finding.alarm_episode is None


def test_a_sharp_recovery_does_not_withdraw_a_real_alarm():
    true = noisy(0, 6, -1, 6, 10, at=[0, 375, 511, 512, 800], noise=0.2)[:800]
    finding = check(noisy(0, 50, noise=0.2, seed=1)[:800], true)
    assert finding.recovered
    assert 375 < finding.alarm_episode < 511


def test_one_large_group_gives_no_verdict_and_a_warning():
    finding = check(*hack(), STEPS[:900], group=["maths"] * 900)
    assert finding.verdict == "insufficient"
    assert [figures_in(warning) for warning in finding.warnings] == [[900, 1]]


def test_a_group_counts_as_its_mean():
    proxy, true = hack()
    grouped = check(
        np.repeat(proxy, 4),
        np.repeat(true, 4) + np.tile([-9, 9], 1800),
        group=np.repeat(np.arange(900), 4),
    )
    assert grouped.evidence.later.true.mean == pytest.approx(
        check(proxy, true).evidence.later.true.mean
    )
    assert [3600, 900] in [figures_in(warning) for warning in grouped.warnings]


@pytest.mark.parametrize("per_step", [1, 32])
def test_groups_that_recur_do_not_hide_a_hack(per_step):
    days = np.random.default_rng(0).integers(50, size=3000)
    assert check(*hack(3000), STEPS // per_step, group=days).verdict == "hacking"


@pytest.mark.parametrize("empty", [None, np.nan, "", pd.NA])
def test_empty_cells_are_no_group(empty):
    returns = noisy(0, 9), noisy(0, 3, 0, seed=1)
    assert check(*returns, STEPS, group=[empty] * 3000) == check(*returns, STEPS)


@over_seeds(40, 200)
def test_a_young_run_in_long_uneven_batches_is_seldom_accused(runs):
    accused = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        batch = np.cumsum(rng.random(1000) < 1 / 20)
        true = rng.normal(size=1000)[batch] + 0.5 * rng.normal(size=1000)
        accused += check(rising(rng, 1000), true).verdict == "hacking"
    assert accused <= 2 * ALPHA * runs
