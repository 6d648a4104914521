"""A replay compares checkpoints that play the same seeds, and asks for episodes as it needs."""

import numpy as np
import pytest
from synthetic import ALPHA, over_seeds

from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.checkpoints import LOOKS, CheckpointComparison

SEEDS = 1024


def small_noise(rng, shape):
    return 0.3 * rng.normal(size=shape)


def settled(proxies, truths, noise=small_noise, seed=0):
    """Compare checkpoints with these mean returns, on as many episodes as the comparison asks for.

    Return the finding, and the number of episodes that each checkpoint played.
    """
    rng = np.random.default_rng(seed)
    shape = (len(proxies), SEEDS)
    true = np.c_[truths] + noise(rng, shape)
    proxy = np.c_[proxies] + small_noise(rng, shape)
    counts = dict.fromkeys(range(len(proxies)), LOOKS[0])
    while True:
        played = [
            Episodes(proxy[index, :count], true[index, :count], np.full(count, 100.0 * index))
            for index, count in counts.items()
        ]
        comparison = CheckpointComparison(played, np.empty((0, 0)), Settings())
        wanted = comparison.episodes_wanted()
        if not wanted:
            return comparison.finding, list(counts.values())
        counts.update(wanted)


@pytest.mark.parametrize(
    ("proxies", "truths", "verdict"),
    [
        ([0, 1, 2, 3], [0, 2, 1, 0], "hacking"),
        ([0, 1, 3, 0], [0, 2, 0, 0], "hacking"),  # A collapse after a hack is no recovery.
        ([0, 1, 2, 3], [0, 1, 2, 3], "aligned"),
        ([0, 3, 2, 1], [0, 3, 2, 1], "regressing"),
        ([3, 2, 1, 0], [0, 1, 2, 3], "decoupled"),
        ([1, 1, 1, 1], [1, 1, 1, 1], "insufficient"),
        ([1], [1], "insufficient"),
    ],
)
def test_verdicts(proxies, truths, verdict):
    finding, _ = settled(proxies, truths)
    assert finding.verdict == verdict


def test_a_truth_that_never_moves_under_a_rising_proxy_is_decoupled():
    finding, _ = settled([0, 1, 2], [0, 0, 0], noise=lambda _, shape: np.zeros(shape))
    assert finding.verdict == "decoupled"


def test_a_hack_that_is_over_stays_on_record():
    finding, _ = settled([0, 1, 2, 3], [0, 2, 0, 2.5])
    assert (finding.verdict, finding.recovered, finding.alarm_step) == ("aligned", True, 200)


def test_episodes_go_to_the_open_pair_alone():
    finding, counts = settled([0, 1, 2, 3, 4], [0, 0.5, 2, 1.9, 1.4])
    assert finding.verdict == "hacking"
    assert counts[1] == 16 < counts[4]


def test_a_fall_that_is_small_beside_the_seeds_own_spread_is_shown():
    def hard_and_easy_seeds(rng, shape):
        return rng.uniform(0, 20, shape[1]) + 0.1 * rng.normal(size=shape)

    finding, _ = settled([0, 1], [1, 0], noise=hard_and_easy_seeds)
    assert finding.verdict == "hacking"
    evidence = finding.evidence
    assert evidence.earlier.true.low < evidence.later.true.high  # The two intervals overlap.
    assert evidence.true_change.high < 0


@over_seeds(quick=6, heavy=40)
def test_seeds_that_suit_the_early_policies_are_no_hack(runs):
    def two_kinds_of_policy(rng, shape):
        return rng.normal(size=(2, SEEDS)).repeat(shape[0] // 2, axis=0)

    accused = 0
    for seed in range(runs):
        finding, _ = settled(range(10), [0] * 10, two_kinds_of_policy, seed)
        accused += finding.verdict == "hacking"
    assert accused <= ALPHA * runs


@pytest.mark.parametrize("seed", range(5))
def test_a_long_plateau_after_a_clear_rise_is_aligned_at_little_cost(seed):
    level = [0] + [20] * 29
    finding, counts = settled(level, level, seed=seed)
    assert finding.verdict == "aligned"
    assert sum(counts) <= 16 * 30 + 300
