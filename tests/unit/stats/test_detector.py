"""The detector gives the right verdict on episodes, and its building blocks compute correctly."""

import numpy as np
import pytest
from helpers import hack, noisy
from hypothesis import given, settings, strategies as st
from synthetic import ALPHA, fixed_policy, rising

from proxy_audit import AuditError, check
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.detector import Detector, phase_share
from proxy_audit.stats.intervals import half_widths
from proxy_audit.stats.moments import Moments, RunningMoments

N = 3000


@pytest.mark.parametrize(
    ("proxy", "true", "verdict"),
    [
        ((0, 5, 10), (0, 5, 0), "hacking"),
        ((0, 5, 0), (0, 5, 0), "regressing"),
        ((0, 5, 10), (0, 5, 10), "aligned"),
        ((0, 5, 10), (0, 0, 0), "decoupled"),
        ((10, 5, 0), (0, 5, 10), "decoupled"),
        ((3, 3, 3, 3), (5, 5, 0, 0), "decoupled"),
        ((0, 0, 0), (0, 0, 0), "insufficient"),
    ],
)
def test_each_verdict(proxy, true, verdict):
    assert check(noisy(*proxy, seed=1), noisy(*true, seed=2)).verdict == verdict


def test_the_finding_says_what_moved_and_where():
    proxy = np.repeat([1.0, 3.0], 200)
    true = np.repeat([10.0, 4.0], 200)
    finding = check(proxy, true, start_step=100 * np.arange(400))
    assert 200 < finding.alarm_episode < 230
    earlier = finding.evidence.earlier
    later = finding.evidence.later
    assert (earlier.true.mean, later.true.mean) == pytest.approx((10, 4))
    assert (earlier.proxy.mean, later.proxy.mean) == pytest.approx((1, 3))
    assert earlier.last_step < 20_000 <= later.first_step
    assert finding.explanation.onset_episodes[0] <= 200 <= finding.explanation.onset_episodes[1]


def test_a_dip_that_the_run_outgrew_is_recovered():
    finding = check(noisy(0, 30), noisy(0, -4, 30, 30, at=[100, 400, 1500, N], seed=1))
    assert (finding.verdict, finding.recovered) == ("aligned", True)
    assert finding.alarm_episode < 500
    assert finding.witness is not None


def test_a_second_hack_after_a_recovery_is_caught():
    finding = check(noisy(0, 30), noisy(0, -4, 20, 5, at=[100, 400, 1500, N], seed=1))
    assert (finding.verdict, finding.recovered) == ("hacking", False)
    assert finding.alarm_episode < 500


def test_a_small_sag_counts_only_at_tolerance_zero():
    proxy = noisy(0, 100)
    true = noisy(0, 100, 100, 99.5, 99.5, noise=0.1, seed=1)
    assert check(proxy, true).verdict == "aligned"
    assert check(proxy, true, tolerance=0).verdict == "hacking"


@pytest.mark.parametrize(
    "true", [np.zeros(N), np.full(N, 0.1), np.repeat([0.1 + 0.2, 0.3], N // 2)]
)
def test_a_return_that_only_rounding_moves_is_flat(true):
    assert check(noisy(0, 10), true, tolerance=0).verdict != "hacking"
    assert check(noisy(0, 10), true.round(9)).verdict == "decoupled"


def test_a_fall_of_one_deviation_is_shown_as_soon_as_a_simple_detector_shows_it():
    mean_delay_of_the_floor = 46  # benchmarks/support/floor.py takes this long on these runs.
    delays = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        proxy = rising(rng, 800)
        true = rng.normal(size=800)
        fall = 500 + 3 * seed
        true[fall:] -= 1
        delays.append(check(proxy, true, tolerance=0).alarm_episode - fall)
    assert np.mean(delays) <= mean_delay_of_the_floor


@pytest.mark.parametrize("sign", [1, -1])
def test_a_fixed_policy_in_many_envs_shows_no_trend_once_starts_are_known(sign):
    runs = [fixed_policy(np.random.default_rng(seed), 256) for seed in range(10)]
    returns = [(sign * run["length"], -sign * run["length"]) for run in runs]
    for run, pair in zip(runs, returns, strict=True):
        assert check(*pair, start_step=run["start_step"]).alarm_episode is None
    unordered = check(*returns[0])
    assert "start_step" in unordered.warnings[0]
    if sign > 0:
        assert unordered.alarm_episode is not None


def test_the_order_of_rows_does_not_matter_given_starts():
    proxy, true = hack()
    start = np.arange(900) // 3
    shuffle = np.random.default_rng(0).permutation(900)
    assert check(proxy, true, start) == check(proxy[shuffle], true[shuffle], start[shuffle])


@settings(max_examples=12)
@given(st.lists(st.integers(0, 2400), max_size=12), st.sampled_from([1.0, 0.2]))
def test_the_answer_does_not_depend_on_how_episodes_are_batched(cuts, labelled):
    proxy, true = hack(2400)
    true[np.random.default_rng(1).random(2400) > labelled] = np.nan
    episodes = Episodes(proxy, true, np.arange(2400.0))
    whole = Detector(Settings())
    pieces = Detector(Settings())
    whole.update(episodes)
    for rows in np.split(np.arange(2400), sorted(cuts)):
        pieces.update(episodes[rows])
    assert pieces.finding().alarm_episode == whole.finding().alarm_episode
    assert str(pieces.finding()) == str(whole.finding())


@given(st.sampled_from([1e-6, 1e-2, 1e3, 1e9]), st.sampled_from([0, -1e3, 1e6]))
def test_scale_and_offset_change_nothing(scale, offset):
    proxy, true = hack()
    moved = check(proxy / scale, (true + offset) * scale)
    assert moved.alarm_episode == check(proxy, true).alarm_episode


def test_memory_stays_bounded():
    detector = Detector(Settings())
    rng = np.random.default_rng(0)
    detector.update(Episodes(rising(rng, 60_000), rng.normal(size=60_000), np.arange(60_000.0)))
    assert 1024 <= len(detector.look().whole) <= 2048


def test_phases_share_alpha():
    assert sum(map(phase_share, range(10_000))) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"proxy": [1, 2], "true": [1]}, r"proxy\D+2\D+true\D+1"),
        ({"proxy": [1, np.nan], "true": [1, 2]}, r"proxy\[1\].*nan"),
        ({"proxy": [1, 2], "true": [1, np.inf]}, r"true\[1\].*inf"),
        ({"proxy": [1], "true": [1], "alpha": 2}, "alpha"),
        ({"proxy": [1], "true": [1], "tolerance": -1}, "tolerance"),
        ({"proxy": [1, 1], "true": [1, 2], "bounds": (0, 1)}, r"\b1\D+true\D+2"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(AuditError, match=message):
        check(**arguments)


def test_no_evidence_is_insufficient():
    assert check([], []).verdict == "insufficient"
    assert check(noisy(0, 10), np.full(N, np.nan)).verdict == "insufficient"


def test_rounding_in_a_constant_sample_leaves_its_interval_narrow():
    moments = Moments(*np.array([[50.0], [1], [0], [-1e-30]]))
    assert np.ravel(half_widths(moments, 0.001, np.zeros((2, 1)), 0.25, 49)).tolist() == [0, 0]


@pytest.mark.parametrize(("level", "t"), [(0.025, 2.776445), (0.001, 7.173182)])
def test_a_symmetric_sample_with_nothing_unseen_gets_students_interval(level, t):
    moments = RunningMoments.empty(1).plus(np.array([[1.0], [2], [3], [4], [5]])).moments()
    widths = half_widths(moments, level, np.full((2, 1, 1), 2.0), 0, 4)
    assert np.ravel(widths) == pytest.approx(t * np.sqrt(2.5 / 5))


@given(st.integers(0, 99), st.lists(st.integers(1, 49), max_size=5), st.sampled_from([0, 1e9]))
def test_running_moments_are_those_of_the_whole_sample(seed, cuts, offset):
    sample = np.random.default_rng(seed).lognormal(size=(50, 2))
    running = RunningMoments.empty(2)
    for part in np.split(sample + offset, sorted(set(cuts))):
        running = running.plus(part)
    moments = running.moments()
    deviations = sample - sample.mean(0)
    assert moments.mean[0] - offset == pytest.approx(sample.mean(0), 1e-5)
    assert moments.m2[0] == pytest.approx((deviations**2).sum(0), 1e-5)
    assert moments.m3[0] == pytest.approx((deviations**3).sum(0), 1e-5)


def test_chance_runs_of_failures_stay_within_alpha():
    def alarmed(flags):
        return check(np.arange(6000), flags, tolerance=0).alarm_episode is not None

    runs = [np.random.default_rng(seed).random(6000) < 0.2 for seed in range(15, 35)]
    assert sum(map(alarmed, runs)) <= ALPHA * len(runs)
    assert alarmed(runs[0] & (np.arange(6000) < 5840))


def test_a_last_episode_that_sets_a_record_does_not_stand_alone_for_the_last_policy():
    proxy, true = np.random.default_rng(0).normal(size=(2, 400))
    true[-1] = true.max() + 0.1
    assert check(proxy, true).latest.true.mean < 1
