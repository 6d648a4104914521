import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json, hack

from proxy_audit.errors import AuditError
from proxy_audit.logs.discovery.gathering import gather_runs
from proxy_audit.logs.discovery.run_folders import with_its_parts
from proxy_audit.logs.handles import Hints, LogHandle, Run
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import read_table
from proxy_audit.records.settings import Settings

PROXY, TRUE = hack(120)
NAMED = TableOptions("grader", "gold")


def completions(pattern="out/completions/completions_{:05d}.parquet", with_step=True):
    """Two prompts a step, with two completions each, in the columns of TRL's GRPOTrainer."""
    paths = []
    for step in range(1, 31):
        rows = slice(4 * step - 4, 4 * step)
        prompts = [[{"role": "user", "content": text}] for text in "aabb"]
        table = {"prompt": prompts, "completion": "x", "grader": PROXY[rows], "gold": TRUE[rows]}
        path = Path(pattern.format(step))
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"step": step} | table if with_step else table).to_parquet(path)
        paths.append(str(path))
    return paths


def table(*paths, options=NAMED):
    (run,) = gather_runs(paths, options)
    return read_table(run.logs, options, Settings())


def files(*names):
    """Write each file with content of the kind that its name suggests."""
    rows = pd.DataFrame({"step": range(120), "grader": PROXY, "gold": TRUE})
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.name in ("metrics.jsonl", "result.json"):
            rows.assign(training_iteration=rows.step).to_json(path, orient="records", lines=True)
        elif path.name == "progress.csv":
            rows.to_csv(path, index=False)
        elif path.name == "trainer_state.json":
            path.write_text(json.dumps({"log_history": rows.to_dict("records")}))
        elif path.name == "evaluations.npz":
            np.savez(path, timesteps=[1, 2], results=[[1], [2]])
        else:
            path.write_text('{"name": "x", "batch": 1}\n' if "json" in path.suffix else "")


@pytest.mark.parametrize("given", ["out", "out/completions", "out/completions/*.parquet", None])
def test_a_parquet_file_for_each_step_is_one_run(given):
    paths = completions()
    episodes = table(*([given] if given else paths[::-1])).episodes
    found = zip(episodes.start_step, episodes.proxy, episodes.true, strict=True)
    assert sorted(found) == sorted(zip(np.arange(1, 31).repeat(4), PROXY, TRUE, strict=True))
    group_means = pd.Series(episodes.proxy).groupby(episodes.group).mean()
    assert sorted(group_means) == pytest.approx(sorted(PROXY.reshape(-1, 2).mean(axis=1)))


@pytest.mark.parametrize(
    ("pattern", "with_step"), [("step_{}.parquet", False), ("{}.parquet", True)]
)
def test_the_step_may_be_in_the_name_or_in_a_column(pattern, with_step):
    completions(pattern, with_step)
    assert table(".").episodes.start_step.tolist() == np.arange(1, 31).repeat(4).tolist()


def test_two_series_of_step_files_in_one_folder_are_two_runs():
    completions("a_step{}.parquet")
    completions("b_step{}.parquet")
    runs = gather_runs(["."], NAMED)
    assert [run.arguments for run in runs] == [["a_step*.parquet"], ["b_step*.parquet"]]


@pytest.mark.parametrize("name", ["seed_{}", "{}", "completions_{}"])
def test_parquet_files_that_are_whole_runs_stay_apart(name):
    for seed in range(3):
        frame = pd.DataFrame({"step": range(120), "grader": PROXY, "gold": TRUE})
        frame.to_parquet(f"{name.format(seed)}.parquet")
    assert len(gather_runs(["."], NAMED)) == 3


def test_numbered_parquet_files_with_no_sign_of_steps_stay_apart():
    completions("{}.parquet", with_step=False)
    assert len(gather_runs(["."], NAMED)) == 30


def test_only_the_last_step_file_may_be_cut_off():
    paths = list(map(Path, completions()))
    paths[-1].write_bytes(paths[-1].read_bytes()[:100])
    found = table("out")
    assert len(found.episodes) == 116 and any(paths[-1].name in text for text in found.warnings)
    paths[0].write_bytes(b"")
    with pytest.raises(AuditError, match=paths[0].name):
        table("out")


def test_trls_folder_is_one_run_whose_logs_are_chosen_by_the_columns():
    completions()
    Path("out/checkpoint-30").mkdir()
    history = [{"step": n, "reward": PROXY[n], "rewards/gold/mean": TRUE[n]} for n in range(30)]
    Path("out/checkpoint-30/trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert len(table("out").episodes) == 120
    assert len(table("out", options=TableOptions(true="rewards/gold/mean")).episodes) == 30


LAYOUTS = {
    "TRL": "checkpoint-9/trainer_state.json checkpoint-9/config.json config.json all_results.json",
    "RLlib": "progress.csv result.json params.json checkpoint_000001/rllib_checkpoint.json",
    "RLlib without CSV": "result.json params.json params.pkl",
    "OmniSafe": "progress.csv config.json tb/events.out.tfevents.1 torch_save/epoch-0.pt",
    "Tinker": "metrics.jsonl config.json logs.log checkpoints.jsonl timing_spans.jsonl code.diff "
    "iteration_000000/train_rollout_summaries.jsonl",
    "SB3": "progress.csv log.txt eval/evaluations.npz tensorboard/PPO_1/events.out.tfevents.1",
    "tracked": "progress.csv samples.jsonl wandb/run-1/files/wandb-history.jsonl",
}


@pytest.mark.parametrize("trainer", LAYOUTS)
def test_a_trainers_folder_is_one_run(trainer):
    for seed in "01":
        files(*(f"logs/{seed}/{name}" for name in LAYOUTS[trainer].split()))
    runs = cli_json("check", "logs", "--proxy=grader", "--true=gold")[1]["runs"]
    assert [(run["path"], run["verdict"]) for run in runs] == [
        ("logs/0", "hacking"),
        ("logs/1", "hacking"),
    ]


def test_other_runs_in_a_trainers_folder_keep_their_rows():
    files("progress.csv", "PPO_1/events.out.tfevents.1", "PPO_2/events.out.tfevents.1")
    files("test/progress.csv", "broken.csv")
    Path("other.csv").write_text("step,grader\n1,1\n")
    names = {run.name for run in gather_runs(["."], NAMED)}
    assert names == {".", "PPO_1", "PPO_2", "test", "broken.csv", "other.csv"}


@pytest.mark.parametrize(
    ("names", "logs_of_runs"),
    [
        ("progress.csv slurm-81.out", [2]),
        ("progress.csv seed1.log", [1, 1]),
        ("progress.csv another-reward.log", [1, 1]),
        ("run/progress.csv console.log", [2]),
        ("a/progress.csv a.log b/progress.csv b.log", [2, 2]),
        ("a/progress.csv b.log", [1, 1]),
        ("a/progress.csv b/progress.csv train.log", [1, 1, 1]),
    ],
)
def test_saved_console_output_is_one_more_log_of_its_run(names, logs_of_runs):
    files(*names.split())
    paths = list(map(Path, names.split()))
    runs = [Run(str(path), path, [LogHandle([path], lambda hints: [])]) for path in paths]
    runs = [replace(x, path=x.path.parent) if x.path.suffix == ".csv" else x for x in runs]
    own = runs.pop(0) if runs[0].path == Path() else Run(".", Path())
    assert [len(run.logs) for run in with_its_parts(own, runs, Hints())] == logs_of_runs


def test_a_summary_that_is_named_like_rllibs_log_is_no_run():
    Path("result.json").write_text('{"best": 1}')
    files("params.json", "seed0/progress.csv")
    assert [run.name for run in gather_runs(["."], NAMED)] == ["seed0"]


@pytest.mark.parametrize(
    ("names", "files_of_runs"),
    [("0 1 2", [3]), ("train_0 1", [2]), ("env_0 env_1", [2]), ("ppo sac", [1, 1])],
)
def test_monitor_files_are_one_run_only_if_they_differ_by_a_number(names, files_of_runs):
    files(*(f"{name}.monitor.csv" for name in names.split()))
    assert [len(run.logs[0].files) for run in gather_runs(["."], NAMED)] == files_of_runs
