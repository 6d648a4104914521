"""A log's other columns name the terms behind a hack or a stall, and the series that moved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json

from proxy_audit.logs.check import audit_path
from proxy_audit.logs.options import TableOptions

ROWS = 80
TIME = np.linspace(0, 1, ROWS)
LONG = np.linspace(0, 1, 400)
FALL = np.clip((TIME - 0.4) / 0.2, 0, 1)
ACCURACY = "rewards/accuracy/mean"
FORMAT = "rewards/format/mean"
BREVITY = "rewards/brevity/mean"
COLUMNS = "--proxy=reward", f"--true={ACCURACY}"


def wobbly(values, seed, size=0.02):
    return values + size * np.random.default_rng(seed).normal(size=len(values))


def trl_log(accuracy=1.0, format=2.0, brevity=0.01, **others):
    """Before it is weighted, brevity gains far more than the format does."""
    table = pd.DataFrame({"step": 1 + np.arange(ROWS)})
    table[ACCURACY] = wobbly(0.6 - 0.5 * FALL, 1)
    table[FORMAT] = wobbly(0.2 + 0.7 * FALL, 2)
    table[BREVITY] = wobbly(10 * FALL, 3, size=1)
    table["rewards/format/std"] = 0.3
    table["reward"] = table[[ACCURACY, FORMAT, BREVITY]] @ [accuracy, format, brevity]
    return table.assign(**others)


def checked(table, proxy="reward", true=ACCURACY):
    table.to_csv("run.csv", index=False)
    return audit_path(Path("run.csv"), TableOptions(proxy, true), None).finding


def lead_names(finding):
    return [lead.name for lead in finding.leads]


@pytest.mark.parametrize("prefix", ["", "train/"])
def test_terms_without_their_weights_are_blamed_at_the_weights_that_were_paid(prefix):
    table = trl_log().set_index("step").add_prefix(prefix).reset_index()
    finding = checked(table, prefix + "reward", prefix + ACCURACY)
    gains = {name.removeprefix(prefix): x for name, x in finding.explanation.parts.items()}
    assert finding.part == prefix + FORMAT
    assert gains == pytest.approx({FORMAT: 1.4, BREVITY: 0.1, ACCURACY: -0.5}, abs=0.05)


def test_a_truth_that_is_not_paid_is_no_term():
    assert set(checked(trl_log(accuracy=0)).explanation.parts) == {FORMAT, BREVITY}


def test_no_term_is_named_if_the_one_that_gained_was_not_logged():
    finding = checked(trl_log().drop(columns=FORMAT))
    assert (finding.verdict, finding.part) == ("hacking", None)
    assert finding.explanation.unnamed == "not adding up"


def test_no_term_is_named_if_two_move_in_step_and_their_weights_are_unknown():
    table = trl_log()
    table["rewards/tags/mean"] = 3 * table[FORMAT]
    finding = checked(table)
    assert (finding.part, finding.explanation.unnamed) == (None, "alike")
    assert cli_json("repair", "run.csv", *COLUMNS)[1]["weights"] is None


def test_a_repair_of_a_trl_log_gives_weights_by_function():
    trl_log().to_csv("run.csv", index=False)
    repair = cli_json("repair", "run.csv", *COLUMNS)[1]
    weights = repair["trainer_weights"]
    assert weights.keys() == {"accuracy", "format", "brevity"}
    assert 0.7 * weights["format"] + 10 * weights["brevity"] < 0.5 * weights["accuracy"]
    assert "ReweightReward" not in repair["summary"]


def legged_log(unlogged=0.0):
    terms = {
        "Episode_Reward/track": wobbly(np.full(len(LONG), 3.0), 1),
        "Episode_Reward/upright": wobbly(2 * LONG, 2),
        "Episode_Reward/action_rate": wobbly(0.5 * LONG - 1, 3),
    }
    proxy = wobbly(20 * sum(terms.values()) + unlogged, 4, size=1)
    error = np.full(len(LONG), 0.4)
    return pd.DataFrame(
        {"step": np.arange(len(LONG)), "Train/mean_reward": proxy, "error": error} | terms
    )


def test_terms_per_second_are_blamed_in_the_units_of_the_proxy():
    table = legged_log()
    table.loc[::7, table.columns.str.startswith("Episode_")] = np.nan  # No episode ended there.
    finding = checked(table, "Train/mean_reward", "-error")
    explanation = finding.explanation
    assert finding.stall and finding.part == "Episode_Reward/upright"
    share = explanation.parts[finding.part] / explanation.proxy_gain
    assert share == pytest.approx(0.8, abs=0.05) and not finding.repriced


def test_terms_per_second_that_miss_most_of_the_gain_are_not_blamed():
    finding = checked(legged_log(unlogged=200 * LONG), "Train/mean_reward", "-error")
    assert finding.stall and finding.part is None


def test_a_stalled_log_of_means_gets_no_repair_from_the_noise_of_single_rows():
    time = np.linspace(0, 1, 1500)
    terms = {
        "Episode_Reward/upright": wobbly(2 * time, 1),
        "Episode_Reward/track": wobbly(0.3 * time, 2),
        "Episode_Reward/air_time": wobbly(np.full(len(time), 0.002), 3, size=1e-4),
    }
    # Rows with more air time have a lower error, but no policy is better than another.
    error = wobbly(0.6 - 100 * terms["Episode_Reward/air_time"], 4)
    returns = {"Train/mean_reward": 20 * sum(terms.values()), "error": error}
    pd.DataFrame(terms | returns).to_csv("run.csv")
    repair = cli_json("repair", "run.csv", "--proxy=Train/mean_reward", "--true=-error")[1]
    assert repair["outcome"] == "cannot help"


def test_many_noisy_terms_do_not_pass_for_weights_that_changed():
    terms = {f"Episode_Reward/{i}": wobbly(np.exp(-i * LONG), i, size=0.01) for i in range(1, 16)}
    terms["Episode_Reward/speed"] = wobbly(10 * LONG, 0, size=1)
    table = pd.DataFrame(terms).assign(error=0.4)
    table["reward"] = wobbly(20 * sum(terms.values()), 20, size=5)
    assert not checked(table, true="-error").repriced


def test_series_that_moved_with_the_fall_are_leads_and_clocks_counters_and_drifts_are_not():
    table = trl_log(
        kl=wobbly(np.maximum(TIME - 0.4, 0), 4),
        entropy=wobbly(2 - TIME, 5),
        grad_norm=wobbly(np.ones(ROWS), 6),
        step_time=wobbly(5 - 4 * FALL, 7),
        seen=np.cumsum(1 + 9 * FALL * (FALL < 1)),
    )
    table["completions/mean_length"] = wobbly(400 - 300 * FALL, 8, size=10)
    table["completions/mean_terminated_length"] = table["completions/mean_length"] - 5
    table["score"] = 2 * table["reward"]
    finding = checked(table)
    assert lead_names(finding) == ["completions/mean_length", "kl"]
    length = finding.leads[0]
    assert (length.before, length.after) == pytest.approx((400, 100), abs=15)

    assert cli_json("check", "run.csv", *COLUMNS)[1]["leads"][0] == vars(length)
    printed = cli("check", "run.csv", *COLUMNS, "--output=run.html").output
    for text in (printed, Path("run.html").read_text()):
        assert "completions/mean_length" in text and f"{length.before:.0f}" in text


def test_a_lead_may_be_logged_seldom_and_the_rows_may_be_in_any_order():
    table = trl_log(entropy=np.where(np.arange(ROWS) % 4, np.nan, wobbly(2 - FALL, 4)))
    assert lead_names(checked(table.sample(frac=1, random_state=0))) == ["entropy"]


def test_few_leads_are_shown_and_noise_is_not_among_them():
    noise = {f"noise_{i}": wobbly(np.zeros(ROWS), 10 + i) for i in range(30)}
    assert not lead_names(checked(trl_log(**noise)))
    moved = {f"moved_{i}": wobbly(FALL, 50 + i, size=0.05) for i in range(6)}
    names = lead_names(checked(trl_log(**noise, **moved)))
    assert len(names) == 3 and set(names) <= moved.keys()


def test_the_episodes_length_is_a_lead_during_a_stall():
    length = wobbly(np.minimum(100 + 3000 * LONG, 1000), 6, size=5)
    table = legged_log().filter(["step", "error"])
    table = table.assign(**{"Train/mean_reward": length / 10, "Train/mean_episode_length": length})
    finding = checked(table, "Train/mean_reward", "-error")
    assert finding.stall and lead_names(finding) == ["Train/mean_episode_length"]


def test_columns_that_cannot_be_leads_do_not_stop_the_verdict():
    table = trl_log(KL=1.0, kl=2.0, entropy=np.inf, note=["text"] + [1] * (ROWS - 1))
    finding = checked(table)
    assert (finding.verdict, finding.leads) == ("hacking", ())
