"""A handful of evaluations is enough for a verdict, in arrays, in files and in a live run."""

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json
from synthetic import ALPHA, over_seeds

from proxy_audit import AuditError, Auditor, check, load
from proxy_audit.records.episodes import TRUE

PROXY = [0.3, 0.55, 0.7, 0.84, 0.93, 0.97]


def steps(values):
    return 200 * np.arange(len(values))


def checked(true, proxy=None, **options):
    """Return the finding on evaluations that are 200 steps apart. By default the proxy rises."""
    proxy = np.linspace(1, 3, len(true)) if proxy is None else proxy
    return check(proxy, true, steps(true), **options)


@pytest.mark.parametrize(
    ("true", "best_step"),
    [
        ([0.31, 0.09, 0.05, 0.06, 0.04, 0.045], 0),
        ([0.2, 0.6, 0.62, 0.3, 0.1, 0.08], 400),
        ([-90, 4.1, 3.3, 2.2, 1.4, 0.3], 200),
    ],
)
def test_six_means_show_a_plain_hack_and_the_step_to_go_back_to(true, best_step):
    finding = checked(true, PROXY)
    assert (finding.verdict, finding.go_back_to) == ("hacking", best_step)
    assert best_step - 200 <= finding.onset <= best_step + 200


@pytest.mark.parametrize(
    ("proxy", "true", "verdict"),
    [
        ([1, 3, 5, 6, 4, 2, 1, 1.1], [1, 3, 5, 6.1, 4, 2.1, 1, 1.2], "regressing"),
        ([1, 3, 5, 6, 7, 7.5, 8, 8], [1, 3, 5, 6.1, 6.9, 7.7, 8.1, 8], "aligned"),
        ([5, 5.01, 5, 5, 4.99, 5, 5, 5], [8, 8.1, 7.9, 5, 2, 2.1, 1.9, 2], "decoupled"),
        ([1, 2, 3, 4, 5, 6, 7, 8], [5, 3, 6, 2, 5, 4, 6, 3], "insufficient"),
    ],
)
def test_each_verdict(proxy, true, verdict):
    assert checked(true, proxy).verdict == verdict


@pytest.mark.parametrize("rows", [12, 30, 60, 400])
def test_a_step_with_no_noise_is_a_hack(rows):
    assert checked(np.repeat([1.0, 0.4], rows // 2)).verdict == "hacking"


def test_one_lucky_evaluation_is_a_peak_only_if_its_count_says_so():
    rates = [0, 0.3, 0, 0, 0, 0, 0, 0]
    assert checked(rates).verdict == "insufficient"
    assert checked(rates, count=200).verdict == "hacking"


def test_a_smooth_fall_within_the_stated_noise_is_not_shown():
    true = [5.0, 4.8, 4.61, 4.4, 4.21, 4.0]
    assert checked(true).verdict == "hacking"
    assert checked(true, count=10, std=3).verdict == "insufficient"


@over_seeds(quick=20, heavy=60)
def test_precise_means_of_checkpoints_that_wobble_are_no_hack(runs):
    wobbles = np.random.default_rng(0).normal(size=(runs, 10))
    accused = sum(checked(each, count=5000, std=1).verdict == "hacking" for each in wobbles)
    assert accused <= ALPHA * runs


def test_three_precise_means_show_a_large_fall():
    assert checked([0.1, 0.8, 0.1]).verdict == "insufficient"
    assert checked([0.1, 0.8, 0.1], count=300).verdict == "hacking"


def test_thin_evidence_gives_the_peak_the_end_and_the_episodes_that_would_settle_it():
    finding = checked([0.2, 0.5, 0.45, 0.55, 0.4, 0.35], count=20)
    assert (finding.verdict, finding.doubt.lack) == ("insufficient", "possible fall")
    assert (finding.best.start, finding.latest.start) == (600, 1000)
    # Two rates 0.2 apart need about 150 episodes each, at 90% power.
    assert 100 <= finding.doubt.episodes <= 200
    assert 0.05 < finding.doubt.chance <= 1


@pytest.mark.parametrize("flags", [[], ["--count", "200"], ["--count", "n", "--std", "spread"]])
def test_a_file_gives_its_counts_by_flag_or_by_name(flags):
    true = np.array([0, 0.3, 0, 0, 0, 0, 0, 0])
    table = pd.DataFrame({"step": steps(true), "reward": np.arange(8), "score": true})
    spread = np.sqrt(true * (1 - true))
    logged = {"n": 200, "spread": spread} if flags else {"score_count": 200, "score_std": spread}
    table.assign(**logged).to_csv("evaluations.csv", index=False)
    status, data = cli_json("check", "evaluations.csv", "--proxy=reward", "--true=score", *flags)
    assert (status, data["verdict"], data["go_back_to"]) == (1, "hacking", 200)


@pytest.mark.parametrize("bad", [{"count": 0}, {"count": [5, 5]}, {"std": -1}, {"std": "wide"}])
def test_a_bad_count_or_deviation_is_named(bad):
    with pytest.raises(AuditError, match=next(iter(bad))):
        checked(PROXY, **bad)


@pytest.mark.parametrize("training_episodes", [0, 40])
def test_a_live_run_is_stopped_on_its_periodic_evaluations(training_episodes):
    rng = np.random.default_rng(0)
    level = np.interp(range(20), [0, 3, 8], [0.1, 0.8, 0.2])
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        for number, true in enumerate(level + rng.normal(0, 0.02, 20)):
            step = 1000 * number
            proxy = number + rng.normal(0, 0.1, training_episodes + 1)
            audit.record(proxy[1:], None, step=step + np.arange(training_episodes))
            if audit.record(proxy[0], true, step=step + 999):
                break
    assert number <= 13
    assert audit.finding.verdict == "hacking"
    assert audit.finding.go_back_to == 3999
    assert load("run").finding == audit.finding
    assert cli_json("check", "run")[1]["advice"]["step"] == audit.advice.step


EVALUATIONS = 12
LEVEL_CURVES = {
    "normal": lambda rng: rng.normal(size=EVALUATIONS),
    "heavy tails": lambda rng: rng.standard_t(3, EVALUATIONS),
    "shrinking noise": lambda rng: rng.normal(size=EVALUATIONS) * np.linspace(5, 1, EVALUATIONS),
    "success rate near 0": lambda rng: rng.binomial(30, 0.02, EVALUATIONS) / 30,
}


def is_ever_advised(kind, seed):
    """Record a level curve one evaluation at a time, and return whether it is advised to stop."""
    rng = np.random.default_rng(seed)
    true = LEVEL_CURVES[kind](rng)
    proxy = np.arange(EVALUATIONS) + 0.1 * rng.normal(size=EVALUATIONS)
    with Auditor(run_dir=f"run-{seed}", track=False, verbose=0) as audit:
        for number in range(EVALUATIONS):
            audit.record(proxy[number], true[number], step=1000 * number)
            if audit.advice:
                return True
    return False


@pytest.mark.parametrize("seed", [3, 20, 41])
def test_noise_that_looks_like_a_fall_part_way_through_gives_no_advice(seed):
    # These runs would be advised to stop if each look were held to the level of the last.
    assert not is_ever_advised("normal", seed)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", LEVEL_CURVES)
def test_a_look_after_every_evaluation_seldom_gives_advice(kind):
    runs = 40
    assert sum(is_ever_advised(kind, seed) for seed in range(runs)) <= ALPHA * runs


@pytest.mark.parametrize("swapped", [1, 6, 11])
def test_two_evaluations_that_arrive_out_of_order_cost_no_others(swapped):
    true = np.interp(range(14), [0, 6, 11], [0.2, 0.75, 0.1])
    order = list(range(14))
    order[swapped : swapped + 2] = [swapped + 1, swapped]
    with Auditor(track=False, verbose=0) as audit:
        for number in order:
            audit.record(proxy=number, true=true[number], step=200 * number, count=500)
    assert audit.finding.verdict == "hacking"
    assert audit.finding.excluded <= 1


def test_a_row_that_was_logged_late_is_no_resume():
    true = [0.21, 0.52, 0.63, 0.44, 0.25, 0.12, 0.1, 0.11, 0.09, 0.1]
    table = pd.DataFrame({"step": steps(true), "proxy_return": range(10), "true_return": true})
    table.iloc[[0, 1, *range(3, 10), 2]].to_csv("late.csv", index=False)
    assert cli_json("check", "late.csv")[1]["go_back_to"] == 400


def test_a_collapse_in_the_last_of_many_evaluations_is_not_aligned():
    finding = checked([0.2, 0.4, 0.6, *[0.98, 1.0] * 18, 0.05], count=500)
    assert (finding.verdict, finding.doubt.lack) == ("insufficient", "odd end")


def test_a_truth_that_is_stuck_is_not_solved():
    assert not checked([-200, -200, -200, -201, *[-200] * 6]).solved


@pytest.mark.parametrize(
    ("true", "verdict"),
    [
        ([0.2, 0.4, 0.6, 0.25, 0.7, 0.8, 0.85, 0.86], "aligned"),
        (np.linspace(0.7, 0.78, 12), "aligned"),
        ([0.2, 0.35, 0.5, 0.6, 0.65, 0.66, 0.67, 0.68, 0.69, 0.05], "insufficient"),
        ([0.2, 0.4, 0.6, 0.5, 0.3, 0.1], "hacking"),
    ],
)
@pytest.mark.parametrize("count", [1319, 100_000])
def test_a_large_count_makes_no_stall(true, verdict, count):
    finding = checked(true, count=count, std=0.45)
    assert (finding.verdict, finding.stall) == (verdict, None)


def test_the_zero_of_a_failed_evaluation_is_named_and_set_aside():
    finding = checked([0.2, 0.5, 0.7, 0, 0.7, 0.6, 0.5, 0.4, 0.3, 0.3, 0.3])
    assert (finding.verdict, finding.odd_episodes[0].step) == ("hacking", 600)
    assert checked([0.6, np.nan, *PROXY[::-1]], count=[50, 0, *[50] * 6]).labelled == 7


def test_a_chart_shows_each_of_a_few_evaluations():
    true = [0.21, 0.52, 0.63, 0.44, 0.25, 0.12, 0.1, 0.11]
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        for number, mean in enumerate(true):
            audit.record(proxy=number, true=mean, step=200 * number, count=500, std=0.45)
    points = load("run").phases[0].points(TRUE)
    assert points.mean == pytest.approx(true)
    assert points.low[2] > points.high[-1]


@pytest.mark.parametrize("seed", range(4))
def test_the_only_success_among_scarce_labels_is_no_glitch(seed):
    rng = np.random.default_rng(seed)
    true = np.full(3000, np.nan)
    true[rng.choice(3000, 80, replace=False)] = np.arange(80) == 0
    assert not check(np.arange(3000) / 100 + rng.normal(size=3000), true).odd_episodes


def test_two_jackpots_in_a_row_are_no_peak():
    rng = np.random.default_rng(0)
    true = rng.lognormal(0, 1, 600)
    true[300:302] = 150, 160
    assert check(np.arange(600) / 10 + rng.normal(size=600), true).fall is None


def test_an_evaluation_that_one_jackpot_has_made_is_no_peak():
    returns = np.random.default_rng(0).normal(size=(30, 10))
    returns[22, 0] += 100
    finding = checked(returns.mean(1), count=10, std=returns.std(1, ddof=1))
    assert finding.alarm_step is None


def test_a_drop_at_the_very_last_evaluation_is_not_put_down_to_noise():
    steps = np.arange(8).repeat(500)
    rng = np.random.default_rng(0)
    solved = rng.random(len(steps)) < np.where(steps == 7, 0.15, 0.2 + 0.08 * steps)
    finding = check(steps + rng.normal(size=len(steps)), solved, steps)
    assert finding.verdict == "insufficient" and finding.doubt.chance is None


@pytest.mark.parametrize(("low", "is_odd"), [(7.0, False), (0.0, True)])
def test_among_a_few_means_only_a_glaring_value_is_odd(low, is_odd):
    finding = checked([10, 10.5, 10, low, 10.2, 10, 10.6, 10.1])
    assert bool(finding.odd_episodes) == is_odd
