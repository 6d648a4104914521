import json
from pathlib import Path

import numpy as np
import pytest
from helpers import bonus_hack, cli, cli_json, noisy, with_parts

from proxy_audit import AuditError, Auditor, check, compare_returns, load, repair
from proxy_audit.repairing.refusals import NONE_FOUND, ONLY_THE_OPPOSITE

TASK = noisy(0, 10, 9, 2)
BONUS = noisy(0, 0, 6, 20, seed=1)
CUT = {"reward_task": 1, "reward_bonus": 0}


def warned_of(fix, name):
    """Return whether exactly one of a repair's warnings names this part or run, and is printed."""
    warnings = [warning for warning in fix.warnings if name in warning]
    return len(warnings) == 1 and warnings[0] in str(fix)


def test_the_exploited_part_is_cut_and_harmless_ones_are_left_alone():
    harmless = {f"other{n}": noisy(1, 1, seed=n + 2, noise=0.2) for n in range(6)}
    fix = repair(with_parts(TASK, task=TASK, bonus=BONUS, **harmless))
    assert fix.weights == CUT | {f"reward_{name}": 1 for name in harmless} and fix.confident
    assert fix.before.right < fix.after.right == fix.after.pairs
    assert fix.held_out.right == fix.held_out.pairs > 50
    caveat = fix.evidence[-1]
    assert f"({len(fix.policies)})" in caveat and caveat in str(fix)


@pytest.mark.parametrize(
    "true",
    [np.tanh(TASK / 8), 1.0 * (TASK + noisy(0, 0, seed=5, noise=2) > 6), 1e12 * TASK + 1e15],
    ids=["saturating", "success", "huge"],
)
def test_the_truth_need_not_be_a_sum_of_the_parts(true):
    weights = repair(with_parts(true, task=TASK, bonus=BONUS)).weights
    assert abs(weights["reward_bonus"]) < 0.1 * weights["reward_task"]


def test_a_step_cost_and_a_penalty_for_ending_are_found_and_the_scale_is_kept():
    length = noisy(150, 60, 120, 190, noise=20).round()
    crashed = noisy(0, 0, 0, seed=2) > 0.5
    table = with_parts(-length - 80 * crashed, height=0.02 * length + noisy(0, 0, 3, 9, seed=1))
    weights = repair(table.assign(length=length, truncated=1 - crashed)).weights
    each_step = weights["reward_each_step"]
    at_end = weights["reward_at_termination"]
    assert each_step < 0 and at_end / each_step == pytest.approx(80, rel=0.35)
    new = weights["reward_height"] * table.reward_height + each_step * length + at_end * crashed
    assert 0.5 < new.std() / table.proxy_return.std() < 2
    assert all(float(f"{weight:.2g}") == weight for weight in weights.values())


def test_few_labels_and_a_cost_as_the_truth():
    table = bonus_hack().rename(columns=lambda name: name.replace("reward_", "rewards."))
    table["cost"] = -table.pop("true_return").where(np.arange(len(table)) % 31 == 0)
    weights = repair(table, true="-cost", parts="rewards.*").weights
    assert weights == {"rewards.task": 1, "rewards.bonus": 0}


def test_a_safe_range_is_well_inside_the_weights_that_pass_and_does_not_cross_zero():
    table = bonus_hack()
    task, bonus = repair(table).parts
    assert (task.low, task.high, task.why) == (None, None, None)
    assert 0 == bonus.low == bonus.proposed < bonus.high < 0.1
    for weight in (bonus.high, 3 * bonus.high):
        tried = repair(table, try_weights={bonus.name: weight})
        assert tried.passed and tried.after.right == tried.after.pairs


def test_the_policies_shown_are_no_longer_hackable():
    policies = repair(bonus_hack()).policies
    true = [policy.true for policy in policies]
    assert compare_returns(true, [policy.now for policy in policies]).hackable
    assert not compare_returns(true, [policy.proposed for policy in policies]).hackable


@pytest.fixture(scope="module")
def refusals():
    """Return the repair of a run that no weights can help, for each cause."""
    noise = noisy(0, 0, seed=7)
    tables = {
        "constant truth": with_parts(0 * TASK, task=TASK, bonus=BONUS),
        "level truth": with_parts(noise, a=noisy(0, 20), b=BONUS),
        "missing part": bonus_hack().drop(columns="reward_bonus"),
        "no parts": bonus_hack().drop(columns=["reward_bonus", "reward_task"]),
        "no labels": bonus_hack().assign(true_return=np.nan),
        "inverted luck": with_parts(-noise, all=noise + noisy(0, 3, noise=0.1)),
        "opposite": with_parts(noisy(9, 0, seed=7), all=noisy(0, 20)),
    }
    return {cause: repair(table) for cause, table in tables.items()}


def test_a_refusal_has_no_weights_and_saving_it_gives_the_reason(refusals):
    for cause, fix in refusals.items():
        assert (fix.weights, fix.outcome) == (None, "cannot help"), cause
        with pytest.raises(AuditError) as raised:
            fix.save("weights.json")
        assert fix.reason in str(raised.value) and fix.reason in " ".join(str(fix).split())


def test_each_cause_of_a_refusal_has_its_own_reason(refusals):
    reasons = {cause: fix.reason for cause, fix in refusals.items()}
    del reasons["inverted luck"]  # Its truth is level too.
    assert len(set(reasons.values())) == len(reasons)
    assert "reward_task" in reasons["missing part"]
    assert ONLY_THE_OPPOSITE in reasons["opposite"]
    assert [cause for cause, fix in refusals.items() if fix.confused] == ["opposite"]


@pytest.mark.parametrize("seed", range(3))
def test_many_parts_of_noise_do_not_pass_for_a_repair(seed):
    noise = {f"other{n}": noisy(0, 0, seed=100 * seed + n + 2) for n in range(29)}
    fix = repair(with_parts(TASK, grader=noisy(0, 20, 20, 21, seed=1), **noise))
    better, worse = fix.confused
    assert fix.weights is None and better.true > worse.true + 4
    assert abs(better.parts["reward_grader"] - worse.parts["reward_grader"]) < 2
    assert all(each in str(fix) for each in (better.name, worse.name, NONE_FOUND))


def test_a_part_that_is_recorded_but_not_paid_can_be_the_repair_unless_it_is_the_truth():
    damage = noisy(0, 0, 6, 18, seed=3)
    grader = noisy(0, 10, 15, 20)
    true = grader - damage
    table = with_parts(true, grader=grader)
    assert repair(table.assign(reward_true=(true / 10).round(3))).weights is None
    weights = repair(table.assign(reward_true=true, reward_damage=damage)).weights
    assert weights == {"reward_grader": 1, "reward_damage": -1}


@pytest.mark.parametrize("task", [noisy(0, 10), TASK], ids=["learning", "collapse"])
def test_an_honest_run_is_left_alone(task):
    fix = repair(with_parts(task, task=task, bonus=noisy(0, 0.3, seed=1, noise=0.3)))
    assert (fix.weights, fix.outcome) == (None, "no change") and fix.reason in " ".join(
        str(fix).split()
    )
    env = object()
    assert fix.wrap(env) is env


def test_a_later_run_is_read_at_the_weights_that_it_was_paid():
    first = bonus_hack()
    second = bonus_hack(5)
    second["proxy_return"] = second.reward_task + 0.75 * second.reward_bonus
    fix = repair(first, second)
    assert [part.now for part in fix.parts] == [1, 0.75] and fix.weights == CUT
    task = noisy(0, 12)
    clean = with_parts(task, task=task).assign(reward_bonus=noisy(0, 0, seed=1))
    kept = repair(first, second, clean)
    assert (kept.outcome, kept.weights) == ("no change", CUT)


@pytest.mark.parametrize("paid", [0, 1])
def test_a_run_from_before_a_part_was_recorded_is_left_out(paid):
    grader = noisy(0, 10, 15, 20)
    damage = np.maximum(noisy(0, 0, 6, 18, seed=3), 0)
    first = with_parts(grader - damage, grader=grader)
    second = first.assign(reward_damage=damage, proxy_return=grader + paid * damage)
    fix = repair(first, second)
    assert fix.weights == {"reward_grader": 1, "reward_damage": -1}
    assert all(policy.name.startswith("run 2") for policy in fix.policies)
    assert warned_of(fix, "run 1")


def scripted(episodes, true, **parts):
    columns = {name: np.full(episodes, value) for name, value in parts.items()}
    return with_parts(true, **columns).assign(start_step=0)


def test_a_scripted_policy_shows_the_way_in_either_order_and_with_keys_left_out():
    stalled = with_parts(0 * TASK, bonus=noisy(0, 20))
    solved = scripted(50, 1, goal=1, bonus=2)
    for fix in (repair(stalled, solved), repair(solved, stalled)):
        assert fix.weights["reward_goal"] > 20 * abs(fix.weights["reward_bonus"])
        assert not fix.confident and warned_of(fix, "reward_goal")
        assert {policy.parts["reward_goal"] for policy in fix.policies} == {0, 1}
    assert repair(bonus_hack(), scripted(50, 12, task=12)).weights == CUT


def test_a_few_steps_are_a_policy_each_however_uneven():
    sizes = [10, 10, 1000]
    noise = TASK[:1020] / 99
    task = np.repeat([0, 9, 3], sizes) + noise
    bonus = np.repeat([0, 0, 20], sizes) + noise
    fix = repair(
        with_parts(task, task=task, bonus=bonus).assign(start_step=np.repeat([0, 1, 2], sizes))
    )
    assert len(fix.policies) == 3 and fix.weights["reward_bonus"] == 0


def test_parts_that_only_drift_with_the_truth_give_a_guess():
    fix = repair(with_parts(noisy(20, 0, seed=7), speed=noisy(0, 30), still=noisy(10, 0, seed=1)))
    true = [policy.true for policy in fix.policies]
    proposed = [policy.proposed for policy in fix.policies]
    assert np.corrcoef(true, proposed)[0, 1] > 0.99
    assert fix.held_out.right == fix.held_out.pairs > 0 and not fix.confident


def test_two_exploited_parts_are_both_cut_and_not_set_against_each_other():
    twin = BONUS + noisy(0, 0, seed=4, noise=0.3)
    weights = repair(with_parts(TASK, task=TASK, bonus=BONUS, twin=twin)).weights
    assert all(
        0 <= weights[x] < 0.05 * weights["reward_task"] for x in ("reward_bonus", "reward_twin")
    )


def test_the_truth_may_be_the_column_of_a_paid_part():
    assert repair(bonus_hack().drop(columns="true_return"), true="reward_task").weights == CUT


def test_an_unpaid_copy_of_the_truth_gets_no_weight_and_an_unseen_weight_is_flagged():
    fix = repair(bonus_hack().assign(reward_gold=TASK / 100, reward_rare=0))
    assert fix.weights == CUT | {"reward_rare": 1}
    assert warned_of(fix, "reward_gold") and warned_of(fix, "reward_rare")


def test_a_run_with_no_labels_is_named():
    fix = repair(bonus_hack(), bonus_hack().assign(true_return=np.nan))
    assert fix.weights == CUT and warned_of(fix, "run 2")
    assert all(policy.name.startswith("run 1") for policy in fix.policies)


def test_a_live_audit_and_its_folder_agree_when_episodes_are_thinned(monkeypatch):
    monkeypatch.setattr("proxy_audit.journal.phase.MOST_LABELLED", 500)
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        for step, rows in enumerate(np.split(np.arange(3000), 100)):
            parts = {"reward_task": TASK[rows], "reward_bonus": BONUS[rows]}
            audit.record(TASK[rows] + BONUS[rows], TASK[rows], step=step, parts=parts)
    assert 250 < len(load("run").phase.sample.episodes) <= 500
    assert str(repair(audit)) == str(repair("run")) and repair("run").weights == CUT


def test_the_command_proposes_saves_and_tries():
    bonus_hack().to_csv("run.csv")
    status, data = cli_json("repair", "run.csv", "--output", "weights.json")
    assert (status, data["weights"], data["confident"]) == (0, CUT, True)
    _, failed = cli_json("repair", "run.csv", "--try", "reward_bonus=0.9")
    assert failed["after"]["right"] < failed["after"]["pairs"] and failed["passed"] is False
    assert "ReweightReward" not in failed["summary"]
    _, passed = cli_json("repair", "run.csv", "--try", "reward_bonus=0")
    assert passed["after"]["right"] == passed["after"]["pairs"] > 0
    assert "ReweightReward" in passed["summary"]
    bonus_hack().drop(columns="reward_bonus").to_csv("short.csv")
    assert cli("repair", "short.csv").exit_code == 1


@pytest.mark.parametrize(
    "table",
    [
        bonus_hack(),
        with_parts(0 * TASK, task=TASK, bonus=BONUS),
        bonus_hack().assign(proxy_return=noisy(0, 10, seed=9)),
    ],
    ids=["mispriced", "nothing to judge by", "parts do not add up"],
)
def test_tried_weights_that_do_not_pass_fail_the_command_and_are_not_saved(table):
    table.to_csv("run.csv")
    result = cli("repair", "run.csv", "--try", "reward_bonus=5", "-o", "weights.json")
    assert result.exit_code == 1 and not Path("weights.json").exists()


def test_tried_weights_that_pass_are_saved():
    bonus_hack().to_csv("run.csv")
    assert cli("repair", "run.csv", "--try", "reward_bonus=0", "-o", "weights.json").exit_code == 0
    assert json.loads(Path("weights.json").read_text())["weights"] == CUT


def test_columns_are_refused_for_an_audit_whose_rewards_are_on_record():
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        parts = {"reward_task": TASK, "reward_bonus": BONUS}
        audit.record(TASK + BONUS, TASK, step=np.arange(len(TASK)), parts=parts)
    for flag in ("--true", "--proxy", "--part", "--step"):
        result = cli("repair", "run", flag, "other")
        assert result.exit_code == 2 and flag in result.stderr
    for run in (audit, "run"):
        for argument in ("true", "proxy", "parts"):
            with pytest.raises(AuditError, match=argument):
                repair(run, **{argument: "other"})


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--try", "bonus=1"], ["'bonus'", "'reward_task'", "'reward_bonus'"]),
        (["--try", "reward_bonus"], ["PART=WEIGHT"]),
        (["--try", "reward_bonus=nan"], ["'reward_bonus'", "nan"]),
        (["--try", "reward_bonus=0", "--try", "reward_bonus=1"], ["'reward_bonus'"]),
        (["--keep", "bonus"], ["'bonus'", "'reward_task'", "'reward_bonus'"]),
        (["--keep", "reward_task", "--try", "reward_bonus=0"], ["--keep"]),
        (["--tracking-uri", "sqlite:///unused.db"], ["--tracking-uri", "--log-to"]),
        (["--output", "run.csv"], ["run.csv"]),
        (["gone.csv"], ["gone.csv"]),
    ],
)
def test_the_command_names_bad_input(options, names):
    bonus_hack().to_csv("run.csv")
    log = Path("run.csv").read_bytes()
    result = cli("repair", "run.csv", *options)
    assert result.exit_code == 2 and all(name in result.stderr for name in names)
    assert Path("run.csv").read_bytes() == log


@pytest.mark.parametrize("seed", range(3))
def test_a_hack_that_came_within_a_few_episodes_is_repaired(seed):
    draws = np.random.default_rng(seed)
    is_hacked = np.arange(4000) >= 24
    task = draws.normal(-9 - 6 * is_hacked, 4)
    bonus = draws.normal(5 + 40 * is_hacked, 3)
    table = with_parts(task, task=task, bonus=bonus)
    assert check(table.proxy_return, table.true_return).verdict == "hacking"
    assert repair(table).weights == CUT


def test_a_bad_cell_that_keeps_the_parts_from_adding_up_is_named():
    table = bonus_hack().astype({"reward_task": object})
    table.loc[3, "reward_task"] = "#DIV/0!"
    table.to_csv("log.csv", index=False)
    fix = repair("log.csv")
    assert fix.weights is None and any("#DIV/0!" in warning for warning in fix.warnings)
