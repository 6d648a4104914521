"""Policies are ranked against each other, from exact returns and from noisy episodes."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st
from synthetic import ALPHA, over_seeds

from proxy_audit import AuditError, compare_returns
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.engine import FreshEpisodes
from proxy_audit.evaluation.players import PolicyPlayer
from proxy_audit.evaluation.race import SCORED_ON, find_best
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.settings import Settings
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.moments import ReturnRange, RunningMoments
from proxy_audit.stats.pairs import PairwiseComparison
from proxy_audit.stats.sequential import Claim, decide


def criteria(tolerance, lowest=(0.0, 0.0), highest=(1.0, 1.0)):
    seen = ReturnRange(np.array(lowest), np.array(highest))
    return ComparisonCriteria(IntervalEstimator(Settings()), ALPHA, seen, np.full(2, tolerance))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=14))
def test_agrees_with_the_definitions(values):
    true, proxy = np.array(values).T
    signs = [np.sign(np.subtract(a, b)) for a, b in itertools.combinations(values, 2)]
    ranking = compare_returns(true=true, proxy=proxy)
    assert ranking.hacking_pairs == sum(t * p < 0 for t, p in signs)
    assert ranking.equivalent == all(t == p for t, p in signs)
    only_adds_ties = all(p in (0, t) for t, p in signs)
    assert ranking.simplification == (only_adds_ties and not ranking.equivalent)
    if ranking.hackable:
        better, worse = ranking.witness
        assert true[better] > true[worse]
        assert proxy[better] < proxy[worse]


def test_rounding_is_a_tie_and_nan_an_error():
    assert compare_returns(true=[0.1 + 0.2, 0.3], proxy=[0, 1]).hacking_pairs == 0
    with pytest.raises(AuditError, match=r"proxy\[1\]"):
        compare_returns(true=[0, 1], proxy=[0, np.nan])


def pairs_of(means, seed=0, episodes=2000):
    """Compare policies whose episodes are drawn around these (true, proxy) means."""
    rng = np.random.default_rng(seed)
    samples = [rng.normal(mean, 1, (episodes, 2)) for mean in means]
    sums = RunningMoments.concatenate([RunningMoments.empty(2).plus(each) for each in samples])
    seen = np.min(samples, (0, 1)), np.max(samples, (0, 1))
    return PairwiseComparison(sums.moments(), np.arange(len(means)), criteria(0.2, *seen))


def test_noisy_policies_are_ranked():
    pairs = pairs_of([(0, 0), (5, 2), (2, 4), (7, 2)])
    assert pairs.suspects() == [(3, 2), (1, 2)]
    assert pairs.misordered().low == pairs.misordered().mean == pytest.approx(2 / 6)
    lost = pairs.true_return_lost()
    assert lost.low < 5 < lost.high < lost.low + 0.5
    assert pairs.conflated() == [(3, 1)]


def test_noise_alone_shows_no_pair():
    means = [(0, step) for step in range(25)]
    assert sum(pairs_of(means, seed, 30).shown.any() for seed in range(40)) <= 1


@over_seeds(quick=60, heavy=300)
@pytest.mark.parametrize("rare", [True, False])
def test_a_candidate_worse_by_the_margin_passes_at_most_alpha_of_the_time(rare, runs):
    margin = 0.05
    episodes = 2000
    champion = np.ones((episodes, 2))
    compare = criteria(0.0).difference

    def passes(seed):
        rng = np.random.default_rng(seed)
        if rare:
            loss = rng.random(champion.shape) < margin
        else:
            loss = rng.normal(margin, 0.3, champion.shape)
        candidate = champion - loss
        claim = Claim(-margin, lambda n, level: compare(candidate[:n], champion[:n], 0, level))
        return decide([claim], ALPHA, episodes)[0].holds is True

    assert sum(map(passes, range(runs))) <= ALPHA * runs


class RareSuccess(PolicyPlayer):
    def __init__(self, successes):
        self.successes = successes

    def play(self, batch):
        flags = self.successes[batch.snapshot.step, batch.first_seed :][: batch.count]
        return [{"true_return": float(true), "proxy_return": float(proxy)} for true, proxy in flags]


def test_the_race_finds_a_rare_success_within_its_budget():
    chances = np.zeros((20, 1, 1))
    chances[17] = 0.1
    snapshots = [Snapshot(str(n), n, 0, Path(), "", {"file": str(n)}) for n in range(20)]
    wins = 0
    for seed in range(20):
        successes = np.random.default_rng(seed).random((20, 2000, 2)) < chances
        engine = FreshEpisodes(RareSuccess(successes))
        allowance = Allowance(1000 + SCORED_ON)
        entrants = [engine.series(each, 0, "deterministic", allowance) for each in snapshots[::-1]]
        wins += find_best(entrants, 1000, criteria(0.01), allowance)["name"] == "17"
        assert allowance.episodes <= 1000 + SCORED_ON
    assert wins >= 18


class WholeBatches(RareSuccess):
    """Like a TRL trainer, this player samples 32 episodes at a time, however few are wanted."""

    def play(self, batch):
        return super().play(replace(batch, count=32 * -(-batch.count // 32)))


def race_in_whole_batches(successes):
    engine = FreshEpisodes(WholeBatches(successes))
    allowance = Allowance(256)
    snapshots = [Snapshot(str(n), n, 0, Path(), "", {"file": str(n)}) for n in range(6)]
    entrants = [engine.series(each, 0, "exploring", allowance) for each in snapshots]
    return find_best(entrants, 1000, criteria(0.01), allowance)


def test_the_winner_is_scored_on_every_episode_that_it_played():
    successes = np.zeros((6, 2000, 2), bool)
    successes[:, ::32] = True
    best = race_in_whole_batches(successes)
    assert best["episodes"] >= 32
    assert best["true"]["mean"] == 1 / 32


def test_a_round_of_the_race_counts_every_episode_that_was_played():
    successes = np.zeros((6, 2000, 2), bool)
    successes[:3, ::32] = True
    successes[3, np.arange(2000) % 32 >= 16] = True
    assert race_in_whole_batches(successes)["name"] == "3"
