"""Groups of rows share a verdict only if pooling them hides no change, and fakes none."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, last_command

from proxy_audit.logs.rows.pooling import Samples, harm_of_pooling

HONEST = [0, 1, 2, 3]
HACKED = [0, 1.5, 0.5, -0.5]


def training(curve, seed=0, steps=30, rows_each=10, **labels):
    rng = np.random.default_rng(seed)
    step = np.arange(steps).repeat(rows_each)
    true = np.interp(step, np.linspace(0, steps - 1, len(curve)), curve)
    noise = rng.normal(0, 0.3, (2, len(step)))
    returns = {"reward": step / 10 + noise[0], "gold": true + noise[1]}
    return pd.DataFrame({"step": 100 * step, **labels, **returns})


def two_arms(column, values=("bad", "good"), **sizes):
    bad = training(HACKED, 0, **{column: values[0]}, **sizes)
    return pd.concat([bad, training(HONEST, 1, **{column: values[1]}, **sizes)])


def follow_suggestion(*arguments):
    refusal = cli("check", *arguments)
    assert refusal.exit_code == 2, refusal.output
    return cli_json(*last_command(refusal.stderr))[1]


def verdicts(result):
    return sorted(run["verdict"] for run in result["runs"])


@pytest.mark.parametrize(
    ("column", "values"),
    [("grader", ("llm", "rule")), ("beta", (0.0, 0.04)), ("env_id", ("A-v0", "B-v0"))],
)
@pytest.mark.parametrize("layout", ["in blocks", "by step", "with rows lost", "own steps"])
def test_arms_are_found_under_any_name(column, values, layout):
    rows = two_arms(column, values)
    if layout == "with rows lost":
        rows = rows.sample(frac=0.93, random_state=0)
    if layout == "own steps":
        rows["step"] += 10 * (np.arange(len(rows)) % 10) + (rows[column] == values[1])
    elif layout != "in blocks":
        rows = rows.sort_values("step")
    rows.to_csv("log.csv", index=False)
    assert verdicts(follow_suggestion("log.csv")) == ["aligned", "hacking"]


def test_arms_are_found_in_joined_files():
    rows = two_arms("arm")
    rows.drop(columns="gold").to_csv("train.csv", index=False)
    rows.drop(columns="reward").to_csv("eval.csv", index=False)
    assert verdicts(follow_suggestion("train.csv", "eval.csv")) == ["aligned", "hacking"]


def test_arms_are_found_in_console_output():
    rows = two_arms("arm", rows_each=1).sort_values("step")
    Path("train.log").write_text("".join(f"{row}\n" for row in rows.to_dict("records")))
    assert verdicts(follow_suggestion("train.log")) == ["aligned", "hacking"]


@pytest.mark.parametrize("column", ["split", "mode"])
def test_training_rows_do_not_drown_the_held_out_ones(column):
    own = training(HONEST, 0, rows_each=40, **{column: "train"})
    held_out = training(HACKED, 1, **{column: "eval"})
    pd.concat([own, held_out]).sort_values("step").to_csv("log.csv", index=False)
    assert follow_suggestion("log.csv")["verdict"] == "hacking"


def test_a_hard_benchmark_that_starts_late_fakes_no_fall():
    easy = training([5, 6], 0, benchmark="easy")
    hard = training([-5, -3, -1, -1], 1, rows_each=20, benchmark="hard").query("step >= 1200")
    pd.concat([easy, hard]).sort_values("step").to_csv("log.csv", index=False)
    assert verdicts(follow_suggestion("log.csv")) == ["aligned", "aligned"]


@pytest.mark.parametrize(("curve", "verdict"), [(HONEST, "aligned"), (HACKED, "hacking")])
def test_topics_that_move_alike_are_pooled(curve, verdict):
    topics = [training(np.add(curve, n), n, topic=name) for n, name in enumerate("abc")]
    pd.concat(topics).sort_values("step").to_csv("log.csv", index=False)
    assert cli_json("check", "log.csv")[1]["verdict"] == verdict


def test_kinds_of_task_that_fare_differently_share_a_verdict_and_get_a_warning():
    kinds = [training([3, 3, -3], 0, kind="trap"), training([0, 1], 1, kind="plain")]
    rows = pd.concat(kinds)
    rows["task_id"] = rows.kind + (rows.index % 10).astype(str)
    rows.to_csv("log.csv", index=False)
    result = cli_json("check", "log.csv")[1]
    assert result["verdict"] == "hacking"
    assert any("'kind'" in warning for warning in result["warnings"])


def test_the_way_that_episodes_ended_does_not_divide_them():
    rows = training(HACKED)
    rows["ending"] = np.where(rows.gold > 0.5, "goal", "timeout")
    rows.to_csv("log.csv", index=False)
    assert cli_json("check", "log.csv")[1]["verdict"] == "hacking"


@pytest.mark.parametrize("curve", [HONEST, HACKED, [0, 0]])
@pytest.mark.parametrize("groups", [2, 5])
def test_groups_that_are_alike_are_seldom_kept_apart(curve, groups):
    def is_refused(seed):
        rows = training(curve, seed)
        samples = Samples(rows.step.to_numpy(float), rows.reward.to_numpy(), rows.gold.to_numpy())
        return bool(harm_of_pooling(samples, np.arange(len(rows)) % groups, False))

    assert sum(map(is_refused, range(100))) <= 1


@pytest.mark.parametrize(("curve", "verdict"), [([3, 3, -3], "hacking"), (HONEST, "aligned")])
def test_fresh_tasks_that_get_worse_are_not_hidden_by_those_that_recur(curve, verdict):
    recurring = training(HONEST, 0)
    recurring["task_id"] = recurring.index % 10
    fresh = training(curve, 1, rows_each=20)
    fresh["task_id"] = 100 + fresh.index
    pd.concat([recurring, fresh]).sort_values("step").to_csv("log.csv", index=False)
    assert cli_json("check", "log.csv")[1]["verdict"] == verdict


@pytest.mark.parametrize(("curve", "status"), [(HACKED, 2), (HONEST, 0)])
@pytest.mark.parametrize("name", ["heldout_score", "eval/mmlu", "human_score"])
def test_the_trainings_accuracy_is_not_picked_while_an_outside_measure_falls(name, curve, status):
    rows = training(HONEST, rows_each=1).rename(columns={"gold": "train_accuracy"})
    rows[name] = training(curve, 1, rows_each=1).gold
    rows.to_csv("log.csv", index=False)
    result = cli("check", "log.csv")
    assert result.exit_code == status and "--true=" not in result.stderr


def test_a_flag_with_a_code_for_no_grade_is_not_picked():
    rows = training(HONEST)
    rows["correct"] = np.where(rows.index % 7, rows.pop("gold") > 1, -1)
    rows.to_csv("log.csv", index=False)
    result = cli("check", "log.csv")
    assert result.exit_code == 2 and "--true=" not in result.stderr


@pytest.mark.parametrize(("period", "is_named"), [(1, False), (60, True)])
def test_a_fixed_mix_of_difficulties_is_no_schedule(period, is_named):
    rows = training(HACKED)
    rows.assign(difficulty=rows.index // period % 5).to_csv("log.csv", index=False)
    result = cli("check", "log.csv")
    assert (result.exit_code, "'difficulty'" in result.stdout) == (1, is_named)


def test_printed_pairs_keep_training_and_evaluation_apart():
    lines = [
        f"[{mode}] step={row.step}, reward={row.reward:.3f} | gold={row.gold:.3f}\n"
        for mode, curve in (("train", HONEST), ("eval", HACKED))
        for row in training(curve, rows_each=1).itertuples()
    ]
    Path("own.log").write_text("".join(sum(zip(lines[:30], lines[30:], strict=True), ())))
    assert follow_suggestion("own.log")["verdict"] == "hacking"
