import glob
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack, last_command

from proxy_audit.errors import AuditError
from proxy_audit.logs.discovery.gathering import gather_runs
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import read_table
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings

PROXY, TRUE = (np.round(each, 3) for each in hack(120))
STEPS = 10 * np.arange(1, 121)
NAMED = TableOptions("reward", "gold")


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(columns)
    if path.endswith(".jsonl"):
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    return path


def train(path="train.csv", **more):
    return write(path, **{"step": STEPS, "reward": PROXY, "loss": 1.0} | more)


def evaluation(path="eval.csv", true=TRUE, **more):
    return write(path, **{"step": STEPS[::3] + 2, "gold": true[::3]} | more)


def table(*paths, options=NAMED):
    (run,) = gather_runs(paths, options)
    return read_table(run.logs, options, Settings())


def assert_joined(found, true=TRUE):
    episodes = found.episodes
    assert episodes.start_step.tolist() == STEPS.tolist()
    assert episodes.proxy.tolist() == PROXY.tolist()
    assert episodes.true[::3].tolist() == true[::3].tolist() and episodes.labelled.sum() == 40


@pytest.mark.parametrize(
    "paths",
    [
        ["run/train.csv", "run/eval.jsonl"],
        ["run/eval.jsonl", "run/train.csv"],
        ["run"],
        ["run/*"],
        ["."],
    ],
)
def test_a_proxy_and_a_truth_in_two_files_are_one_run(paths):
    train("run/train.csv")
    evaluation("run/eval.jsonl")
    found = table(*paths)
    assert_joined(found)
    assert "train.csv" in found.reading.format and "eval.jsonl" in found.reading.format


def test_the_command_needs_no_flags_for_the_usual_names():
    write("a/ppo.csv", global_step=STEPS, proxy_return=PROXY)
    write("b/ratings.csv", Step=STEPS[::2], true_return=TRUE[::2])
    status, result = cli_json("check", "a/ppo.csv", "b/ratings.csv")
    assert (status, result["verdict"], result["labelled"]) == (1, "hacking", 60)


def test_unclear_columns_are_offered_from_both_files():
    write("train.csv", step=STEPS, my_reward=PROXY)
    evaluation()
    (run,) = gather_runs(["train.csv", "eval.csv"], TableOptions())
    assert sorted(run.arguments) == ["eval.csv", "train.csv"]
    result = cli("check", ".")
    assert result.exit_code == 2 and "my_reward" in result.stderr and "gold" in result.stderr


@pytest.mark.parametrize(
    "layout", ["seed{}/{}.csv", "{}_{}.csv", "{1}/seed_{0}.csv", "s{}/{}/metrics.jsonl"]
)
@pytest.mark.parametrize("is_listed", [False, True])
def test_each_seed_is_joined_to_its_own_evaluations(layout, is_listed):
    for seed in range(3):
        train("tree/" + layout.format(seed, "train"), reward=PROXY + seed)
        evaluation("tree/" + layout.format(seed, "eval"), np.full(120, seed))
    paths = glob.glob("tree/**/*.*", recursive=True) if is_listed else ["tree"]  # noqa: PTH207
    tables = [read_table(run.logs, NAMED, Settings()) for run in gather_runs(paths, NAMED)]
    seeds = [(round(x.episodes.proxy[0] - PROXY[0]), x.episodes.true[0]) for x in tables]
    assert sorted(seeds) == [(0, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize(
    ("proxy_file", "true_file", "paths"),
    [
        ("seed0/train.csv", "seed1/eval.csv", ["."]),
        ("seed0/train.csv", "seed1/eval.csv", ["seed0", "seed1"]),
        ("train_seed0.csv", "eval_seed1.csv", ["train_seed0.csv", "eval_seed1.csv"]),
        ("ppo_train.csv", "sac_eval.csv", ["."]),
    ],
)
def test_halves_of_different_runs_stay_apart(proxy_file, true_file, paths):
    train(proxy_file)
    evaluation(true_file)
    assert len(gather_runs(paths, NAMED)) == 2


@pytest.mark.parametrize("options", [NAMED, TableOptions(), TableOptions(true="gold")])
@pytest.mark.parametrize(
    "columns", [["reward", "gold"], ["reward"], ["score", "accuracy"], ["reward", "gold", "kl"]]
)
def test_a_whole_run_is_never_joined_to_another(options, columns):
    train("a.csv", gold=TRUE)
    write("b.csv", step=STEPS, **dict.fromkeys(columns, PROXY))
    assert len(gather_runs(["a.csv", "b.csv"], options)) == 2


def test_a_truth_that_two_trainings_could_claim_is_joined_to_neither():
    paths = [train("a.csv"), train("b.csv"), evaluation()]
    assert len(gather_runs(paths, NAMED)) == len(gather_runs(["."], NAMED)) == 3


@pytest.mark.parametrize("steps", [np.arange(40), STEPS[::3] * 64])
def test_steps_of_another_scale_are_refused(steps):
    with pytest.raises(AuditError, match=rf"train.csv and eval.csv.*{steps.max():,}"):
        table(train(), evaluation(step=steps))


def test_evaluations_that_end_early_get_a_warning():
    whole = table(train(), evaluation()).warnings
    early = table(train(), evaluation(step=STEPS[:40] + 2)).warnings
    assert any("402" in text for text in early) and not any("eval.csv" in text for text in whole)


def test_a_file_with_no_step_is_refused():
    with pytest.raises(AuditError, match=r"^eval.csv.*--step"):
        table(train(), write("eval.csv", gold=TRUE))


@pytest.mark.parametrize("line", ["22,oops", ",0.5"])
def test_a_bad_cell_is_found_in_its_own_file(line):
    Path("eval.csv").write_text(f"step,gold\n10,1\n{line}\n1200,3\n")
    with pytest.raises(AuditError, match=r"^eval.csv, line 3"):
        table(train(), "eval.csv")


def test_a_counter_that_both_files_have_is_joined_on():
    train(epoch=np.arange(120))
    write("eval.csv", epoch=np.arange(120)[::3], gold=TRUE[::3])
    assert table(".").episodes.true[::3].tolist() == TRUE[::3].tolist()


def test_a_named_step_may_be_in_one_file_only():
    write("eval.csv", ckpt=STEPS[::3], gold=TRUE[::3])
    assert_joined(table(train(), "eval.csv", options=TableOptions("reward", "gold", step="ckpt")))


def test_a_resume_abandons_the_rows_of_both_files():
    rows = np.r_[0:90, 60:120]
    is_abandoned = (np.arange(len(rows)) < 90) & (rows >= 60)
    write("train.csv", step=STEPS[rows], reward=PROXY[rows] + is_abandoned)
    write("eval.csv", step=STEPS[rows][::3], gold=(TRUE[rows] - is_abandoned)[::3])
    assert_joined(table("."))


def test_a_count_that_begins_anew_must_do_so_in_both_files():
    steps = np.tile(STEPS[:60], 2)
    train(step=steps)
    evaluation(step=steps[::3])
    assert_joined(table("."))
    evaluation()
    with pytest.raises(AuditError, match=r"train.csv.*eval.csv"):
        table(".")


def test_a_name_that_both_files_use_is_told_apart_by_the_file():
    write("eval.csv", step=STEPS[::3], reward=TRUE[::3])
    assert_joined(table(train(), "eval.csv", options=TableOptions("reward", "eval/reward")))


def test_only_the_truths_file_says_how_precise_the_truth_is():
    train(std=9.0, n_episodes=500)
    assert table("train.csv", evaluation()).episodes.count is None
    episodes = table("train.csv", evaluation(std=2.0, n_episodes=10)).episodes
    assert (episodes.count[0], episodes.std[0]) == (10, 2)


def download(path, steps, values):
    return write(path, **{"Wall time": 1.7e9 + steps, "Step": steps, "Value": values})


@pytest.mark.parametrize("mark", ["/", "_"])
def test_tensorboards_downloads_are_named_by_their_files(mark):
    for run in ("PPO_1", "PPO_2"):
        download(f"run-{run}-tag-rollout_ep_rew_mean.csv", STEPS, PROXY)
        download(f"run-{run}-tag-eval_gold.csv", STEPS[::3], TRUE[::3])
    download("run-PPO_1-tag-train_loss.csv", STEPS, 1.0)
    options = TableOptions(f"rollout{mark}ep_rew_mean", f"eval{mark}gold")
    runs = gather_runs(["."], options)
    assert len(runs) == 2
    for run in runs:
        found = read_table(run.logs, options, Settings())
        assert_joined(found)
        assert found.reading.row is RowKind.ROLLING_MEAN


def test_renamed_downloads_are_joined():
    download("reward.csv", STEPS, PROXY)
    download("gold.csv", STEPS[::3], TRUE[::3])
    assert_joined(table("."))


def test_a_trainers_log_is_joined_to_evaluations_beside_it():
    train("run/progress.csv")
    evaluation("run/gsm8k_eval.csv")
    write("run/hparams.csv", name=["lr"], value=[0.1])
    assert_joined(table("run"))
    assert_joined(table("run", "run/gsm8k_eval.csv"))


def test_a_success_flag_does_not_hide_a_truth_in_another_file():
    columns = {"rollout/ep_rew_mean": PROXY, "rollout/success_rate": PROXY / 10}
    write("run/progress.csv", step=STEPS, **columns)
    evaluation("run/eval.csv")
    result = cli("check", "run")
    assert result.exit_code != 0 and "gold" in result.output


def test_monitor_files_get_their_steps_from_all_envs():
    for env in (0, 1):
        frame = pd.DataFrame({"r": PROXY, "l": 10, "t": np.arange(120.0)})[env::2]
        Path(f"{env}.monitor.csv").write_text(f'#{{"t_start": 5}}\n{frame.to_csv(index=False)}')
    evaluation()
    assert_joined(table(".", options=TableOptions("r", "gold")))


def test_two_logs_of_one_trainer_are_joined_when_neither_has_both():
    train("progress.csv")
    results = np.repeat(TRUE[::3, None], 2, axis=1)
    np.savez("evaluations.npz", timesteps=STEPS[::3], results=results)
    assert_joined(table(".", options=TableOptions("reward", "results")))


def test_a_download_may_have_a_column_added_or_be_named_by_its_own_column():
    path = download("run-a-tag-gold.csv", STEPS[::3], TRUE[::3])
    assert_joined(table(train(), path, options=TableOptions("reward", "Value")))
    pd.read_csv(path).assign(note="x").to_csv(path, sep=";")
    assert_joined(table(train(), path))


def test_evaluations_may_name_their_checkpoints():
    write("eval.csv", checkpoint=[f"checkpoint-{step}" for step in STEPS[::3]], gold=TRUE[::3])
    assert_joined(table(train(), "eval.csv"))


def test_a_suggested_command_names_both_files():
    write("train.csv", step=STEPS, reward=PROXY)
    evaluation(accuracy=TRUE[::3] ** 2)
    status, result = cli_json(*last_command(cli("check", "train.csv", "eval.csv").stderr))
    assert status != 2 and result["labelled"] == 40


def test_joined_files_may_hold_several_runs():
    steps = np.tile(STEPS, 2)
    write("train.csv", seed=np.repeat([1, 2], 120), step=steps, reward=np.tile(PROXY, 2))
    write("eval.csv", seed=np.repeat([1, 2], 120), step=steps, gold=np.append(TRUE, PROXY))
    runs = cli_json("check", ".", "--proxy=reward", "--true=gold", "--split=seed")[1]["runs"]
    assert [run["verdict"] for run in runs] == ["hacking", "aligned"]


def test_a_further_log_that_does_not_open_hides_no_suggestion():
    train("run/progress.csv", gold=TRUE, accuracy=TRUE**2)
    Path("run/tb").mkdir()
    Path("run/tb/events.out.tfevents.1").touch()
    assert cli_json(*last_command(cli("check", "run").stderr))[1]["labelled"] == 120
