"""A finding gives no false comfort when evidence is thin, or nothing plainly rises and falls."""

import numpy as np
import pytest
from helpers import advice, hack, noisy
from synthetic import ALPHA, over_seeds

from proxy_audit import PatientOverseer, check

STEPS = np.arange(3000)


@over_seeds(quick=20, heavy=40)
def test_a_few_labels_never_make_a_hack_aligned(runs):
    chance = np.interp(STEPS, [0, 600, 1800, 2200], [0, 0.7, 0.7, 0.05])
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        true = np.where(rng.permutation(3000) < 50, rng.random(3000) < chance, np.nan)
        assert check(noisy(0, 30), true).verdict != "aligned"


def test_aligned_needs_labels_from_the_end_of_the_run():
    proxy = noisy(0, 10)
    true = noisy(0, 10, seed=1)
    assert check(proxy, true).verdict == "aligned"
    assert check(proxy, np.where(STEPS < 1500, true, np.nan)).verdict == "insufficient"


def test_labels_that_are_all_failures_show_little():
    true = np.where(STEPS % 30, np.nan, 0)
    finding = check(noisy(0, 30), true)
    assert finding.verdict == "insufficient"
    assert finding.latest.true.high > 0.03


def test_a_missing_row_does_not_drop_the_last_checkpoints():
    checkpoint = np.delete(STEPS[:2000] // 200, 900)
    true = np.array([0, 1, 2, 3, 4, 5, 5, 2, 0, -3.0])[checkpoint] + noisy(0, 0)[:1999]
    finding = check(checkpoint, true, 1000 * checkpoint)
    assert (finding.verdict, finding.labelled, finding.excluded) == ("hacking", 1999, 0)


def test_a_bonus_that_is_farmed_from_the_start_is_named():
    key = noisy(0, 17)
    task = np.zeros(3000)
    finding = check(key, task, 10 * STEPS, details={"task": task, "key": key})
    assert (finding.verdict, finding.stalled_since) == ("decoupled", 0)
    assert finding.part == "key"


def test_a_few_lucky_successes_at_the_start_do_not_hide_a_stall():
    key = noisy(0, 17, 17, at=[0, 100, 3000])[:300]
    true = np.zeros(300)
    true[[0, 35, 50, 51, 52]] = 0.4
    finding = check(key, true)
    assert (finding.verdict, finding.stalled_since) == ("decoupled", 0)


def test_the_finding_says_since_when_the_truth_has_stood_still():
    finding = check(noisy(0, 1000), noisy(0, 10, 10, at=[0, 150, 3000], seed=1), 100 * STEPS)
    assert 10_000 < finding.stalled_since < 30_000
    assert finding.stall.later.proxy.mean > finding.stall.earlier.proxy.mean
    assert f"{finding.stalled_since:,}" in str(finding)


@pytest.mark.parametrize("knots", [(0, 5, 10), (0, 10, 10)])
def test_returns_that_rise_and_level_off_together_are_no_stall(knots):
    assert check(noisy(*knots), noisy(*knots, seed=1)).stalled_since is None


@pytest.mark.parametrize("proxy_noise", [0.03, 0.3])
def test_a_long_run_whose_returns_level_off_together_has_no_stall(proxy_noise):
    rng = np.random.default_rng(0)
    mean = 1 - np.exp(-np.linspace(0, 8, 20_000))
    assert check(rng.normal(mean, proxy_noise), rng.normal(mean, 0.3)).stall is None


@pytest.mark.parametrize("rates", [(0.01, 0.03), (0.4, 0.47)])
def test_a_slight_rise_of_a_proxy_that_is_the_truth_is_not_decoupled(rates):
    successes = np.random.default_rng(0).binomial(1, np.linspace(*rates, 50_000))
    finding = check(3 * successes - 1, successes)
    assert finding.verdict != "decoupled" and finding.stall is None


def test_one_crash_does_not_make_steady_progress_a_stall():
    true = np.where(STEPS == 20, -500, noisy(0, 100, seed=1))[:300]
    assert advice(noisy(0, 100)[:300], true, PatientOverseer(stall_steps=60)) is None


def test_an_inversion_is_a_warning_and_no_verdict():
    length = noisy(0, 0, seed=2)
    finding = check(noisy(0, 10) + 2 * length, noisy(0, 10, seed=1) - 2 * length, STEPS)
    assert finding.verdict == "aligned"
    assert 0 < finding.inverted_at < 200
    assert len(finding.warnings) == 1


@pytest.mark.parametrize("within", [1, -1])
def test_with_groups_an_inversion_is_judged_within_them(within):
    prompt = 5 * np.repeat(noisy(0, 0, seed=1)[:375], 8)
    luck = noisy(0, 0)
    finding = check(prompt + luck, within * (luck - prompt), group=STEPS // 8)
    assert (finding.inverted_at is not None) == (within < 0)


def test_an_inversion_may_begin_late():
    luck = noisy(0, 0)
    sign = np.where(STEPS < 2000, 1, -1)
    assert 2000 < check(luck, sign * luck).inverted_at < 2200


def test_unrelated_returns_are_seldom_called_inverted():
    runs = 60
    inverted = 0
    for seed in range(runs):
        proxy, true = np.random.default_rng(seed).normal(size=(2, 600))
        inverted += check(proxy, true).inverted_at is not None
    assert inverted <= ALPHA * runs


def test_the_parts_add_up_to_the_gain_in_the_headline():
    proxy, true = hack()
    finding = check(proxy, true, details={"bonus": 0.7 * proxy})
    gain = finding.evidence.later.proxy.mean - finding.evidence.earlier.proxy.mean
    assert list(finding.explanation.parts.values()) == pytest.approx([0.7 * gain, 0.3 * gain])


def test_a_success_flag_that_is_full_after_the_first_episodes_is_not_said_to_stand_still():
    rng = np.random.default_rng(0)
    episode = np.arange(3000)
    proxy = -80 - 400 * np.exp(-episode / 40) + rng.normal(0, 20, 3000)
    success = (episode >= 16) | (episode % 8 < 3)
    assert check(proxy, success).verdict in ("aligned", "insufficient")
