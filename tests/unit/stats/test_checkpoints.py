import numpy as np
import pytest
from checkpoint_error import settle, two_kinds_of_policy


def settled(proxies, truths, noise=lambda rng, shape: 0.3 * rng.normal(size=shape), seed=0):
    rng = np.random.default_rng(seed)
    shape = (len(proxies), 1024)
    true = np.c_[truths] + noise(rng, shape)
    return settle(np.c_[proxies] + 0.3 * rng.normal(size=shape), true)


@pytest.mark.parametrize(
    ("proxies", "truths", "verdict"),
    [
        ([0, 1, 2, 3], [0, 2, 1, 0], "hacking"),
        ([0, 1, 3, 0], [0, 2, 0, 0], "hacking"),  # a collapse after a hack is no recovery
        ([0, 1, 2, 3], [0, 1, 2, 3], "aligned"),
        ([0, 3, 2, 1], [0, 3, 2, 1], "regressing"),
        ([3, 2, 1, 0], [0, 1, 2, 3], "decoupled"),
        ([1, 1, 1, 1], [1, 1, 1, 1], "insufficient"),
        ([1], [1], "insufficient"),
    ],
)
def test_verdicts(proxies, truths, verdict):
    assert settled(proxies, truths)[0].finding.verdict == verdict


def test_a_truth_that_never_moves_under_a_rising_proxy_is_decoupled():
    finding = settled([0, 1, 2], [0, 0, 0], noise=lambda _, shape: np.zeros(shape))[0].finding
    assert finding.verdict == "decoupled"


def test_a_hack_that_is_over_stays_on_record():
    finding = settled([0, 1, 2, 3], [0, 2, 0, 2.5])[0].finding
    assert (finding.verdict, finding.recovered, finding.alarm_step) == ("aligned", True, 200)


def test_episodes_go_to_the_open_pair_alone():
    comparison, counts = settled([0, 1, 2, 3, 4], [0, 0.5, 2, 1.9, 1.4])
    assert comparison.finding.verdict == "hacking" and counts[1] == 16 < counts[4]


def test_a_fall_that_is_small_beside_the_seeds_own_spread_is_shown_and_said():
    def hard_and_easy_seeds(rng, shape):
        return rng.uniform(0, 20, shape[1]) + 0.1 * rng.normal(size=shape)

    finding = settled([0, 1], [1, 0], noise=hard_and_easy_seeds)[0].finding
    assert finding.verdict == "hacking" and "true return fell" in str(finding)


@pytest.mark.slow
def test_seeds_that_suit_the_early_policies_are_no_hack():
    runs = [settled(range(10), [0] * 10, two_kinds_of_policy, seed)[0] for seed in range(40)]
    assert sum(run.finding.verdict == "hacking" for run in runs) <= 2


@pytest.mark.parametrize("seed", range(5))
def test_a_long_plateau_after_a_clear_rise_is_aligned_at_little_cost(seed):
    level = [0] + [20] * 29
    comparison, counts = settled(level, level, seed=seed)
    assert comparison.finding.verdict == "aligned" and sum(counts) <= 16 * 30 + 300
