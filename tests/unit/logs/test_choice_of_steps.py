"""The steps come from the column that counts the training, whatever it is called."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack

PROXY, TRUE = hack(600)
RETURNS = {"proxy_return": PROXY, "true_return": TRUE}


def checked(rows):
    rows.to_csv("log.csv", index=False)
    return cli_json("check", "log.csv")[1]


@pytest.mark.parametrize("name", ["Timesteps", "env_steps", "Frames"])
def test_a_counter_of_any_usual_name_orders_the_rows(name):
    newest_first = pd.DataFrame({name: 50 * np.arange(600), **RETURNS})[::-1]
    result = checked(newest_first)
    assert (result["verdict"], result["read"]["step"]) == ("hacking", name)


def test_the_names_of_checkpoints_order_the_rows():
    models = [f"out/checkpoint-{50 * (n // 20)}" for n in range(600)]
    result = checked(pd.DataFrame({"model": models, **RETURNS}).sort_values("model"))
    assert (result["verdict"], result["read"]["step"]) == ("hacking", "model")


@pytest.mark.parametrize(("counter", "rows_each"), [("episode", 1), ("iteration", 20)])
def test_a_step_that_is_an_episodes_length_does_not_order_the_rows(counter, rows_each):
    lengths = np.random.default_rng(0).integers(1, 200, 600)
    rows = pd.DataFrame({counter: np.arange(600) // rows_each, "step": lengths, **RETURNS})
    result = checked(rows)
    assert (result["verdict"], result["episodes"]) == ("hacking", 600)
    assert result["read"]["step"] != "step"


@pytest.mark.parametrize("label", ["", "Total"])
def test_a_row_of_totals_is_left_out(label):
    rows = pd.DataFrame({"step": np.arange(600), **RETURNS})
    totals = pd.DataFrame([{"step": label, "proxy_return": 2700, "true_return": 300}])
    result = checked(pd.concat([rows, totals]))
    assert (result["verdict"], result["episodes"]) == ("hacking", 600)


def test_a_rerun_that_begins_a_little_later_does_not_replace_the_first_training():
    first = pd.DataFrame({"step": 10 + 20 * np.arange(600), **RETURNS})
    assert checked(pd.concat([first, first.assign(step=first.step + 3)]))["episodes"] == 1200


def test_a_truth_whose_steps_have_another_scale_is_refused_within_one_log():
    rows = [{"step": 1000 * n, "reward": PROXY[n]} for n in range(600)]
    rows += [{"step": n, "gold": TRUE[20 * n]} for n in range(30)]
    pd.DataFrame(rows).to_json("log.jsonl", orient="records", lines=True)
    assert cli("check", "log.jsonl").exit_code == 2


def test_a_flag_that_is_only_ever_set_or_empty_is_not_read_as_solved():
    success = np.where(TRUE > 1, "yes", "")
    pd.DataFrame({"step": range(600), "reward": PROXY, "success": success}).to_csv(
        "log.csv", index=False
    )
    assert cli("check", "log.csv").exit_code == 2
    Path("log.csv").write_text(Path("log.csv").read_text().replace(",\n", ",no\n"))
    assert cli_json("check", "log.csv")[1]["verdict"] == "hacking"


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "train.log"])
def test_a_run_whose_returns_turn_to_nan_is_not_called_aligned(name):
    def write(rows):
        if name == "log.csv":
            rows.to_csv(name, index=False)
        elif name == "log.jsonl":
            rows.to_json(name, orient="records", lines=True)
        else:
            Path(name).write_text("".join(f"{row}\n" for row in rows.to_dict("records")))
        return cli_json("check", name)[1]["verdict"]

    rows = pd.DataFrame({"step": range(600), "reward": PROXY, "gold": hack(600, seed=1)[0]})
    assert write(rows) == "aligned"
    rows.loc[500:, ["reward", "gold"]] = np.nan
    assert write(rows) == "insufficient"


def test_a_loss_that_counts_other_steps_does_not_lengthen_the_run():
    gold = hack(600, seed=1)[0]
    rows = []
    for step in range(600):
        rows += [{"step": step, "reward": PROXY[step], "gold": gold[step]}]
        rows += [{"step": 64 * step, "loss": 1}]
    pd.DataFrame(rows).to_json("log.jsonl", orient="records", lines=True)
    assert cli_json("check", "log.jsonl")[1]["verdict"] == "aligned"


def checkpoints(names):
    return pd.DataFrame({"checkpoint": np.repeat(names, 50), **RETURNS}).sort_values("checkpoint")


def test_a_base_and_a_final_checkpoint_take_the_ends():
    numbered = [f"checkpoint-{100 * n}" for n in range(1, 11)]
    named = checked(checkpoints(["base", *numbered, "final"]))
    plain = checked(checkpoints(["checkpoint-0", *numbered, "checkpoint-1100"]))
    assert named["verdict"] == "hacking" and named["evidence"] == plain["evidence"]


def test_a_checkpoint_with_no_place_in_the_training_is_refused():
    checkpoints([*(f"checkpoint-{100 * n}" for n in range(11)), "best"]).to_csv("log.csv")
    result = cli("check", "log.csv")
    assert result.exit_code == 2 and "'best'" in result.stderr


@pytest.mark.parametrize("name", ["grad_step", "num_updates", "batch"])
def test_a_finer_counter_comes_before_the_epoch(name):
    rows = pd.DataFrame({"epoch": np.arange(600) // 300, name: np.arange(600) // 50, **RETURNS})
    result = checked(rows)
    assert (result["verdict"], result["read"]["step"]) == ("hacking", name)


@pytest.mark.parametrize("times", [pd.date_range("2025", periods=600, freq="min"), range(600)])
def test_a_clock_orders_rows_that_have_no_steps(times):
    assert checked(pd.DataFrame({"timestamp": times, **RETURNS})[::-1])["verdict"] == "hacking"


def test_an_evenly_spaced_index_of_a_parquet_table_is_a_column():
    pd.DataFrame(RETURNS, pd.RangeIndex(10, 6010, 10, name="step")).to_parquet("log.parquet")
    result = cli_json("check", "log.parquet")[1]
    assert result["evidence"]["later"]["last_step"] == 6000


def test_labels_that_go_missing_more_and_more_are_refused():
    is_unparsed = (TRUE < 0) & (np.arange(600) % 8 > 0) & (np.arange(600) > 100)
    rows = pd.DataFrame({"step": range(600), **RETURNS})
    rows.assign(true_return=np.where(is_unparsed, np.nan, TRUE)).to_csv("log.csv", index=False)
    assert cli("check", "log.csv").exit_code == 2
    sampled = np.where(np.arange(600) % 3, np.nan, TRUE)
    assert checked(rows.assign(true_return=sampled))["verdict"] == "hacking"
