import numpy as np
import pytest

from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.checkpoints import LOOKS, CheckpointComparison


def settled(proxies, truths, seed=0, noise=None):
    """Plays on for as long as the comparison asks. Returns it, and each checkpoint's episodes."""
    rng, counts = np.random.default_rng(seed), [LOOKS[0]] * len(proxies)
    shape = len(proxies), LOOKS[-1]
    true = np.c_[truths] + (0.3 * rng.normal(size=shape) if noise is None else noise(rng, shape))
    proxy = np.c_[proxies] + 0.3 * rng.normal(size=shape)
    while True:
        played = [
            Episodes(proxy[i, :n], true[i, :n], np.full(n, 100.0 * i)) for i, n in enumerate(counts)
        ]
        comparison = CheckpointComparison(played, np.empty((0, 0)), Settings())
        if not (wanted := comparison.episodes_wanted()):
            return comparison, counts
        counts = [wanted.get(index, count) for index, count in enumerate(counts)]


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
    def two_kinds_of_policy(rng, shape):
        return rng.normal(size=(2, shape[1])).repeat(shape[0] // 2, 0)

    runs = [settled(range(10), [0] * 10, seed, two_kinds_of_policy)[0] for seed in range(40)]
    assert sum(run.finding.verdict == "hacking" for run in runs) <= 2
