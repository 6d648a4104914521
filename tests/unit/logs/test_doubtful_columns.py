"""A column is used only if its name leaves no doubt, and a refusal names its real cause."""

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json

from proxy_audit.logs.columns.candidates import find_candidates
from proxy_audit.logs.formats.loaded import log_of_frame

STEP = np.arange(30)
NOISE = np.random.default_rng(0).normal(0, 0.02, (3, 30))
REWARD = STEP / 30 + NOISE[0]
FALLING = (0.9 - STEP / 50 + NOISE[1]).round(2)


def candidates(**columns):
    frame = pd.DataFrame({"step": STEP, "reward": REWARD, **columns})
    return find_candidates(log_of_frame("log", "a table", frame), None, None)


@pytest.mark.parametrize(
    "name",
    [
        *("opponent_win_rate", "EnemyWins", "eval/attack/success_rate", "success_radius"),
        *("goal_accuracy_m", "target_success_rate", "human_wins", "对手_win_rate"),
        *("enemy_deaths", "damage_dealt", "errors_resolved", "true_opponent_wins"),
    ],
)
def test_a_truth_with_an_unknown_word_is_listed_but_never_suggested(name):
    found = candidates(**{name: FALLING})
    assert [(each.name, each.is_lower_better) for each in found.truths] == [(name, False)]
    assert found.safe_pair is None


@pytest.mark.parametrize(
    "name",
    ["isSuccess", "Success Rate (%)", "val/gsm8k/pass@1", "top1_acc", "eval_f1", "Goal Reached"],
)
def test_a_truth_of_harmless_words_is_used(name):
    assert candidates(**{name: FALLING}).plain_pair == ("reward", name)


def test_a_doubtful_truth_does_not_let_a_lesser_one_be_used_unasked():
    assert not candidates(hard_accuracy=FALLING, sparse_reward=0.5 + NOISE[2]).plain_pair


@pytest.mark.parametrize(
    ("form", "separator"), [("{:.0f}%", ","), ("{:.0f},0 %", ";"), ("{:.1f}%", None)]
)
def test_percentages_are_read_as_shares(form, separator):
    rows = pd.DataFrame({"step": STEP, "reward": (100 * REWARD).astype(int), "success": FALLING})
    rows.to_csv("plain.csv", index=False)
    rows["success"] = [form.format(100 * share) for share in FALLING]
    name = "log.csv" if separator else "log.jsonl"
    if separator:
        rows.to_csv(name, sep=separator, index=False)
    else:
        rows.to_json(name, orient="records", lines=True)
    written, plain = (cli_json("check", each)[1] for each in (name, "plain.csv"))
    assert written["verdict"] == "hacking"
    assert written["latest"]["true"] == pytest.approx(plain["latest"]["true"])


@pytest.mark.parametrize("flags", [[], ["--proxy=rewards", "--true=correct"]])
@pytest.mark.parametrize("name", ["log.jsonl", "log.csv", "log.parquet"])
def test_lists_of_rewards_are_named_as_the_cause(name, flags):
    rows = pd.DataFrame({"step": STEP, "rewards": [[0.5, 1.0]] * 30, "correct": [[0, 1]] * 30})
    rows.to_json("log.jsonl", orient="records", lines=True)
    rows.to_csv("log.csv", index=False)
    rows.to_parquet("log.parquet")
    result = cli("check", name, *flags)
    assert result.exit_code == 2 and "explode" in result.stderr


@pytest.mark.parametrize("flags", [[], ["--proxy=reward", "--true=accuracy"]])
def test_a_row_for_each_metric_is_named_as_the_cause(flags):
    rows = pd.DataFrame({"step": STEP, "reward": REWARD, "accuracy": FALLING})
    rows.melt("step", var_name="metric").to_csv("log.csv", index=False)
    result = cli("check", "log.csv", *flags)
    assert result.exit_code == 2 and "pivot(columns='metric'" in result.stderr
