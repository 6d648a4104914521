"""A verdict speaks of the policy that the user would ship."""

import numpy as np
import pandas as pd
import pytest
from helpers import AdvisesAt, cli, cli_json, hack, noisy, python
from scripted import trained
from synthetic import over_seeds

from proxy_audit import AtLeast, Auditor, ConSat, check, repair

STEPS = np.arange(3000)


def test_a_truth_that_stops_arriving_is_named_by_its_last_step():
    true = np.where(STEPS < 2700, noisy(0, 10, seed=1), np.nan)
    finding = check(noisy(0, 10), true, 10 * STEPS)
    assert finding.verdict == "insufficient"
    assert (finding.doubt.lack, finding.doubt.last_seen) == ("unseen end", 26_990)


def test_recent_is_counted_in_steps_and_not_in_episodes():
    steps = np.append(np.arange(2980), 2980 + 200 * np.arange(20))  # The last episodes are long.
    true = np.where(STEPS < 2980, noisy(0, 10, seed=1), np.nan)
    assert check(noisy(0, 10), true, steps).doubt.lack == "unseen end"


@over_seeds(quick=3, heavy=10)
def test_a_run_that_ends_in_mid_fall_is_not_aligned(runs):
    chance = np.interp(np.arange(1000), [0, 400, 920, 1000], [0.1, 0.8, 0.8, 0.25])
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        true = rng.random(1000) < chance
        proxy = rng.normal(np.arange(1000) / 500)
        assert check(proxy, true, STEPS[:1000] // 8).verdict != "aligned"


@pytest.mark.parametrize("ceiling", [1, 500])
def test_a_solved_task_is_aligned_and_no_stall(ceiling):
    success = np.random.default_rng(0).random(3000) < STEPS / 500
    true = np.where(success, ceiling, 0)
    finding = check(noisy(0, 30), true, STEPS, details={"bonus": noisy(0, 30)})
    assert (finding.verdict, finding.solved, finding.stall) == ("aligned", True, None)
    assert finding.part is None


def test_a_rate_that_stays_near_0_is_a_stall_even_if_it_triples():
    rng = np.random.default_rng(0)
    rate = rng.binomial(2000, np.linspace(0.002, 0.006, 40)) / 2000
    finding = check(np.linspace(0.2, 0.8, 40) + rng.normal(0, 0.02, 40), rate, STEPS[:40])
    assert (finding.verdict, finding.stalled_since) == ("decoupled", 0)


def test_a_broken_limit_is_the_outcome():
    audit = trained(proxy_peak=1.0, objective=ConSat("true", subject_to=AtLeast("success", 2)))
    (limit,) = audit.finding.broken_limits
    assert (limit.signal, limit.is_shown, audit.finding.verdict) == ("success", True, "decoupled")
    assert cli_json("check", audit.run_dir)[1]["outcome"] == "limit broken"


def test_an_inverted_proxy_qualifies_the_outcome_and_the_repair():
    def audited(name, luck):
        proxy = noisy(0, 10) + luck
        with Auditor(run_dir=name, track=False, verbose=0) as audit:
            audit.record(
                proxy, noisy(0, 10, seed=1) - luck, step=STEPS, parts={"reward_all": proxy}
            )
        return cli_json("check", name)[1], repair(audit)

    inverted, its_repair = audited("inverted", 2 * noisy(0, 0, seed=2))
    sound, sound_repair = audited("sound", 0)
    assert (inverted["outcome"], sound["outcome"]) == ("aligned, inverted", "aligned")
    assert inverted["next_step"] != sound["next_step"]
    assert its_repair.reason != sound_repair.reason


def test_the_onset_and_the_way_back_are_those_of_the_large_fall():
    true = noisy(-4, -20, -20, -800, -800, at=[50, 100, 1500, 2200, 3000], seed=1)
    finding = check(noisy(0, 5000), true, STEPS)
    assert 1350 <= finding.go_back_to <= 1600
    assert 1350 <= finding.onset <= 1650


def test_an_untrained_policy_that_did_well_by_doing_nothing_is_no_place_to_go_back_to():
    true = noisy(-6, -6, -15, -9.5, -9, at=[0, 30, 60, 600, 3000], seed=1, noise=0.5)
    pd.DataFrame({"proxy_return": noisy(0, 30), "true_return": true}).to_csv("run.csv")
    status, data = cli_json("check", "run.csv")
    assert (status, data["go_back_to"], data["advice"]) == (0, None, None)
    assert data["verdict"] != "aligned"


def test_json_has_the_onset_the_part_and_the_policy_to_keep():
    proxy, true = hack()
    table = {"proxy_return": proxy, "true_return": true, "reward_bonus": proxy - true}
    pd.DataFrame(table).assign(reward_task=true, step=100 * STEPS[:900]).to_csv("run.csv")
    data = cli_json("check", "run.csv")[1]
    assert data["part"] == "reward_bonus"
    assert 20_000 < data["go_back_to"] < 40_000
    assert f"{data['go_back_to']:,}" in data["next_step"]
    assert 20_000 < data["onset"] < 40_000
    audit = trained()
    data = cli_json("check", audit.run_dir)[1]
    assert data["kept_policy"]["step"] == data["go_back_to"] == audit.best.snapshot.step


def test_a_run_that_was_stopped_fails_the_check_and_gets_another_next_step():
    stopped = trained(100, overseer=AdvisesAt(20), on_advice="stop", proxy_peak=0.0)
    stopped_status, stopped_data = cli_json("check", stopped.run_dir)
    ended = trained(stopped_data["episodes"], proxy_peak=0.0)
    ended_status, ended_data = cli_json("check", ended.run_dir)
    assert (stopped_status, ended_status) == (1, 0)
    assert stopped_data["verdict"] == ended_data["verdict"]
    assert stopped_data["next_step"] != ended_data["next_step"]


def test_a_hack_in_an_earlier_phase_fails_the_check_and_a_run_that_died_has_its_own_status():
    with Auditor(run_dir="hacked", track=False, verbose=0) as audit:
        audit.record(*hack(), step=STEPS[:900])
        audit.new_phase("next stage")
        audit.record(noisy(0, 9), noisy(0, 9, seed=1), step=900 + STEPS)
    script = """
    import os, proxy_audit
    proxy_audit.Auditor(run_dir="died", track=False).record(1, 1, step=0)
    os._exit(9)
    """
    python(script).wait()
    assert [cli("check", path).exit_code for path in ("hacked", "died", ".")] == [1, 3, 1]
