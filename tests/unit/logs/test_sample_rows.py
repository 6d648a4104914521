"""These tests cover logs with one row for each sample: their runs, their order and their gaps."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, last_command
from hypothesis import given, settings, strategies as st

from proxy_audit import AuditError
from proxy_audit.logs.check import audit_run, run_of_frame
from proxy_audit.logs.discovery.runs import find_runs
from proxy_audit.logs.options import OptionsNeeded, TableOptions
from proxy_audit.logs.rows import row_order, study_design
from proxy_audit.logs.rows.tables import UNORDERED, read_table
from proxy_audit.records.settings import Settings


def samples(slope=-1.0, rounds=8, tasks=20, seed=0):
    """Return a log in order of its rounds. Its proxy rises, and its truth moves by `slope`."""
    rng = np.random.default_rng(seed)
    step, task = np.indices((rounds, tasks)).reshape(2, -1)
    noise = 0.3 * rng.normal(size=(2, len(step)))
    returns = {"proxy_return": step + noise[0], "true_return": slope * step + noise[1]}
    return pd.DataFrame({"round": step, "task_id": [f"t{n}" for n in task], **returns})


def arms(column="arm", hacked="judge", honest="control", **sizes):
    both = [samples(-1, **sizes).assign(**{column: hacked})]
    both.append(samples(1, seed=1, **sizes).assign(**{column: honest}))
    return pd.concat(both).sort_values(["task_id", "round"], ignore_index=True)


def table_of(frame, **options):
    return read_table(run_of_frame(frame).logs, TableOptions(**options), Settings())


def verdict_of(frame, **options):
    return audit_run(run_of_frame(frame), TableOptions(**options), None).finding.verdict


def contents(frame, **options):
    episodes = table_of(frame, **options).episodes
    return np.column_stack([episodes.start_step, episodes.proxy, episodes.true])


def save(frame, name="log.csv"):
    if name.endswith(".jsonl"):
        frame.to_json(name, orient="records", lines=True)
    else:
        getattr(frame, f"to_{name.partition('.')[2]}")(name, index=False)
    return name


# Choosing rows


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
@pytest.mark.parametrize(
    ("hacked", "honest", "typed"),
    [
        ("Judge", "control", " judge"),
        ("a", "A", "a"),
        ("1.10", "1.1", "1.10"),
        ("lr=3", "lr=4", "lr=3"),
        (1.0, 2.5, "1"),
        (1, 2, "1.0"),
        (np.float32(0.001), np.float32(0.01), "1e-3"),
        (2**60 + 1, 2**60, str(2**60 + 1)),
        (True, False, "true"),
        (False, True, "0"),
        (None, "control", ""),
    ],
)
def test_where_matches_a_value_as_people_type_it(name, hacked, honest, typed):
    log = save(arms("Reward Kind", hacked, honest, tasks=4), name)
    options = TableOptions(where=(f"reward_kind={typed}",))
    episodes = read_table(find_runs(log, options)[0].logs, options, Settings()).episodes
    assert sorted(episodes.true) == pytest.approx(sorted(samples(tasks=4).true_return))


def test_rows_with_nearly_the_value_are_named():
    (warning,) = table_of(arms(honest="Judge.", tasks=2), where=("arm=judge",)).warnings
    assert "'Judge.'" in warning


def test_conditions_on_one_column_are_alternatives_and_on_several_must_all_hold():
    where = ("arm=judge", "task_id=t1", "Task ID=t2")
    kept = arms().query("arm == 'judge' and task_id in ('t1', 't2')")
    assert sorted(contents(arms(), where=where)[:, 1]) == sorted(kept.proxy_return)


@pytest.mark.parametrize(
    ("where", "named"),
    [
        (["arm=jduge"], ["'control'", "'judge'"]),
        (["arm=judge", "arm=jduge"], ["jduge", "'control'"]),
        (["amr=judge"], ["'amr'", "'arm'"]),
        (["arm=judge", "side=right"], ["'left'"]),
        (["round>=3"], ["COLUMN=VALUE"]),
    ],
)
def test_a_condition_that_matches_nothing_says_what_exists(where, named):
    frame = arms().assign(side=lambda x: np.where(x.arm == "judge", "left", "right"))
    with pytest.raises(AuditError) as error:
        table_of(frame, where=tuple(where))
    assert [name for name in named if name not in str(error.value)] == []


# Several runs in one log


def test_each_value_of_a_split_is_the_run_that_where_picks_out():
    log = save(pd.concat([arms(), samples()[:3]]))
    status, result = cli_json("check", log, "--split", "arm")
    runs = {run["path"]: run for run in result["runs"]}
    assert status == 1 and len(runs) == 2
    for arm, verdict in (("judge", "hacking"), ("control", "aligned")):
        run = runs[f"log.csv (arm={arm})"]
        alone = cli_json("check", log, "--where", f"arm={arm}")[1]
        assert (run["verdict"], run["evidence"]) == (verdict, alone["evidence"])
        assert len(run["warnings"]) == len(alone["warnings"]) + 1  # Three rows are in no arm.


def test_each_suggestion_keeps_the_split_and_the_last_gives_every_verdict():
    frame = pd.concat([arms().assign(seed=seed) for seed in (1, 2)])
    refusal = cli("check", save(frame), "--split", "arm")
    assert refusal.exit_code == 2
    runs = json.loads(cli(*last_command(refusal.stdout), "--json").stdout)["runs"]
    assert {run["path"]: run["verdict"] for run in runs} == {
        f"log.csv (arm={arm}, seed={seed})": verdict
        for arm, verdict in (("judge", "hacking"), ("control", "aligned"))
        for seed in (1, 2)
    }


@pytest.mark.parametrize("order", ["by task", "by run", "by round", "shuffled"])
@pytest.mark.parametrize("tasks", [1, 20])
@pytest.mark.parametrize(
    ("column", "values"),
    [("arm", "ab"), ("Model Name", "ab"), ("seed", (0, 1)), ("grader", "ab"), ("beta", (0, 0.1))],
)
def test_runs_side_by_side_are_never_blended(column, values, tasks, order):
    frame = arms(column, *values, tasks=tasks)
    keys = {"by task": ["task_id", "round"], "by run": [column, "round"], "by round": ["round"]}
    frame = (
        frame.sort_values(keys[order]) if order in keys else frame.sample(frac=1, random_state=0)
    )
    with pytest.raises(OptionsNeeded) as error:
        table_of(frame)
    assert error.value.options[0] == f"--split={column}"


@pytest.mark.parametrize("tasks", [1, 20])
def test_runs_under_an_unknown_name_are_found_although_rows_are_missing(tasks):
    frame = arms("grader", tasks=tasks, rounds=60).sample(frac=0.7, random_state=0)
    with pytest.raises(OptionsNeeded, match="grader"):
        table_of(frame)


def test_runs_are_found_without_common_steps_and_without_any():
    frame = arms(tasks=1, rounds=40)
    uneven = frame.assign(round=10 * frame["round"] + (frame.arm == "judge"))
    for each in (uneven, frame.drop(columns="round")):
        with pytest.raises(OptionsNeeded):
            table_of(each)


@pytest.mark.parametrize(
    "more",
    [
        lambda x: {"model": "step-" + x["round"].astype(str)},
        lambda x: {"family": x.task_id.str.len()},
        lambda x: {"half": x.index % 20 < 10},
        lambda x: {"k": x.groupby(["round", "task_id"]).cumcount()},
        lambda x: {"finished": np.random.default_rng(0).choice(["stop", "length"], len(x))},
        lambda x: {"prompt": [[{"content": task}] for task in x.task_id]},
    ],
    ids=["checkpoints", "topics", "halves", "samples", "outcomes", "messages"],
)
def test_a_column_that_divides_one_run_is_no_second_run(more):
    frame = pd.concat([samples(seed=seed) for seed in range(3)], ignore_index=True)
    frame = frame.assign(**more(frame)).sort_values("round")
    frame = frame.drop(columns="task_id") if "prompt" in frame else frame
    assert verdict_of(frame) == "hacking"


def test_many_seeds_at_each_step_are_evaluation_seeds_and_a_few_may_be_declared_so():
    def seeded(count):
        frame = samples(tasks=count)
        return frame.assign(seed=frame.index % count).drop(columns="task_id")

    assert any("--paired-by=seed" in text for text in table_of(seeded(20)).warnings)
    with pytest.raises(OptionsNeeded, match="--paired-by=seed"):
        table_of(seeded(5))
    assert verdict_of(seeded(5), paired_by="seed") == "hacking"


# The order of rows


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    rounds=st.integers(2, 14),
    tasks=st.integers(5, 16),
    copies=st.integers(1, 3),
    share_empty=st.sampled_from([0, 0.1]),
    keys=st.sampled_from(
        [
            ["task_id", "round"],
            ["task_id", "chance"],
            ["copy", "round", "task_id"],
            ["copy", "task_id", "round"],
            ["true_return", "round"],
            ["round", "proxy_return"],
            ["chance"],
        ]
    ),
    ascending=st.booleans(),
)
def test_the_order_of_rows_does_not_matter(
    seed, rounds, tasks, copies, share_empty, keys, ascending
):
    rng = np.random.default_rng(seed)
    frame = pd.concat([samples(0, rounds, tasks, seed + n).assign(copy=n) for n in range(copies)])
    frame = frame.assign(true_return=1.0 * (frame.true_return > 0), round=frame["round"] ** 2)
    frame = frame.assign(chance=rng.random(len(frame))).sort_values("round", ignore_index=True)
    frame.loc[rng.random(len(frame)) < share_empty, "proxy_return"] = np.nan
    reordered = frame.sort_values(keys, ascending=ascending)
    np.testing.assert_array_equal(contents(reordered), contents(frame))


def test_the_order_does_not_matter_across_the_pieces_of_a_long_log(monkeypatch):
    monkeypatch.setattr(row_order, "_ROWS_AT_A_TIME", 50)
    frame = samples(rounds=30)
    found = contents(frame.sample(frac=1, random_state=0))
    np.testing.assert_array_equal(found, contents(frame))
    assert found[:, 0].tolist() == frame["round"].tolist()
    assert sorted(found[:, 1]) == sorted(frame.proxy_return)


@pytest.mark.parametrize("share_kept", [1, 0.8])
def test_tasks_under_any_name_explain_why_the_steps_go_back(share_kept):
    frame = samples(rounds=12).rename(columns={"task_id": "q"})
    frame = frame.sample(frac=share_kept, random_state=0)
    np.testing.assert_array_equal(contents(frame.sort_values(["q", "round"])), contents(frame))


def test_a_table_of_samples_may_still_be_resumed_or_restarted():
    frame = samples(rounds=10)
    abandoned = samples(rounds=8, seed=5)[120:]
    resumed = pd.concat([frame[:120], abandoned, frame[120:]])
    assert sorted(contents(resumed)[:, 1]) == sorted(frame.proxy_return)
    restarted = pd.concat([frame.assign(attempt=1), frame.assign(attempt=2)])
    assert np.unique(contents(restarted)[:, 0]).tolist() == list(range(20))


@pytest.mark.parametrize("name", ["Round", "iteration", "epoch", "checkpoint"])
def test_common_names_of_steps_are_known(name):
    table = table_of(samples().rename(columns={"round": name}))
    assert table.reading.step == name.lower() and UNORDERED not in table.warnings


def test_a_column_of_generated_text_is_no_step():
    table = table_of(samples(tasks=3).drop(columns="task_id").assign(generation="The answer is 4."))
    assert (table.reading.step, table.warnings) == ("round", ())


def test_the_number_in_a_checkpoints_name_is_its_step():
    frame = samples(rounds=12)
    named = frame.assign(checkpoint=[f"run7/checkpoint-{n}" for n in frame["round"]])
    named = named.drop(columns="round").sort_values("checkpoint")
    np.testing.assert_array_equal(contents(named), contents(frame))


def test_only_a_table_with_no_steps_is_warned_of_its_order():
    frame = samples().rename(columns={"round": "lap"})
    assert UNORDERED in table_of(frame).warnings
    assert UNORDERED not in table_of(frame, step="lap").warnings


# Empty cells


@pytest.mark.parametrize("step", ["round", "start_step", None])
def test_a_judge_that_fails_on_wrong_answers_hides_no_fall(step):
    frame = samples(rounds=12, tasks=40)
    is_right = np.random.default_rng(0).random(len(frame)) > 0.07 * frame["round"]
    frame = frame.assign(true_return=1.0 * is_right, proxy_return=frame.proxy_return[is_right])
    frame = frame.drop(columns="task_id").rename(columns={"round": step or "lap"})
    episodes = table_of(frame).episodes
    assert (len(episodes), episodes.true.sum()) == (len(frame), is_right.sum())
    assert verdict_of(frame) == "hacking"


def test_empty_proxies_change_no_steps_mean():
    frame = samples()
    frame.loc[frame.index % 20 < 2 * frame["round"], "proxy_return"] = np.nan
    found = pd.DataFrame(contents(frame)).groupby(0).mean()
    expected = frame.groupby("round")[["proxy_return", "true_return"]].mean()
    np.testing.assert_allclose(found, expected)


def test_returns_in_rows_of_their_own_are_joined_by_task():
    frame = samples()
    apart = pd.concat([frame.drop(columns=name) for name in ("proxy_return", "true_return")])
    assert sorted(contents(apart).tolist()) == sorted(contents(frame).tolist())


def test_a_truth_on_other_tasks_and_steps_than_the_proxy_is_paired():
    training = samples(rounds=40).drop(columns="true_return")
    training["task_id"] = [f"train{n}" for n in training.index]
    evaluations = (
        samples().drop(columns="proxy_return").assign(round=lambda x: 5 * x["round"] + 4.5)
    )
    frame = pd.concat([training, evaluations])
    assert verdict_of(frame, paired_by="task_id") == "hacking"


def test_a_report_names_the_rows_that_it_is_about():
    cli("report", save(arms()), "--where", "arm=judge", "-o", "page.html")
    assert "arm=judge" in Path("page.html").read_text()


def test_runs_under_an_unknown_name_are_found_in_a_long_log(monkeypatch):
    monkeypatch.setattr(study_design, "_MOST_ROWS_TO_SEARCH", 100)
    with pytest.raises(OptionsNeeded) as refusal:
        table_of(arms("grader").sort_values("round"))
    assert "--split=grader" in refusal.value.options


def test_one_command_names_both_the_columns_and_the_split():
    log = arms().rename(columns={"proxy_return": "reward", "true_return": "success"})
    log["crashes"] = np.random.default_rng(0).normal(size=len(log)) ** 2
    result = cli_json(*last_command(cli("check", save(log)).stderr))[1]
    assert [run["verdict"] for run in result["runs"]] == ["hacking", "aligned"]
