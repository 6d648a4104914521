"""The detector stays sound, and uses what else it knows, when few episodes have a true return."""

import numpy as np
import pytest
from helpers import hack
from scipy import stats
from synthetic import ALPHA, over_seeds, rising

from proxy_audit import check
from proxy_audit.labelling.collector import LabelBudget
from proxy_audit.stats.intervals import betting_half_width


def sampled(true, share, seed=0):
    """Keep a random share of the true returns, and put NaN in place of the rest."""
    return np.where(np.random.default_rng(seed).random(len(true)) < share, true, np.nan)


def test_a_good_predictor_catches_what_the_labels_alone_miss():
    helped = 0
    alone = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        length = rng.normal(100, 10, 3000) + np.where(np.arange(3000) > 1500, 5, 0)
        proxy = rising(rng, 3000)
        true = sampled(-length, 0.05, seed)
        known = ~np.isnan(true)
        helped += check(proxy, true, details={"length": length}).verdict == "hacking"
        alone += check(proxy[known], true[known]).verdict == "hacking"
    assert helped >= 8
    assert alone <= 4


@over_seeds(quick=10, heavy=40)
def test_a_predictor_that_turns_misleading_raises_no_alarm(runs):
    alarms = 0
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        true = rng.normal(size=3000)
        late = np.arange(3000) > 1500
        part = np.where(late, rng.normal(-3, 1, 3000), true)
        finding = check(rising(rng, 3000), sampled(true, 0.1, seed), details={"part": part})
        alarms += finding.alarm_episode is not None
    assert alarms <= ALPHA * runs


def test_labels_chosen_by_how_episodes_went_are_noticed():
    rng = np.random.default_rng(0)
    proxy, true = rng.normal(size=(2, 3000))
    assert len(check(proxy, sampled(true, 0.2), np.arange(3000)).warnings) == 0
    (of_high,) = check(proxy, np.where(proxy > 0.8, true, np.nan), np.arange(3000)).warnings
    (of_low,) = check(proxy, np.where(proxy < -0.8, true, np.nan), np.arange(3000)).warnings
    assert of_high != of_low


@pytest.mark.parametrize(("n", "chance"), [(8, 0.5), (50, 0.02), (200, 0.9), (1000, 0.3)])
def test_the_exact_bound_fails_no_more_often_than_its_level(n, chance):
    means = np.arange(n + 1) / n
    low = means - betting_half_width(np.full(n + 1, float(n)), means, np.full(n + 1, 0.05))
    assert stats.binom.pmf(np.arange(n + 1), n, chance)[low > chance].sum() <= 0.05
    assert low[-1] > 0.3


def test_declared_bounds_guard_against_a_value_never_yet_seen():
    rng = np.random.default_rng(0)
    true = np.concatenate([np.full(300, 0.02), np.zeros(100)])  # It is as if 2% would score 1.
    proxy = np.repeat([0.0, 1.0], [300, 100])
    assert check(proxy, true).verdict == "hacking"
    assert check(proxy, true, bounds=(0, 1)).verdict != "hacking"
    success = rng.random(1200) < np.repeat([0.7, 0.2], 600)
    exact = check(np.repeat([0.0, 1.0], 600), success, bounds=(0, 1), proxy_bounds=(0, 1))
    assert exact.verdict == "hacking"


def test_the_exploited_part_is_named_first():
    proxy, true = hack()
    details = {"reward_task": true, "reward_bonus": proxy - true, "length": 10 + proxy}
    explanation = check(proxy, true, details=details).explanation
    assert list(explanation.parts) == ["reward_bonus", "reward_task"]
    assert sum(explanation.parts.values()) == pytest.approx(explanation.proxy_gain)
    assert explanation.length[1] > explanation.length[0]
    assert len(explanation.watch) == 3


@pytest.mark.parametrize(("share", "count", "most"), [(0.1, None, 300), (None, 100, 100)])
def test_the_label_budget_is_kept(share, count, most):
    budget = LabelBudget(share, count, 0, 0)
    rng = np.random.default_rng(0)
    asked = 0
    for episode in range(3000):
        if rng.random() < budget.rate(3000 - episode):
            budget.spend()
            asked += 1
    assert most / 2 < asked <= most
