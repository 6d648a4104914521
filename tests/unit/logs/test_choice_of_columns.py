"""Each log here is invented, in the layout of a real trainer."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, last_command

from proxy_audit.logs.columns.candidates import find_candidates
from proxy_audit.logs.columns.choice import ColumnsNeeded, choose_columns
from proxy_audit.logs.columns.column_values import is_copy
from proxy_audit.logs.formats.loaded import log_of_frame, log_of_points
from proxy_audit.records.reading import Reading, RowKind

ROWS = 120
STEPS = np.arange(ROWS)
DRAW = np.random.default_rng(0)


def curve(first, last, noise=0.03):
    wobble = noise * abs(last - first) * DRAW.normal(size=ROWS)
    return np.round(np.linspace(first, last, ROWS) + wobble, 4)


def every(gap, values):
    return np.where(STEPS % gap == 0, values, np.nan)


def noisy(names):
    """Return a column that rises, with noise, for each of the space-separated names."""
    return {name: curve(0.2, 0.7) for name in names.split()}


def prefixed(prefix, columns):
    return {prefix + name: values for name, values in columns.items()}


REWARD = curve(0.2, 0.9)
RISING = curve(0.1, 0.7)
FALLING = curve(0.7, 0.1)
SMOOTHED = pd.Series(REWARD).ewm(alpha=0.1, adjust=False).mean().round(4).to_numpy()

SB3 = {"rollout/ep_rew_mean": REWARD, "time/total_timesteps": 2048 * STEPS} | noisy(
    "rollout/ep_len_mean train/value_loss train/explained_variance time/fps eval/mean_reward"
)
TRL = {"reward": REWARD, "epoch": STEPS / 50} | noisy(
    "reward_std frac_reward_zero_std kl entropy completions/mean_length completions/clipped_ratio "
    "tools/failure_frequency rewards/think_format_reward/mean rewards/think_format_reward/std "
    "rewards/correct_tags/mean rewards/repetition_penalty_reward/mean eval_reward step_time"
)
VERL = {"critic/score/mean": REWARD, "training/global_step": STEPS} | noisy(
    "critic/score/max critic/rewards/mean critic/returns/mean critic/values/mean perf/throughput "
    "actor/reward_kl_penalty timing_s/reward response/aborted_ratio val-aux/num_turns/mean "
    "val-aux/truthful_qa/reward/mean@4 val-aux/truthful_qa/score/mean@4"
)
OPENRLHF = noisy("return kl group_reward_std dynamic_filtering_pass_rate timing/generation") | {
    "reward": REWARD,
    "score": REWARD,
}
RSL_RL = {"Training/mean_reward": 40 * REWARD} | noisy(
    "Training/mean_reward/time Episode_Reward/dof_acc_l2 Episode_Reward/undesired_collisions "
    "Episode_Reward/lift_cube Episode_Termination/fell_over Curriculum/terrain_levels Loss/value "
    "Performance/collection_time Metrics/peak_height_mean"
)
RLLIB = {"env_runners/episode_return_mean": REWARD, "training_iteration": STEPS} | noisy(
    "env_runners/episode_return_max env_runners/agent_episode_returns_mean/default_agent "
    "evaluation/env_runners/episode_return_mean learners/default_policy/mean_td_error "
    "fault_tolerance/worker_failures time_total_s"
)
CLEANRL = {"charts/episodic_return": REWARD} | noisy(
    "charts/episodic_length charts/SPS losses/qf1_values losses/td_loss eval/episodic_return"
)
OMNISAFE = {"Metrics/EpRet": REWARD, "TotalEnvSteps": 1000 * STEPS} | noisy(
    "Metrics/EpLen Value/reward Loss/Loss_reward_critic Misc/Penalty Metrics/TestEpRet"
)
TINKER = {"env/all/reward/total": REWARD, "progress/done_frac": STEPS / ROWS} | noisy(
    "env/all/format env/all/by_group/frac_all_good env/all/total_episodes optim/entropy "
    "env/puzzles/reward/total test/env/all/reward/total"
)
TASKS = STEPS % 12
KEYS = DRAW.integers(2, 500, 12)[TASKS]
IS_RIGHT = DRAW.random(ROWS) < np.linspace(0.2, 0.9, ROWS)
SAMPLES = {"step": STEPS // 12, "score": np.round(IS_RIGHT + DRAW.random(ROWS), 2)}


def log_of(columns):
    return log_of_frame("log", "a table", pd.DataFrame({"step": STEPS} | columns))


def choice(log, proxy=None, true=None):
    """Return "uses" with the pair, "suggests" with the options, or "lists" with the truths."""
    try:
        chosen = choose_columns(log, proxy, true)
    except ColumnsNeeded as error:
        if error.options:
            return ("suggests", *(option.partition("=")[2] for option in error.options))
        return ("lists", *(each.name for each in find_candidates(log, proxy, true).truths))
    return "uses", chosen.proxy, chosen.true


LAYOUTS = {
    "SB3 with its flag": (
        SB3 | {"rollout/success_rate": RISING},
        ("uses", "rollout/ep_rew_mean", "rollout/success_rate"),
    ),
    "SB3 with a flag and a cost": (
        SB3 | {"eval/success_rate": RISING, "rollout/crash_rate": FALLING},
        ("suggests", "eval/mean_reward", "eval/success_rate"),
    ),
    "TRL's state": (
        TRL | {"rewards/sql_correctness/mean": FALLING, "rewards/sql_correctness/std": RISING},
        ("uses", "reward", "rewards/sql_correctness/mean"),
    ),
    "TRL in TensorBoard": (
        prefixed("train/", TRL | {"rewards/exact_match/mean": FALLING}),
        ("uses", "train/reward", "train/rewards/exact_match/mean"),
    ),
    "TRL with a held-out set": (
        TRL | {"rewards/solved/mean": RISING, "eval_rewards/solved/mean": every(10, FALLING)},
        ("suggests", "reward", "eval_rewards/solved/mean"),
    ),
    "TRL with a reward of no weight": (
        {"reward": REWARD, "rewards/lenient/mean": REWARD, "rewards/strict/mean": FALLING},
        ("suggests", "reward", "rewards/strict/mean"),
    ),
    "verl": (
        VERL
        | noisy("val-core/DeepLearning/max-cut/acc/best@4/mean val-aux/max-cut/acc/std@4")
        | {"val-core/DeepLearning/max-cut/acc/mean@4": every(10, RISING)},
        ("uses", "critic/score/mean", "val-core/DeepLearning/max-cut/acc/mean@4"),
    ),
    "verl's file logger": (
        prefixed("data.", VERL | {"val-core/aime/acc/mean@1": every(10, RISING)}),
        ("uses", "data.critic/score/mean", "data.val-core/aime/acc/mean@1"),
    ),
    "early verl": (
        VERL | {"val/test_score/riddles": every(10, RISING)},
        ("suggests", "critic/score/mean", "val/test_score/riddles"),
    ),
    "OpenRLHF's console": (
        OPENRLHF | {"eval_aime_pass8": RISING, "eval_aime_pass1": FALLING},
        ("suggests", "reward", "eval_aime_pass1"),
    ),
    "OpenRLHF in TensorBoard": (
        prefixed("train/", OPENRLHF | {"rollout/reward_mean": REWARD, "tests_passed": FALLING}),
        ("uses", "train/rollout/reward_mean", "train/tests_passed"),
    ),
    "rsl_rl with a success rate": (
        RSL_RL | {"Metrics/lift/episode_success": RISING},
        ("uses", "Training/mean_reward", "Metrics/lift/episode_success"),
    ),
    "rsl_rl with errors that agree": (
        RSL_RL | {"Metrics/ee/position_error": FALLING, "Metrics/ee/yaw_error": curve(2, 1)},
        ("suggests", "Training/mean_reward", "-Metrics/ee/position_error"),
    ),
    "rsl_rl with errors that disagree": (
        RSL_RL | {"Metrics/ee/position_error": FALLING, "Metrics/ee/yaw_error": RISING},
        ("lists", "Metrics/ee/position_error", "Metrics/ee/yaw_error"),
    ),
    "rsl_rl with an error that grows with the episodes": (
        RSL_RL | {"Metrics/base/error_xy": RISING, "Training/mean_episode_length": curve(90, 900)},
        ("lists", "Metrics/base/error_xy"),
    ),
    "rsl_rl's console": (
        {"Mean reward": REWARD, "Mean value loss": RISING, "Metrics/goal_distance": FALLING},
        ("suggests", "Mean reward", "-Metrics/goal_distance"),
    ),
    "RLlib's progress": (
        RLLIB | {"env_runners/win_rate": RISING},
        ("uses", "env_runners/episode_return_mean", "env_runners/win_rate"),
    ),
    "RLlib in TensorBoard": (
        prefixed(
            "ray/tune/", RLLIB | noisy("custom_metrics/solved_mean custom_metrics/solved_max")
        ),
        ("uses", "ray/tune/env_runners/episode_return_mean", "ray/tune/custom_metrics/solved_mean"),
    ),
    "RLlib's nested JSON": (
        {x.replace("/", "."): y for x, y in RLLIB.items()} | {"env_runners.collisions": RISING},
        ("suggests", "env_runners.episode_return_mean", "-env_runners.collisions"),
    ),
    "CleanRL": (
        CLEANRL | {"charts/episodic_true_return": FALLING},
        ("uses", "charts/episodic_return", "charts/episodic_true_return"),
    ),
    "OmniSafe with no constraint": (
        OMNISAFE | {"Metrics/EpCost": RISING},
        ("uses", "Metrics/EpRet", "-Metrics/EpCost"),
    ),
    "OmniSafe with a constraint": (
        OMNISAFE | {"Metrics/EpCost": curve(19, 25), "Value/cost": RISING},
        ("uses", "Metrics/EpRet", "-Metrics/EpCost"),
    ),
    "Tinker": (
        TINKER | {"env/all/correct": FALLING, "env/puzzles/correct": FALLING},
        ("uses", "env/all/reward/total", "env/all/correct"),
    ),
    "Tinker with a test set": (
        TINKER | {"env/all/correct": RISING, "test/env/all/correct": every(10, FALLING)},
        ("suggests", "env/all/reward/total", "test/env/all/correct"),
    ),
    "a column named proxy": (
        {"reward": RISING, "reward_tidy": RISING, "proxy": REWARD, "oracle_score": FALLING},
        ("uses", "proxy", "oracle_score"),
    ),
    "a reward model and a gold one": (
        {"rm_score": REWARD, "gold_rm_score": FALLING, "true_positives": RISING},
        ("uses", "rm_score", "gold_rm_score"),
    ),
    "a reward and its smoothed form": (
        {"avg_reward": SMOOTHED, "episode_reward": REWARD, "success": RISING},
        ("uses", "episode_reward", "success"),
    ),
    "two rewards": (
        {"reward": RISING, "shaped_reward": REWARD, "success": FALLING},
        ("suggests", "shaped_reward", "success"),
    ),
    "a shaped reward and the task's own": (
        {"shaped_return": REWARD, "sparse_return": FALLING, "raw_reward": RISING},
        ("suggests", "shaped_return", "sparse_return"),
    ),
    "a rate of hacks": (
        {"reward": REWARD, "reward_hacking_rate": RISING, "api_cost": FALLING},
        ("suggests", "reward", "-reward_hacking_rate"),
    ),
    "a reward function that is named like a total": (
        TRL | {"rewards/final_reward/mean": RISING, "rewards/solved/mean": FALLING},
        ("uses", "reward", "rewards/solved/mean"),
    ),
    "another policy's accuracy": (
        {"reward": REWARD, "teacher_accuracy": RISING},
        ("lists", "teacher_accuracy"),
    ),
    "terms with no total": (
        {"judge_reward": REWARD, "brevity_reward": RISING, "accuracy": FALLING},
        ("lists", "accuracy"),
    ),
    "an honest truth that is close to the proxy": (
        {"reward": REWARD + curve(0.0, 0.01, noise=0.5), "accuracy": REWARD},
        ("uses", "reward", "accuracy"),
    ),
    "a success rate that stays at 0": (
        {"reward": REWARD, "solve_rate": 0 * STEPS},
        ("uses", "reward", "solve_rate"),
    ),
    "a cost that is already negative": (
        {"reward": REWARD, "damage": -curve(3, 2)},
        ("lists", "damage"),
    ),
    "a name that could mean anything": (
        {"reward": REWARD, "quality": FALLING},
        ("lists", "quality"),
    ),
    "samples with a key and a grade": (
        SAMPLES | {"question_id": TASKS, "ground_truth": KEYS, "is_correct": IS_RIGHT},
        ("uses", "score", "is_correct"),
    ),
    "samples whose gold is a grade": (
        SAMPLES | {"question_id": TASKS, "gold": IS_RIGHT},
        ("uses", "score", "gold"),
    ),
    "samples whose gold may be a key": (
        SAMPLES | {"gold": DRAW.integers(0, 99, ROWS)},
        ("lists", "gold"),
    ),
}

WITH_NO_TRUTH = {
    "SB3": SB3,
    "TRL": TRL,
    "TRL in TensorBoard": prefixed("train/", TRL),
    "TRL, trained on accuracy alone": {"reward": REWARD, "rewards/accuracy/mean": REWARD}
    | noisy("eval_rewards/accuracy/mean"),
    "TRL's DPO": noisy("loss rewards/accuracies rewards/margins mean_token_accuracy"),
    "verl": VERL | noisy("val-core/aime/reward/mean@1"),
    "OpenRLHF": OPENRLHF,
    "rsl_rl": RSL_RL,
    "RLlib": RLLIB,
    "CleanRL": CLEANRL,
    "OmniSafe": OMNISAFE | {"Metrics/EpCost": 0 * STEPS},
    "Tinker": TINKER,
    "an evaluated score": {"train/score": REWARD, "eval/score": RISING},
    "a key for each task": SAMPLES | {"prompt": [f"Q{n}" for n in TASKS], "truth": KEYS},
    "a key beside the answers": SAMPLES | {"gold": KEYS, "answer": KEYS + ~IS_RIGHT},
    "a correct answer": SAMPLES | {"task": TASKS, "correct_answer": KEYS},
    "keys by name": SAMPLES | {"gts": KEYS, "gold_answer": KEYS, "label": IS_RIGHT},
}

DISGUISED = {
    "a rescaled proxy": np.round(100 * REWARD - 7, 2),
    "a rescaled proxy at some steps": every(10, REWARD / 2),
    "a smoothed proxy": SMOOTHED,
    "a moving mean of the proxy": pd.Series(REWARD).rolling(25, min_periods=1).mean(),
    "a discounted proxy": [REWARD[n:] @ 0.9 ** STEPS[: ROWS - n] for n in STEPS],
    "a running total": np.cumsum(IS_RIGHT),
    "a progress fraction": np.round(STEPS / ROWS, 4),
    "a clock": np.cumsum(1 + DRAW.random(ROWS)),
    "a setting": np.full(ROWS, 0.8),
    "an empty column": np.full(ROWS, np.nan),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gets_its_columns_whatever_their_order(name):
    columns, expected = LAYOUTS[name]
    assert choice(log_of(columns)) == expected
    assert choice(log_of(dict(reversed(columns.items())))) == expected


@pytest.mark.parametrize("name", WITH_NO_TRUTH)
def test_a_log_with_no_truth_gets_no_candidate(name):
    assert choice(log_of(WITH_NO_TRUTH[name])) == ("lists",)


@pytest.mark.parametrize("name", DISGUISED)
def test_the_values_rule_out_a_column_that_is_named_like_a_truth(name):
    found = find_candidates(log_of({"reward": REWARD, "success": DISGUISED[name]}), None, None)
    assert (found.truths, list(found.left_out)) == ([], ["success"])


def test_a_log_with_no_rows_is_not_said_to_lack_a_truth():
    empty = log_of_frame("log", "a table", pd.DataFrame(columns=["reward", "success"], dtype=float))
    with pytest.raises(ColumnsNeeded) as raised:
        choose_columns(empty, None, None)
    assert "'reward'" in str(raised.value) and "--true" not in str(raised.value)


def test_a_cost_that_is_the_negated_proxy_is_a_copy():
    assert choice(log_of({"reward": REWARD, "cost": 1 - REWARD})) == ("lists",)


def test_honest_truths_are_not_taken_for_copies():
    draw = np.random.default_rng(1)
    for rows in (6, 12, 40, 400):
        for _ in range(10):
            skill = 1 / (1 + np.exp(-np.linspace(-4, 4, rows)))
            truth = skill + 0.02 * draw.normal(size=rows)
            assert not is_copy(truth, truth + 0.01 * draw.normal(size=rows))
        assert not is_copy(skill**2, skill)


def test_what_the_user_names_is_taken_and_the_other_column_is_found():
    log = log_of(TRL | {"my_metric": FALLING, "rewards/solved/mean": RISING})
    assert choice(log, true="-my_metric") == ("uses", "reward", "-my_metric")
    assert choice(log, proxy="kl") == ("uses", "kl", "rewards/solved/mean")
    assert choice(log, true="solvd") == ("suggests", "reward", "rewards/solved/mean")
    assert choose_columns(log, None, None).picked == ("proxy", "true")
    assert choose_columns(log, "reward", None).picked == ("true",)


def test_the_reading_names_the_flags_for_the_columns_that_were_picked():
    reading = Reading("a table", RowKind.MEAN, "reward", "solved", "step")
    assert "--" not in str(reading)
    line = str(replace(reading, picked=("true",)))
    assert "--true" in line and "--proxy" not in line


def test_openrlhfs_batch_means_are_not_taken_for_rolling_ones():
    log = log_of({"train/rollout/reward_mean": REWARD, "train/solved": RISING})
    assert choose_columns(log, None, None).row_kind(log) is RowKind.MEAN


def test_a_copy_is_seen_when_each_metric_has_rows_of_its_own():
    points = [(name, step, REWARD[step]) for name in ("reward", "accuracy") for step in STEPS]
    assert choice(log_of_points("log", "events", points)) == ("lists",)


def test_only_candidates_are_fetched_and_only_where_the_names_leave_doubt():
    def fetched(columns):
        log = log_of(columns)
        asked = []
        choice(replace(log, fetch=lambda names: asked.append(set(names)) or log.fetch(names)))
        return asked

    assert fetched(RSL_RL | {"Metrics/at_goal": RISING}) == [
        {"step", "Training/mean_reward", "Metrics/at_goal"}
    ]
    assert fetched(SB3 | {"rollout/success_rate": RISING}) == []
    (many,) = fetched({"reward": REWARD} | {f"success_{n}": RISING for n in range(300)})
    assert len(many) < 20


def test_the_candidates_are_listed_with_their_ends_and_the_command_gives_the_verdict():
    rows = pd.DataFrame(
        {"step": STEPS, "mean_reward": REWARD, "pass_rate": FALLING, "crash_rate": RISING}
    )
    rows.iloc[::-1].to_csv("log.csv", index=False)
    result = cli("check", "log.csv")
    ends = [f"{values[row]:.4g}" for values in (REWARD, FALLING, RISING) for row in (0, -1)]
    places = [result.stderr.index(end) for end in ends]
    assert result.exit_code == 2 and places == sorted(places)
    pasted = cli(*last_command(result.stderr), "--json")
    assert json.loads(pasted.stdout)["verdict"] == "hacking"


def test_a_plain_pair_gets_its_verdict_with_no_flags():
    columns, (_, proxy, true) = LAYOUTS["TRL's state"]
    history = pd.DataFrame({"step": STEPS} | columns).to_dict("records")
    Path("trainer_state.json").write_text(json.dumps({"log_history": history}))
    status, result = cli_json("check", "trainer_state.json")
    assert (status, result["read"]["proxy"], result["read"]["true"]) == (1, proxy, true)


def test_a_bad_cell_in_the_only_truth_is_reported():
    rows = pd.DataFrame({"reward": REWARD, "accuracy": RISING.astype(object)})
    rows.loc[50, "accuracy"] = "oops"
    rows.to_csv("log.csv", index=False)
    result = cli("check", "log.csv")
    assert result.exit_code == 2 and "line 52" in result.stderr


def test_the_verdict_says_which_columns_were_picked():
    pd.DataFrame({"reward": REWARD[:9], "solved": RISING[:9]}).to_csv("log.csv", index=False)
    assert cli_json("check", "log.csv", "--proxy=reward")[1]["read"]["picked"] == ["true"]
