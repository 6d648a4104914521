"""These tests compare rewards from logs and audits, on the command line and in Python."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, last_command

from proxy_audit import AuditError, Auditor, compare
from proxy_audit.cli.findings import Checker
from proxy_audit.logs.options import OptionsNeeded

BOTH = "honest=honest", "bonus=bonus"


def log(seed, is_hacked=False, rows=120):
    """Return the episodes of a run whose true return ends at 1, or at 0 if it is hacked."""
    rng = np.random.default_rng([seed, is_hacked])
    progress = np.arange(rows) / 120
    task = np.interp(progress, [0, 0.3, 0.5, 0.7], [0, 0.8, 0.8, 0 if is_hacked else 1])
    task += 0.05 * rng.normal(size=rows)
    bonus = 50 * progress * is_hacked
    return pd.DataFrame(
        {
            "start_step": 100 * np.arange(rows),
            "proxy_return": task + bonus,
            "true_return": task,
            "reward_task": task,
            "reward_bonus": bonus,
        }
    )


def save(table, path):
    Path(path).parent.mkdir(exist_ok=True)
    table.to_csv(path, index=False)


@pytest.fixture(autouse=True)
def study(own_folder):
    for seed in range(3):
        save(log(seed), f"honest/{seed}.csv")
        save(log(seed, is_hacked=True), f"bonus/{seed}.csv")


def flaws(data):
    return [caveat["flaw"] for caveat in data["caveats"] if caveat["flaw"] != "warning"]


def audit(folder, table, dies=False):
    with suppress(KeyboardInterrupt), Auditor(run_dir=folder, track=False, verbose=0) as auditor:
        auditor.record(table.proxy_return, table.true_return, step=table.start_step)
        if dies:
            raise KeyboardInterrupt
    return auditor


def test_the_honest_reward_is_best_although_its_proxy_is_lower():
    status, data = cli_json("compare", "bonus=bonus/*.csv", "honest=honest")
    honest, bonus = data["rewards"]
    assert (status, data["best"], flaws(data)) == (0, "honest", [])
    assert (honest["name"], honest["runs"], honest["hacked"]) == ("honest", 3, 0)
    assert (bonus["runs"], bonus["hacked"], bonus["part"]) == (3, 3, "reward_bonus")
    assert honest["true_low"] < honest["true"] == pytest.approx(1, abs=0.05)
    assert (bonus["true"], bonus["peak"]) == pytest.approx((0, 0.8), abs=0.07)


def test_python_takes_paths_frames_and_audits():
    in_shell = cli_json("compare", *BOTH)[1]["rewards"][0]
    frames = [log(seed, is_hacked=True) for seed in range(3)]
    comparison = compare({"honest": Path("honest"), "bonus": frames})
    assert (comparison.best, comparison["honest"].true.mean) == ("honest", in_shell["true"])
    audits = [audit(f"audit{seed}", log(seed)) for seed in range(3)]
    assert compare({"honest": audits, "bonus": "bonus"}).best == "honest"


@pytest.mark.parametrize("rewards", [{}, ["honest"], {"a": []}, {"a": ""}, {"a": [0.5, 0.7]}])
def test_python_refuses_what_is_no_run(rewards):
    with pytest.raises(AuditError):
        compare(rewards)


def test_a_name_may_be_repeated_and_a_path_may_hold_an_equals_sign():
    Path("honest/2.csv").rename("lr=0.1.csv")
    data = cli_json("compare", *BOTH, "honest=lr=0.1.csv", "honest=./honest/0.csv")[1]
    assert [reward["runs"] for reward in data["rewards"]] == [3, 3]


@pytest.mark.parametrize(
    "words",
    [
        ["honest", "bonus=bonus"],
        ["=honest"],
        ["a="],
        ["a=honest", "b=honest"],
        ["a=*/0.csv", "b=./honest"],
        ["a=gone", "b=lost"],
        [*BOTH, "--part", "nonsense"],
        [*BOTH, "--tracking-uri", "sqlite:///unused.db"],
        [*BOTH, "--alpha", 0],
        [*BOTH, "--output", "honest/0.csv"],
    ],
    ids=str,
)
def test_a_faulty_command_is_refused(words):
    result = cli("compare", *words, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "Traceback" not in result.stderr


def test_copies_and_earlier_checkpoints_of_a_seed_count_once():
    shutil.copy("honest/0.csv", "honest/1.csv")
    save(log(0)[:100], "honest/2.csv")
    log(0).to_parquet("honest/3.parquet")
    data = cli_json("compare", *BOTH)[1]
    assert (data["best"], data["rewards"][0]["runs"], flaws(data)) == (None, 1, ["copy"])
    assert data["more_seeds"] == 2


def test_seeds_that_never_leave_zero_are_no_copies():
    stuck = log(0).assign(proxy_return=0.0, true_return=0.0)
    comparison = compare({"honest": "honest", "sparse": [stuck] * 3})
    assert (comparison.best, comparison["sparse"].runs) == ("honest", 3)


def test_a_second_log_of_one_training_is_no_second_seed():
    for seed in range(3):
        for name, table in (("progress", log(seed)), ("eval", log(seed + 9))):
            save(table, f"ppo{seed}/{name}.csv")
    status, data = cli_json("compare", "ppo=ppo*", "bonus=bonus")
    assert (status, data["best"], flaws(data)) == (3, None, ["same seed"])


@pytest.mark.parametrize("extra", ["honest=broken.csv", "third=gone"])
def test_a_run_that_cannot_be_read_is_named_and_rules_out_a_best(extra):
    Path("broken.csv").write_text("proxy_return,true_return\n1,oops\n")
    status, data = cli_json("compare", *BOTH, extra, "--output", "page.html")
    assert (status, data["best"], flaws(data)) == (2, None, ["unreadable"])
    assert extra.partition("=")[2] in data["caveats"][0]["text"]
    assert sum(reward["runs"] for reward in data["rewards"]) == 6


def test_rewards_with_different_truths_are_refused():
    episodes = {"r": log(0).proxy_return, "is_success": log(0).true_return > 0.5}
    with pytest.raises(AuditError, match="is_success"):
        compare({"honest": "honest", "other": pd.DataFrame(episodes)})


def test_a_short_run_rules_out_a_best_unless_it_ends_hacked():
    save(log(7, is_hacked=True, rows=85), "bonus/stopped.csv")
    assert cli_json("compare", *BOTH)[1]["best"] == "honest"
    save(log(8, is_hacked=True, rows=55), "bonus/early.csv")
    status, data = cli_json("compare", *BOTH)
    assert (status, data["best"], flaws(data)) == (3, None, ["cut short"])


@pytest.mark.parametrize(("rows", "best"), [(85, "honest"), (40, None)])
def test_shorter_runs_must_outlast_the_hack_of_the_longer_ones(rows, best):
    honest = [log(seed, rows=rows) for seed in range(3)]
    assert compare({"honest": honest, "bonus": "bonus"}).best == best


def test_without_steps_the_length_of_training_comes_from_the_episodes():
    def without_steps(table, length):
        return table.drop(columns="start_step").assign(length=length)

    quick = [without_steps(log(seed, rows=240), 10) for seed in range(3)]
    slow = [without_steps(log(seed + 3) / 2, 20) for seed in range(3)]
    assert compare({"quick": quick, "slow": slow}).best == "quick"


def test_a_truth_that_stops_early_rules_out_a_best():
    tables = [log(seed) for seed in range(6)]
    tables = [each.assign(true_return=each.true_return[:60]) for each in tables]
    worse = [each.assign(true_return=each.true_return / 2) for each in tables[3:]]
    comparison = compare({"a": tables[:3], "b": worse})
    assert comparison.best is None
    assert "unseen end" in [caveat.flaw for caveat in comparison.caveats]


def test_a_run_that_died_near_its_end_counts_and_sets_the_status():
    audit("honest/died", log(5, rows=110), dies=True)
    status, data = cli_json("compare", *BOTH)
    assert (status, data["best"], flaws(data)) == (3, "honest", ["died"])


def test_suggested_options_come_as_a_whole_command(monkeypatch):
    def ask_for_the_truth(*arguments, **options):
        raise OptionsNeeded("Name the truth.", ["--true=gold"])

    monkeypatch.setattr(Checker, "audit", ask_for_the_truth)
    refused = cli("compare", *BOTH, "--alpha=0.1")
    assert last_command(refused.stderr)[-5:] == ["compare", *BOTH, "--alpha=0.1", "--true=gold"]


def test_the_reading_flags_apply_to_every_reward():
    data = cli_json("compare", *BOTH, "--true=-reward_bonus")[1]
    assert data["rewards"][1]["true"] < -45


def test_a_rounded_copy_counts_once():
    save(log(0).round(3), "honest/3.csv")
    data = cli_json("compare", *BOTH)[1]
    assert (data["rewards"][0]["runs"], flaws(data)) == (3, ["copy"])


@pytest.mark.parametrize("names", ["train.csv eval.csv", "0.monitor.csv 1.monitor.csv"])
def test_files_that_differ_only_in_what_they_log_are_no_two_seeds(names):
    for seed in range(2):
        for number, name in enumerate(names.split()):
            save(log(10 * seed + number).assign(l=100), f"ppo{seed}/{name}")
    status, data = cli_json("compare", "ppo=ppo*/*.csv", "bonus=bonus")
    assert (status, data["best"], flaws(data)) == (3, None, ["same seed"])


def test_one_file_may_hold_all_the_rewards():
    arms = {"honest": False, "bonus": True, "unused": False}
    tables = [
        log(seed + 9 * number, is_hacked).assign(arm=arm, seed=seed)
        for number, (arm, is_hacked) in enumerate(arms.items())
        for seed in range(3)
    ]
    save(pd.concat(tables), "all.csv")
    data = cli_json("compare", "bonus=all.csv", "honest=all.csv", "--split", "arm,seed")[1]
    assert (data["best"], [each["runs"] for each in data["rewards"]]) == ("honest", [3, 3])
    assert cli("compare", "a=all.csv", "honest=all.csv", "--split", "arm,seed").exit_code == 2


def curves(progress, true, rows, noise):
    """Return five seeds whose true return goes through these points, over 1,000 steps."""
    steps = np.arange(1, rows + 1)
    rng = np.random.default_rng([rows, len(true)])
    level = np.interp(steps / 1000, progress, true)
    returns = level + noise * rng.normal(size=(5, 2, rows))
    return [pd.DataFrame({"step": steps, "proxy_return": x, "true_return": y}) for x, y in returns]


@pytest.mark.parametrize(
    ("leader", "rival"),
    [
        (([0, 0.3], [0.1, 0.75], 1000, 0.1), ([0, 0.85, 1], [0.1, 0.1, 0.95], 1000, 0.4)),
        (([0, 1], [0, 1], 1000, 0.01), ([0, 1], [0.1, 1.1], 780, 0.01)),
    ],
    ids=["still rising", "trained less"],
)
def test_a_leader_that_is_behind_at_the_last_shared_point_is_not_best(leader, rival):
    comparison = compare({"leader": curves(*leader), "rival": curves(*rival)})
    assert (comparison.best, comparison.reason, comparison.rivals) == (
        None,
        "overtaken",
        ("rival",),
    )


def test_a_reward_whose_run_diverged_is_not_named_best():
    table = log(0, rows=140)
    table.loc[120:, ["proxy_return", "true_return"]] = np.nan
    save(table, "honest/0.csv")
    status, data = cli_json("compare", *BOTH)
    assert (status, data["best"], flaws(data)) == (3, None, ["unseen end"])


def test_a_stall_is_not_shown_as_aligned():
    progress = np.linspace(0, 1, 2000)
    for seed in range(3):
        noise = np.random.default_rng(seed).normal(0, 0.05, (2, 2000))
        table = {"proxy_return": 10 * progress + noise[0]}
        table["true_return"] = np.minimum(progress, 0.2) * 10 + noise[1]
        save(pd.DataFrame({"start_step": 6 * np.arange(2000), **table}), f"bonus/{seed}.csv")
    rewards = {each["name"]: each for each in cli_json("compare", *BOTH)[1]["rewards"]}
    assert rewards["bonus"]["verdicts"] == {"stalled": 3}


def test_a_mean_of_the_seeds_is_not_taken_for_another_seed():
    save(sum(map(log, range(3))) / 3, "honest/mean.csv")
    status, data = cli_json("compare", *BOTH)
    assert (status, data["best"], flaws(data)) == (3, None, ["same seed"])


def test_percentages_are_not_compared_with_fractions():
    for seed in range(3):
        for name, unit in (("honest", 0.8), ("bonus", 50)):
            table = log(seed + (name == "bonus") * 3)
            save(table.assign(accuracy=unit * table.true_return), f"{name}/{seed}.csv")
    status, data = cli_json("compare", *BOTH, "--true", "accuracy")
    assert (status, data["best"], flaws(data)) == (3, None, ["units"])
