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
