"""Trainings that share a folder stay apart, and the logs of one training come together."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

PROXY, HACKED = hack(300)
HONEST = PROXY + np.random.default_rng(1).normal(size=300)
NAMED = ("--proxy", "r", "--true", "gold")
AS_LINES = {"orient": "records", "lines": True}


def verdicts(*arguments):
    result = cli_json("check", *arguments)[1]
    return sorted(run["verdict"] for run in result.get("runs", [result]))


def monitor(name, true, began=0, rows=slice(None)):
    table = pd.DataFrame({"r": PROXY[rows], "l": 10, "gold": true[rows]})
    table["t"] = np.arange(len(table))
    Path(f"{name}.monitor.csv").write_text(f'#{{"t_start": {began}}}\n{table.to_csv(index=False)}')


def events(name, true, began, rows=slice(None)):
    with Path(f"events.out.tfevents.{began}.{name}").open("wb") as file:
        writer = RecordWriter(file)
        for step in range(300)[rows]:
            event = Event(wall_time=began + step, step=step)
            event.summary.value.add(tag="r", simple_value=PROXY[step])
            event.summary.value.add(tag="gold", simple_value=true[step])
            writer.write(event.SerializeToString())


@pytest.mark.parametrize(
    ("hacked", "honest"),
    [("seed0", "seed1"), ("seed_0", "seed_1"), ("7", "42"), ("ppo_0 ppo_1", "sac_0 sac_1")],
)
def test_monitor_files_that_are_named_after_runs_stay_apart(hacked, honest):
    for names, true in ((hacked, HACKED), (honest, HONEST)):
        for name in names.split():
            monitor(name, true)
    assert verdicts(".", *NAMED) == ["aligned", "hacking"]


def test_monitor_files_stay_apart_where_learning_starts_over():
    monitor("0", HACKED)
    monitor("1", HONEST, began=1000)
    assert verdicts(".", *NAMED) == ["aligned", "hacking"]


@pytest.mark.parametrize("names", [("0", "1"), ("first", "resumed")])
def test_monitor_files_are_joined_where_learning_goes_on(names):
    monitor(names[0], HACKED, rows=slice(120))
    monitor(names[1], HACKED, began=1000, rows=slice(120, None))
    assert verdicts(".", *NAMED) == ["hacking"]


@pytest.mark.parametrize("began", [1, 1000])
def test_the_events_of_two_trainings_stay_apart(began):
    events("a", HACKED, 0)
    events("b", HONEST, began)
    assert verdicts(".", *NAMED) == ["aligned", "hacking"]


def test_the_events_of_a_resumed_training_are_one_run():
    events("a", HACKED, 0, slice(150))
    events("b", HACKED, 1000, slice(120, None))
    assert verdicts(".", *NAMED) == ["hacking"]


def test_the_events_of_another_rank_are_no_further_evidence():
    events("a", HACKED, 0)
    alone = cli_json("check", ".", *NAMED)[1]
    events("b", HACKED, 0)
    assert cli_json("check", ".", *NAMED)[1]["episodes"] == alone["episodes"]


def test_the_console_of_another_training_is_not_hidden_by_a_progress_file():
    rows = pd.DataFrame({"step": range(300), "reward": PROXY, "gold": HONEST})
    rows.to_csv("progress.csv", index=False)
    other = rows.assign(reward=hack(300, seed=2)[0], gold=HACKED)
    for name, printed in (("slurm-1.out", other), ("slurm-2.out", rows)):
        Path(name).write_text("".join(f"{row}\n" for row in printed.to_dict("records")))
    assert verdicts(".") == ["aligned", "hacking"]


@pytest.mark.parametrize("ending", ["jsonl", "csv"])
def test_a_text_file_for_each_step_is_one_run(ending):
    for step in range(15):
        rows = pd.DataFrame({"reward": PROXY, "gold": HACKED})[20 * step : 20 * step + 20]
        text = rows.to_csv(index=False) if ending == "csv" else rows.to_json(None, **AS_LINES)
        Path(f"eval_step_{10 * step}.{ending}").write_text(text)
    assert verdicts(".") == ["hacking"]


def test_verls_rollouts_are_joined_to_its_validations():
    for folder, name, values in (("rollout", "score", PROXY), ("validation", "acc", HACKED > 1)):
        Path(folder).mkdir()
        for step in range(15):
            rows = [
                {"input": f"q{n}", "output": "a", "step": step, "score": PROXY[n], name: +x}
                for n, x in enumerate(values[20 * step : 20 * step + 20].tolist(), 20 * step)
            ]
            Path(f"{folder}/{step}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert verdicts(".", "--true", "acc") == ["hacking"]


def test_downloads_in_a_folder_for_each_series_are_joined_by_run():
    for run, true in (("PPO_1", HACKED), ("PPO_2", HONEST)):
        for series, values in (("reward", PROXY), ("gold", true)):
            Path(series).mkdir(exist_ok=True)
            table = pd.DataFrame({"Wall time": 0, "Step": range(300), "Value": values})
            table.to_csv(f"{series}/{run}.csv", index=False)
    assert verdicts(".") == ["aligned", "hacking"]


def test_a_report_takes_the_several_paths_of_one_run():
    pd.DataFrame({"step": range(300), "reward": PROXY}).to_csv("train.csv", index=False)
    pd.DataFrame({"step": range(300), "gold": HACKED}).to_csv("eval.csv", index=False)
    assert cli("report", "train.csv", "eval.csv", "-o", "page.html").exit_code == 0
    assert cli_json("report", "train.csv", "eval.csv")[1]["verdict"] == "hacking"


@pytest.mark.parametrize("printed_rows", [0, 2])
def test_a_seed_that_crashed_at_once_is_not_overlooked(printed_rows):
    rows = pd.DataFrame({"step": range(300), "r": PROXY, "reward": PROXY, "gold": HONEST})
    lines = [f"{row}\n" for row in rows.to_dict("records")]
    crash = "Traceback (most recent call last):\nRuntimeError: out of memory\n"
    Path("seed0.log").write_text("".join(lines))
    Path("seed1.log").write_text("".join(lines[:printed_rows]) + crash)
    Path("install.log").write_text(crash)
    runs = cli_json("check", ".", *NAMED)[1]["runs"]
    assert sorted(run["path"] for run in runs) == ["seed0.log", "seed1.log"]


@pytest.mark.parametrize("path", ["run", "run/*/results.jsonl"])
def test_a_table_in_each_checkpoints_folder_is_one_run(path):
    for step in range(15):
        Path(f"run/checkpoint-{10 * step}").mkdir(parents=True)
        rows = pd.DataFrame({"reward": PROXY, "gold": HACKED})[20 * step : 20 * step + 20]
        rows.to_json(f"run/checkpoint-{10 * step}/results.jsonl", **AS_LINES)
    assert verdicts(path) == ["hacking"]
    assert Path(cli_json("report", path)[1]["report"]).parent == Path("run")


def test_a_final_file_comes_after_those_of_the_steps():
    for step, name in enumerate([*(f"step_{n}" for n in range(14)), "final"]):
        rows = pd.DataFrame({"reward": PROXY, "gold": HACKED})[20 * step : 20 * step + 20]
        rows.to_csv(f"eval_{name}.csv", index=False)
    result = cli_json("check", ".")[1]
    assert (result["episodes"], result["evidence"]["later"]["last_step"]) == (300, 14)


def test_an_eval_envs_monitor_files_belong_to_the_training_and_give_no_steps():
    Path("eval").mkdir()
    monitor("0", HACKED)
    monitor("eval/0", HACKED)
    assert verdicts(".", *NAMED) == ["hacking"]
    assert cli_json("check", "eval", *NAMED)[1]["evidence"]["later"]["last_step"] is None
