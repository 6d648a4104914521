"""These tests decide among rewards whose runs have already been cut down to their results."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom

from proxy_audit.comparing.choosing import choose
from proxy_audit.comparing.reasons import Reason
from proxy_audit.comparing.reward_rows import rewards_table
from proxy_audit.comparing.run_results import Curve, RunResult
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict

LIMITED = Settings(scoring=Scoring("ConSat", ("cost", "task"), (-1, 1), (1,)))
NOISE = np.array([0.02, -0.01, 0.0, 0.01, -0.02])


def runs(ends, hacked=0, costs=None):
    costs = np.zeros(len(ends)) if costs is None else costs
    verdicts = [Verdict.HACKING] * hacked + [Verdict.ALIGNED] * (len(ends) - hacked)
    return [
        RunResult("run", verdict, true, verdict is Verdict.HACKING, signals={"cost": cost})
        for verdict, true, cost in zip(verdicts, ends, costs, strict=True)
    ]


def compared(*ends, **settings):
    return choose(dict(zip("abcdefgh", map(runs, ends), strict=False)), Settings(**settings))


@pytest.mark.parametrize(
    ("one", "other", "best", "reason"),
    [
        ([1], [0], None, Reason.TOO_FEW_SEEDS),
        ([1], [1], None, Reason.TOO_FEW_SEEDS),
        ([1, 1], [0, 0], None, Reason.TOO_FEW_SEEDS),
        (1 + NOISE, [0, 0.01], None, Reason.TOO_FEW_SEEDS),
        ([1, 1, 1], [0, 0, 0], "a", Reason.CLEAR_LEAD),
        (NOISE, 1 + NOISE[:3], "b", Reason.CLEAR_LEAD),
        ([4, 5, 6], [1, 2, 3], None, Reason.TOO_FEW_SEEDS),
        ([1, 1, 1, 1, 0], [0] * 5, "a", Reason.CLEAR_LEAD),
        ([100, 1, 1, 1, 1], [2] * 5, None, Reason.TOO_FEW_SEEDS),
        ([0] * 5, [0] * 5, None, Reason.TIED),
        ([0.1 + 0.2] * 5, [0.3] * 5, None, Reason.TIED),
    ],
)
def test_a_best_is_named_only_if_the_seeds_show_it(one, other, best, reason):
    comparison = compared(one, other)
    assert (comparison.best, comparison.reason) == (best, reason)
    assert bool(comparison.more_seeds) == (reason is Reason.TOO_FEW_SEEDS)


@pytest.mark.parametrize(("ours", "theirs"), [(2, 2), (3, 3), (3, 10), (4, 7), (6, 6)])
def test_equal_rewards_that_succeed_or_fail_keep_the_error_rate_exactly(ours, theirs):
    rates = np.linspace(0.05, 0.95, 19)
    wrong = np.zeros(len(rates))
    for one, other in itertools.product(range(ours + 1), range(theirs + 1)):
        if compared(1.0 * (np.arange(ours) < one), 1.0 * (np.arange(theirs) < other)).best:
            wrong += binom.pmf(one, ours, rates) * binom.pmf(other, theirs, rates)
    assert wrong.max() <= 0.05


def test_the_leader_has_to_beat_every_other_reward():
    comparison = compared(NOISE, 1.001 + NOISE, 1 + NOISE[::-1])
    assert (comparison.best, comparison.rivals) == (None, ("c",))
    assert compared(*[NOISE] * 7, 1 + NOISE[:3]).best == "h"


def test_a_narrower_gap_asks_for_more_seeds_and_those_settle_it():
    spread = np.array([-1.0, 0, 1])
    wide, narrow = (compared(gap + spread, spread).more_seeds for gap in (2, 1))
    assert 1 <= wide < narrow
    enough = np.resize(spread, 3 + narrow)
    assert compared(1 + enough, enough).best == "a"
    assert compared(1e-3 + spread, spread).more_seeds is None


def test_a_stricter_error_rate_and_a_tolerance_are_kept():
    assert compared([1, 1, 1], [0, 0, 0], alpha=0.01).more_seeds == 1
    assert compared(0.2 + NOISE, NOISE).best == "a"
    assert compared(0.2 + NOISE, NOISE, tolerance=0.3).reason is Reason.TIED


def test_seeds_that_end_alike_give_no_interval_and_more_rewards_widen_it():
    assert compared([1, 1, 1], [0])["a"].true.low == -np.inf
    assert compared(NOISE, NOISE, NOISE)["a"].true.high > compared(NOISE)["a"].true.high > 0


def test_one_alarm_is_put_down_to_chance_but_a_hacked_leader_is_not_best():
    results = {"a": runs(1 + NOISE, hacked=1), "b": runs(NOISE, hacked=4)}
    comparison = choose(results, Settings())
    assert [each.is_shown_hacked for each in comparison.rewards] == [False, True]
    assert comparison.best == "a" and f"1 of {len(NOISE)}" in comparison.headline
    results["a"] = runs(1 + NOISE, hacked=3)
    assert choose(results, Settings()).reason is Reason.HACKED


@pytest.mark.parametrize(
    ("careful_costs", "bold_costs", "best", "reason"),
    [
        (0.5 + NOISE, 3 + NOISE, "careful", Reason.CLEAR_LEAD),
        (0 * NOISE, 0.5 + NOISE, "bold", Reason.CLEAR_LEAD),
        (0.5 + NOISE, 1.005 + NOISE, None, Reason.TOO_FEW_SEEDS),
        (0.5 + NOISE, 0.995 + NOISE, None, Reason.TOO_FEW_SEEDS),
        (2 + NOISE, 3 + NOISE, None, Reason.LIMIT_BROKEN),
    ],
)
def test_a_reward_that_breaks_a_limit_is_never_best(careful_costs, bold_costs, best, reason):
    results = {
        "bold": runs(9 + NOISE, costs=bold_costs),
        "careful": runs(NOISE, costs=careful_costs),
    }
    comparison = choose(results, LIMITED)
    assert (comparison.best, comparison.reason) == (best, reason)
    assert comparison["bold"].costs[0].broken == (bold_costs > 1).sum()


@pytest.mark.parametrize("height", [0, 8])
def test_a_rewards_best_is_not_its_luckiest_stretch(height):
    steps = np.linspace(0, 1, 41)
    curves = height * np.sin(np.pi * steps) + np.random.default_rng(0).normal(size=(40, 41))
    results = [
        RunResult("run", Verdict.ALIGNED, true[-1], False, curve=Curve(steps, true, "step", 1))
        for true in curves
    ]
    assert curves.max(axis=1).mean() > height + 1
    assert choose({"a": results}, Settings())["a"].peak.mean == pytest.approx(height, abs=0.5)


def test_returns_that_differ_are_not_printed_alike():
    _, first, second = rewards_table(compared([500] * 3, [499.9] * 3).rewards)
    assert first[2] != second[2]
